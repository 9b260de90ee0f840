package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

// A scenario is a piece of the workload that takes more than a publish. It runs
// beside the rest, and so meets whatever fault is under way.
type scenario func(context.Context, *run) error

func newMessage(method string, j job) lateack.Message {
	return lateack.Message{Queue: mainQueue, ID: j.Name, Method: method, Data: j}
}

// drawScenario returns a scenario for a few casts in a hundred, and otherwise nil.
func drawScenario(random *rand.Rand, name string) scenario {
	switch roll := random.IntN(100); {
	case roll >= 97:
		return drawSaga(random, name)
	case roll < 1:
		return drawCancel(random, name)
	case roll < 3:
		return drawDeadline(random, name)
	case roll < 5:
		return drawCall(random, name)
	case roll == 96:
		return limitedBurst(name)
	}
	return nil
}

// drawCancel cancels a waiting cast or a running one by id, or a group of both on
// two queues. The service answers none of them until the cancel has returned, so
// none can have begun its last stage, and all must end as cancelled.
func drawCancel(random *rand.Rand, name string) scenario {
	running := newMessage(cancelledMethod, job{Name: name, Ending: endsCancelled})
	waiting := newMessage(cancelledMethod, job{Name: name + "-delayed", Ending: endsCancelled})
	waiting.Delay = 2 * time.Second
	elsewhere := newMessage(cancelledMethod, job{Name: name + "-elsewhere", Ending: endsCancelled})
	elsewhere.Queue = ledgerQueue

	var messages []lateack.Message
	switch random.IntN(3) {
	case 0:
		messages = []lateack.Message{running}
	case 1:
		messages = []lateack.Message{waiting}
	default:
		messages = []lateack.Message{running, waiting, elsewhere}
		for i := range messages {
			messages[i].Group = name
		}
	}
	// A cancel comes when the first cast calls, or after this long. A short wait races the claim.
	cancelWithin := []time.Duration{0, 300 * time.Millisecond, time.Second}[random.IntN(3)]
	// An answer at once lets a running stage succeed in spite of the cancel. A late one finds it interrupted.
	answerAfter := []time.Duration{0, time.Second}[random.IntN(2)]

	return func(ctx context.Context, r *run) error {
		var gates []*gate
		for _, m := range messages {
			g := r.service.gate(m.ID)
			defer g.open()
			gates = append(gates, g)
		}
		if err := r.send(ctx, messages...); err != nil {
			return err
		}
		select {
		case <-gates[0].reached:
		case <-time.After(cancelWithin):
		}
		if err := r.cancel(ctx, messages[0]); err != nil {
			return err
		}
		return sleep(ctx, answerAfter)
	}
}

// cancel cancels a message's group, or if it has none, its cast.
func (r *run) cancel(ctx context.Context, m lateack.Message) error {
	return until(ctx, "the cancel of "+m.ID, func() (_ bool, err error) {
		if m.Group != "" {
			_, err = r.ledger.CancelGroup(ctx, m.Group)
		} else {
			_, err = r.ledger.Cancel(ctx, m.Queue, m.ID)
		}
		return true, err
	})
}

// drawDeadline sends a cast that must meet its deadline, must miss it, or may do either.
func drawDeadline(random *rand.Rand, name string) scenario {
	j := job{Name: name, Ending: endsFailed}
	limit := 500 * time.Millisecond
	var (
		delay         time.Duration
		neverAnswered bool
	)
	switch random.IntN(4) {
	case 0:
		j.Ending = endsDone
		limit = time.Hour
	case 1: // it passes while the cast waits
		delay = time.Hour
	case 2: // it passes in mid-stage
		neverAnswered = true
	default: // it races the last commit
		j.Ending = endsDoneOrFailed
		limit = time.Duration(random.IntN(80)) * time.Millisecond
	}
	return func(ctx context.Context, r *run) error {
		if neverAnswered {
			r.service.gate(name)
		}
		m := newMessage(deadlineMethod, j)
		m.Delay = delay
		m.Deadline = time.Now().Add(limit)
		return r.send(ctx, m)
	}
}

// drawCall calls for a result, or for a refusal that fails the cast or makes a dead letter of it.
func drawCall(random *rand.Rand, name string) scenario {
	endings := []ending{endsDone, endsDone, endsDone, endsDone, endsFailed, endsDead}
	m := newMessage(answeringMethod, job{Name: name, Ending: endings[random.IntN(len(endings))]})
	return func(_ context.Context, r *run) error {
		r.confirmed([]lateack.Message{m}, 0) // the caller repeats it until it is
		r.callers.Go(func() { r.call(r.callersContext, m) })
		return nil
	}
}

// call keeps the answer for the auditor. If ctx ends first there is none, which the auditor sees too.
func (r *run) call(ctx context.Context, m lateack.Message) {
	for ctx.Err() == nil {
		result, err := r.publisher.Call(ctx, m)
		var (
			got     answer
			refusal *lateack.CallError
		)
		switch {
		case err == nil:
			got.state = string(ledger.Done)
			if json.Unmarshal(result, &got.text) != nil {
				got.text = fmt.Sprintf("%s, which is not a string", result)
			}
		case errors.As(err, &refusal):
			got = answer{state: string(refusal.State), stage: refusal.Stage, text: refusal.Cause}
		default: // the broker never confirmed the call
			_ = sleep(ctx, tick)
			continue
		}
		r.mu.Lock()
		r.answers[m.ID] = got
		r.mu.Unlock()
		return
	}
}

// awaitCallers gives the last answers time to arrive once all casts have ended.
func (r *run) awaitCallers() {
	giveUp := time.AfterFunc(10*time.Second, r.stopCallers)
	defer giveUp.Stop()
	r.callers.Wait()
}

// evolvingCast returns a cast that waits for a retry at one of its stages, so that a deploy finds it there.
func evolvingCast(random *rand.Rand, name string) lateack.Message {
	stages := firstRelease().order()
	return newMessage(evolvingMethod, job{Name: name, RetryAt: stages[random.IntN(len(stages))]})
}
