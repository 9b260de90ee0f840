package lateack

import (
	"context"
	"sync"
)

// A valve is closed while an operator has paused its queue.
type valve struct {
	mu      sync.Mutex
	shut    bool
	changed context.Context // ends at the next change
	change  context.CancelFunc
}

// set reports whether it changed anything.
func (v *valve) set(shut bool) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if shut == v.shut {
		return false
	}
	if v.shut = shut; v.changed != nil {
		v.change()
		v.changed = nil
	}
	return true
}

func (v *valve) state() (shut bool, changed context.Context) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.changed == nil {
		v.changed, v.change = context.WithCancel(context.Background())
	}
	return v.shut, v.changed
}

// whileOpen calls run, again and again until ctx ends, whenever the valve is
// open. The context that run gets ends when the valve closes.
func (v *valve) whileOpen(ctx context.Context, run func(context.Context)) {
	for ctx.Err() == nil {
		shut, changed := v.state()
		until, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(changed, cancel)
		if shut {
			<-until.Done()
		} else {
			run(until)
		}
		stop()
		cancel()
	}
}
