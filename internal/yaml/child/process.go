package child

import (
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"
)

// A Process is a running program, with all that it starts.
type Process struct {
	family *family
	kill   func()
	exited chan struct{}
	state  *os.ProcessState
	err    error
}

// Start starts cmd. Its standard streams must be files, pipes of cmd's own making, or nil.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the thread that started a child ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.start(cmd)
		started <- err
		if err != nil {
			return
		}
		p.state, p.err = cmd.Process.Wait() // cmd.Wait would close the pipes with output still in them
		p.kill()
		close(p.exited)
	}()
	return p, <-started
}

func (p *Process) start(cmd *exec.Cmd) error {
	var err error
	p.family, err = newFamily(cmd)
	if err != nil {
		cmd.Err = err // makes Start close the pipes, and fail
		return cmd.Start()
	}
	p.kill = sync.OnceFunc(p.family.kill)
	if err := cmd.Start(); err != nil {
		p.kill()
		return err
	}
	if err := p.family.adopt(cmd.Process); err != nil {
		p.kill()
		_ = cmd.Wait() // it was killed
		return err
	}
	return nil
}

// Exited is closed once the program has ended, and whatever it left behind has been killed.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait returns how the program ended.
func (p *Process) Wait() (*os.ProcessState, error) {
	<-p.exited
	return p.state, p.err
}

// Kill ends the program and its family at once, and waits for that.
func (p *Process) Kill() {
	select {
	case <-p.exited:
	default:
		p.kill()
		<-p.exited
	}
}

// Stop asks the program and its family to end, and kills them if it has not after grace.
func (p *Process) Stop(grace time.Duration) {
	select {
	case <-p.exited:
		return
	default:
		p.family.terminate()
	}
	select {
	case <-p.exited:
	case <-time.After(grace):
		p.Kill()
	}
}
