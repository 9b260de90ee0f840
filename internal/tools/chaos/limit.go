package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lateack/lateack"
)

// This file is a stage under a concurrency limit: its pipeline, its workload and its audit.

const (
	limitedMethod = "limited"
	permits       = 2
	// limitedMark is in the name of every cast of that method.
	limitedMark = "-limited-"
)

func (a *application) limitedPipeline() lateack.AnyPipeline {
	return &lateack.Pipeline[job]{Method: limitedMethod, Retry: lateack.Retry{Attempts: 1}, Stages: []stage{
		{Name: "call", Run: a.call, Limits: []lateack.Limit{{Name: "service", Concurrency: permits}}},
		{Name: "record", RunTx: a.record},
	}}
}

func limitedCasts(name string, count int) (messages []lateack.Message) {
	for i := range count {
		messages = append(messages, newMessage(limitedMethod, job{Name: fmt.Sprint(name, limitedMark, i)}))
	}
	return messages
}

// limitedBurst sends more casts at once than the limit has permits.
func limitedBurst(name string) scenario {
	return func(ctx context.Context, r *run) error { return r.send(ctx, limitedCasts(name, 3*permits)...) }
}

// useEveryPermit has the service keep as many calls waiting as the limit allows. If a fault has lost a permit, one never comes.
func (r *run) useEveryPermit(ctx context.Context) error {
	messages := limitedCasts("last", permits)
	var gates []*gate
	for _, m := range messages {
		g := r.service.gate(m.ID)
		defer g.open()
		gates = append(gates, g)
	}
	if err := r.send(ctx, messages...); err != nil {
		return r.blame(err)
	}
	for i, g := range gates {
		_, err := receive(ctx, patience, messages[i].ID+" to get a permit", g.reached)
		if errors.Is(err, errTooLong) {
			r.trouble(permitsLost, err.Error())
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *service) noteAnswer(name string, receipt int) {
	if !strings.Contains(name, limitedMark) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastOverlaps[receipt] = len(s.calls)
}

func (s *service) overlaps() map[int]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.lastOverlaps)
}

// checkLimit looks at the calls whose try was committed, since those had their permit throughout.
// Another call may be that of a consumer which was frozen or cut off, and had been taken over.
func (f *findings) checkLimit(o outcomes) {
	var receipts []int
	for _, row := range o.effects {
		if strings.Contains(row.Name, limitedMark) {
			receipts = append(receipts, row.Receipt)
		}
	}
	slices.Sort(receipts)
	receipts = slices.Compact(receipts)
	f.limited = len(receipts)

	var unanswered []int
	for _, receipt := range receipts {
		unanswered = slices.DeleteFunc(unanswered, func(earlier int) bool { return o.lastOverlaps[earlier] < receipt })
		unanswered = append(unanswered, receipt)
		f.mostAtOnce = max(f.mostAtOnce, len(unanswered))
		if len(unanswered) > permits {
			f.add(limitExceeded, "the calls with the receipts %v were under way at once", unanswered)
		}
	}
}
