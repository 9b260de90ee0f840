package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/ledger"
)

type order struct {
	Items int    `json:"items"`
	Cents int    `json:"cents"`
	Card  string `json:"card,omitempty"`
}

// A shop is what a shop's web server and its staff would use.
type shop struct {
	queue     string
	publisher *lateack.Publisher
	ledger    *ledger.Ledger
}

func tellStory(ctx context.Context, cfg lateack.Config, queue string) error {
	publisher, err := lateack.NewPublisher(lateack.PublisherConfig{BrokerURL: cfg.BrokerURL, Queue: queue})
	if err != nil {
		return err
	}
	defer publisher.Close()
	book, err := ledger.Open(cfg.DatabaseURL)
	if err != nil {
		return err
	}
	defer book.Close()
	s := &shop{queue: queue, publisher: publisher, ledger: book}

	decide := func(ok bool) func(string) error {
		return func(id string) error {
			return publisher.Signal(ctx, lateack.Signal{ID: id, Name: "approved", Data: map[string]bool{"ok": ok}})
		}
	}
	cancel := func(id string) error {
		_, err := book.Cancel(ctx, queue, id)
		return err
	}
	for _, scene := range []struct {
		id           string
		order        order
		whileWaiting func(id string) error
	}{
		{"small", order{Items: 1, Cents: 900}, nil},
		{"approved", order{Items: 2, Cents: 25_000}, decide(true)},
		{"refused", order{Items: 4, Cents: 90_000}, decide(false)},
		{"cancelled", order{Items: 8, Cents: 40_000}, cancel},
		{"declined", order{Items: 16, Cents: 500, Card: "expired"}, nil},
	} {
		if err := s.place(ctx, scene.id, scene.order, scene.whileWaiting); err != nil {
			return err
		}
	}
	return s.reconcile(ctx)
}

// place casts an order, acts once it waits for its approval, and prints what became of it.
func (s *shop) place(ctx context.Context, id string, o order, whileWaiting func(string) error) error {
	if err := s.publisher.Cast(ctx, lateack.Message{ID: id, Method: "order.place", Data: o}); err != nil {
		return err
	}
	if whileWaiting != nil {
		if _, err := s.await(ctx, id, func(c ledger.Cast) bool { return c.WaitingFor == "the signal approved" }); err != nil {
			return err
		}
		if err := whileWaiting(id); err != nil {
			return err
		}
	}
	c, err := s.await(ctx, id, func(c ledger.Cast) bool { return c.State.Ended() })
	if err != nil {
		return err
	}
	var steps []string
	for _, entry := range c.History {
		switch entry.Event {
		case "committed", "done":
			steps = append(steps, entry.Stage)
		case "undone":
			steps = append(steps, "undo "+entry.Stage)
		}
	}
	ending := string(c.State)
	if c.Error != "" {
		ending += " (" + c.Error + ")"
	}
	fmt.Printf("%-10s %s: %s\n", id, ending, strings.Join(steps, ", "))
	return nil
}

// await polls until a cast is as wanted. A dead letter never will be.
func (s *shop) await(ctx context.Context, id string, wanted func(ledger.Cast) bool) (ledger.Cast, error) {
	for outage.Sleep(ctx, 20*time.Millisecond) {
		c, err := s.ledger.Get(ctx, s.queue, id) // fails until a consumer has taken the cast
		switch {
		case err == nil && wanted(c):
			return c, nil
		case c.State == ledger.Dead:
			return c, fmt.Errorf("the order %s is a dead letter: %s", id, c.Error)
		}
	}
	return ledger.Cast{}, ctx.Err()
}

// reconcile runs the nightly job by hand, since its next tick is hours away.
func (s *shop) reconcile(ctx context.Context) error {
	books, err := s.publisher.Call(ctx, lateack.Message{Method: "reconcile"})
	if err != nil {
		return err
	}
	fmt.Printf("\nthe books: %s\n", books)
	schedules, err := s.ledger.Schedules(ctx)
	for _, schedule := range schedules {
		fmt.Printf("%s checks them again at %s\n", schedule.Name, schedule.NextTick.Format(time.RFC1123))
	}
	return err
}
