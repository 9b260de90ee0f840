package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/lateack/lateack"
)

const (
	keys    = 200
	tick    = 50 * time.Millisecond
	trickle = 60 // casts a second, from the last cast that was asked for until the last fault
)

// draw makes the next few casts of the workload. n is how many came before.
func draw(random *rand.Rand, n int) []lateack.Message {
	message := func(i int, method string) lateack.Message {
		name := fmt.Sprint("c", n+i)
		return lateack.Message{Queue: mainQueue, ID: name, Method: method, Data: job{Name: name}}
	}
	m := message(0, "plain")
	switch roll := random.IntN(100); {
	case roll < 8:
		m.Data = job{Name: m.ID, Child: true}
	case roll < 14:
		m.Method, m.Key = "guarded", fmt.Sprint("k", random.IntN(keys))
	case roll < 16:
		m.Method, m.Key = "ordered", fmt.Sprint("k", random.IntN(keys))
	case roll < 18: // a diamond, published in any order
		left, right, last := message(1, "guarded"), message(2, "guarded"), message(3, "guarded")
		left.After, right.After, last.After = []string{m.ID}, []string{m.ID}, []string{left.ID, right.ID}
		right.Key = fmt.Sprint("k", random.IntN(keys))
		all := []lateack.Message{m, left, right, last}
		random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		return all
	case roll < 21:
		m.Method = "flaky"
	case roll < 22:
		m.Delay = time.Duration(1+random.IntN(2000)) * time.Millisecond
	case roll < 24:
		m.Queue = ledgerQueue
	case roll < 25:
		m.Queue = foreignQueue
	case roll < 27:
		return []lateack.Message{m, m}
	case roll < 29:
		m = evolvingCast(random, m.ID)
	case roll < 34:
		m.Queue = hostedQueue
	}
	return []lateack.Message{m}
}

// publish sends the workload until there has been enough of it and faultsOver is closed.
// It returns once the scenarios that it started are over.
func (r *run) publish(ctx context.Context, faultsOver <-chan struct{}) (err error) {
	var scenarios errgroup.Group
	defer func() { err = errors.Join(err, scenarios.Wait()) }()
	random, due, last := rand.New(rand.NewPCG(r.seed, 1)), 0.0, time.Now()
	for n := 0; ; {
		rate := r.rate
		if n >= r.casts {
			select {
			case <-faultsOver:
				return nil
			default:
				rate = min(rate, trickle)
			}
		}
		if err := sleep(ctx, tick); err != nil {
			return err
		}
		// What an outage held up comes in bursts afterwards.
		due, last = due+time.Since(last).Seconds()*float64(rate), time.Now()
		var batch []lateack.Message
		for float64(n) < due && len(batch) < 500 {
			if play := drawScenario(random, fmt.Sprint("c", n)); play != nil {
				scenarios.Go(func() error { return play(ctx, r) })
				n++
				continue
			}
			more := draw(random, n)
			if batch, n = append(batch, more...), n+len(more); len(more) == 2 {
				n-- // a duplicate
			}
		}
		if err := r.send(ctx, batch...); err != nil {
			return err
		}
	}
}

// send repeats the messages until all are confirmed, and tells the auditor of them.
func (r *run) send(ctx context.Context, messages ...lateack.Message) error {
	oldestRelease := int(r.oldestRelease.Load())
	var direct, inTx []lateack.Message
	for _, m := range messages {
		if m.Queue == ledgerQueue {
			inTx = append(inTx, m)
		} else {
			direct = append(direct, m)
		}
	}
	if err := until(ctx, "the broker to confirm", func() (bool, error) { return true, r.publisher.CastMany(ctx, direct) }); err != nil {
		return err
	}
	r.confirmed(direct, oldestRelease)
	if len(inTx) == 0 {
		return nil
	}
	if err := until(ctx, "CastTx to commit", func() (bool, error) {
		return true, pgx.BeginFunc(ctx, r.db, func(tx pgx.Tx) error {
			for _, m := range inTx {
				if err := r.publisher.CastTx(ctx, tx, m); err != nil {
					return err
				}
			}
			return nil
		})
	}); err != nil {
		return err
	}
	r.confirmed(inTx, oldestRelease)
	return nil
}

func (r *run) confirmed(messages []lateack.Message, oldestRelease int) {
	for _, m := range messages {
		j := m.Data.(job)
		r.expect(m.ID, expectation{
			ending: j.Ending, enters: m.Method == "guarded" || m.Method == "ordered",
			key: m.Key, group: m.Group, after: m.After,
			hasDeadline: m.Method == deadlineMethod, hasCaller: m.Method == answeringMethod,
			isSaga:   m.Method == sagaMethod,
			evolving: m.Method == evolvingMethod, oldestRelease: oldestRelease,
		})
		if j.Child {
			r.expect(childOf(m.ID), expectation{parent: m.ID})
		}
		if m.Method == deadlineMethod {
			r.expect(undoOf(m.ID), expectation{parent: m.ID, undoes: true})
		}
	}
}

// burst returns more casts for ledgerQueue than its slots can take at once.
func (r *run) burst() (messages []lateack.Message) {
	r.bursts++
	for i := range 150 {
		name := fmt.Sprint("burst-", r.bursts, "-", i)
		messages = append(messages, lateack.Message{Queue: ledgerQueue, ID: name, Method: "plain", Data: job{Name: name}})
	}
	return messages
}
