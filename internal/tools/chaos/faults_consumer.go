package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/servers"
	"github.com/lateack/lateack/ledger"
)

// probe sends a cast and returns once a worker is stalled in the middle of it.
func (r *run) probe(ctx context.Context, s step) (name string, st *stall, w *worker, err error) {
	name = fmt.Sprint(s.name, "-", s.number)
	st = r.service.stall(name)
	if err := r.send(ctx, lateack.Message{Queue: foreignQueue, ID: name, Method: "plain", Data: job{Name: name}}); err != nil {
		return "", nil, nil, err
	}
	i, err := receive(ctx, patience, name+" to start", st.callers)
	return name, st, r.workers[i], err
}

// takeOver strikes a worker in mid-stage, and times how long its cast takes to run elsewhere.
func (r *run) takeOver(ctx context.Context, s step, strike func(*worker) (mend func(), err error)) error {
	name, st, w, err := r.probe(ctx, s)
	if err != nil {
		return err
	}
	began := time.Now()
	mend, err := strike(w)
	if err != nil {
		return err
	}
	// The old owner gets its answer, and may go on, only once the cast is done.
	defer mend()
	defer st.release()
	if _, err := receive(ctx, patience, name+" to be taken over", st.callers); err != nil {
		return err
	}
	r.timed("takeover after "+s.name, time.Since(began))
	return r.awaitLedger(ctx, name, ledger.Done)
}

// awaitLedger paces the schedule. The audit does not rest on it.
func (r *run) awaitLedger(ctx context.Context, id string, state ledger.State) error {
	return until(ctx, id+" to be "+string(state), func() (bool, error) {
		c, err := r.ledger.Get(ctx, foreignQueue, id)
		return c.State == state, err
	})
}

func killConsumer(ctx context.Context, r *run, s step) error {
	return r.takeOver(ctx, s, func(w *worker) (func(), error) { return func() {}, w.process().end(ctx, syscall.SIGKILL) })
}

func freezeConsumer(ctx context.Context, r *run, s step) error {
	return r.takeOver(ctx, s, func(w *worker) (func(), error) {
		p := w.process()
		return func() { _ = p.Signal(thawSignal) }, p.Signal(freezeSignal)
	})
}

func partitionConsumer(ctx context.Context, r *run, s step) error {
	return r.takeOver(ctx, s, func(w *worker) (func(), error) {
		w.broker.BlackHole()
		w.database.BlackHole()
		return func() { w.broker.Heal(); w.database.Heal() }, nil
	})
}

func terminateConsumer(ctx context.Context, r *run, s step) error {
	return r.signal(ctx, s.worker, syscall.SIGTERM, "exit on SIGTERM")
}

func (r *run) signal(ctx context.Context, worker int, signal syscall.Signal, measure string) error {
	began := time.Now()
	if err := r.workers[worker].process().end(ctx, signal); err != nil {
		return err
	}
	r.timed(measure, time.Since(began))
	return nil
}

func sendPoison(ctx context.Context, r *run, s step) error {
	name, began := fmt.Sprint("poison-", s.number), time.Now()
	if err := r.send(ctx, lateack.Message{Queue: foreignQueue, ID: name, Method: "poison", Data: job{Name: name, Ending: endsDead}}); err != nil {
		return err
	}
	if err := r.awaitLedger(ctx, name, ledger.Dead); err != nil {
		return err
	}
	r.timed("quarantine of a poison cast", time.Since(began))
	return nil
}

func outlastConsumerTimeout(ctx context.Context, r *run, s step) error {
	timeouts := func() (n int) {
		for _, node := range r.nodes {
			n += strings.Count(node.Log(), "has timed out waiting for")
		}
		return n
	}
	// A channel looks for timeouts once a minute, unless told otherwise before it opens.
	if err := r.everyNode(func(node *servers.RabbitMQ) error {
		_, err := node.Ctl("eval", "application:set_env(rabbit, channel_tick_interval, 500).")
		return err
	}); err != nil {
		return err
	}
	if err := errors.Join(cut(brokerProxy)(ctx, r, s), r.awaitWork(ctx, workers)); err != nil {
		return err
	}
	name, st, _, err := r.probe(ctx, s)
	if err != nil {
		return err
	}
	before := timeouts()
	err = until(ctx, "the broker's consumer timeout", func() (bool, error) { return timeouts() > before, sleep(ctx, 200*time.Millisecond) })
	if st.release(); err != nil {
		return err
	}
	return r.awaitLedger(ctx, name, ledger.Done)
}
