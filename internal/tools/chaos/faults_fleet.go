package main

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

// deploy restarts the consumers one by one with the next release. Casts are sent
// before each restart, so they start under either release and go on under either.
func deploy(ctx context.Context, r *run, s step) error {
	random := s.random(r.seed)
	next := r.releases[len(r.releases)-1].next(random)
	r.releases = append(r.releases, next)
	say("release %d has the stages %v", next.Number, next.Stages)

	for i, w := range r.workers {
		var messages []lateack.Message
		for n := range 15 {
			messages = append(messages, evolvingCast(random, fmt.Sprint("deploy-", s.number, "-", i, "-", n)))
		}
		if err := r.send(ctx, messages...); err != nil {
			return err
		}
		// A long pause lets a cast that started under the new release retry under the old.
		if err := sleep(ctx, s.length/2); err != nil {
			return err
		}
		w.install(next)
		if err := r.signal(ctx, i, syscall.SIGTERM, "exit on SIGTERM"); err != nil {
			return err
		}
		if _, err := receive(ctx, patience, "a consumer of the new release", w.process().ready); err != nil {
			return err
		}
	}
	r.oldestRelease.Store(int64(next.Number))
	return nil
}

// crashLoop kills each consumer every 2 s, as a liveness probe gone wrong would. The service
// keeps some casts in mid-stage throughout, so they are there at death after death, and cause none.
func crashLoop(ctx context.Context, r *run, s step) error {
	const period, length = 2 * time.Second, 15 * time.Second
	var (
		bystanders []lateack.Message
		gates      []*gate
	)
	for n := range 12 {
		name := fmt.Sprint("bystander-", s.number, "-", n)
		bystanders = append(bystanders, newMessage("plain", job{Name: name}))
		gates = append(gates, r.service.gate(name))
	}
	if err := r.send(ctx, bystanders...); err != nil {
		return err
	}
	for kill := range int(length * workers / period) {
		if err := sleep(ctx, period/workers); err != nil {
			return err
		}
		if err := r.workers[(s.worker+kill)%workers].process().end(ctx, syscall.SIGKILL); err != nil {
			return err
		}
	}

	lastKill := time.Now()
	for _, g := range gates {
		g.open()
	}
	for _, m := range bystanders {
		err := until(ctx, m.ID+" to end", func() (bool, error) {
			c, err := r.ledger.Get(ctx, m.Queue, m.ID)
			return c.State.Ended() || c.State == ledger.Dead, err // the audit says whether it ended well
		})
		if err != nil {
			return err
		}
	}
	r.timed("bystanders' end after a crash loop", time.Since(lastKill))
	return nil
}
