package maintenance

import (
	"errors"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lateack/lateack/internal/meter"
)

// A watchedQueue is a watchdog of two slots, on a clock that the test moves.
type watchedQueue struct {
	*Watchdog
	t    *testing.T
	logs *observer.ObservedLogs
	now  time.Time
}

func newWatchedQueue(t *testing.T) *watchedQueue {
	r := newRig(t)
	core, logs := observer.New(zap.InfoLevel)
	watchdog := &Watchdog{Queue: r.queue, Slots: 2, Meter: &meter.Meter{}, Session: r.session, Lease: 10 * time.Second, Log: zap.New(core)}
	return &watchedQueue{Watchdog: watchdog, t: t, logs: logs, now: time.Now()}
}

func (q *watchedQueue) lookAfter(wait time.Duration) {
	q.now = q.now.Add(wait)
	q.runOnce(q.t.Context(), q.now)
}

func (q *watchedQueue) startStage() {
	q.Meter.Enter()
	q.Meter.EnterHandler()
}

// wantLogged checks the one line that is new since the last call, or that there is none if text is empty.
func (q *watchedQueue) wantLogged(text string) {
	q.t.Helper()
	got := ""
	for _, line := range q.logs.TakeAll() {
		because, _ := line.ContextMap()["because"].(string)
		got += line.Message + ": " + because
	}
	if !strings.Contains(got, text) || text == "" && got != "" {
		q.t.Errorf("the log has %q, want %q", got, text)
	}
}

func TestWatchdogMentionsSlotsThatAreAllBusyButFindsNoFault(t *testing.T) {
	q := newWatchedQueue(t)
	q.startStage()
	q.lookAfter(0)
	q.lookAfter(time.Hour)
	q.wantLogged("") // a slot is free

	q.Meter.Advanced()
	q.startStage()
	q.lookAfter(0)
	q.lookAfter(allBusyAfter - time.Second)
	q.wantLogged("")
	q.lookAfter(time.Second)
	q.wantLogged("all 2 slots are busy")
	if err := q.Fault(); err != nil {
		t.Errorf("long stages are a fault: %v", err)
	}

	q.lookAfter(time.Second)
	q.wantLogged("")
	q.lookAfter(stallReminderEvery)
	q.wantLogged("all 2 slots are busy")
	q.Meter.Advanced()
	q.lookAfter(time.Second)
	q.wantLogged("no longer stalled")
}

// The refused message goes to another consumer, or someone purges it, and the queue has no other work.
func TestWatchdogForgetsARefusalThatIsNotRepeated(t *testing.T) {
	q := newWatchedQueue(t)
	q.lookAfter(0)
	for range 3 {
		q.Meter.Refused(errors.New("no room"))
		q.lookAfter(time.Second)
		q.lookAfter(time.Minute) // the longest that a refused message stays away
		if q.Fault() == nil {
			t.Fatal("a ledger that keeps refusing is no fault")
		}
	}
	q.wantLogged("no room")
	q.lookAfter(2 * time.Minute)
	if err := q.Fault(); err != nil {
		t.Errorf("an idle queue is still at fault: %v", err)
	}
	q.wantLogged("no longer stalled")
}
