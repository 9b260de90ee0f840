package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// A notification wakes every consumer of the ledger, so its cost grows with the fleet.
func TestAConsumersOwnWorkNotifiesNobody(t *testing.T) {
	r := newRig(t)
	emit := func(_ context.Context, c *anyCast) error {
		first, second := c.Stage+"-1", c.Stage+"-2"
		c.Emit(lateack.Message{ID: c.Stage + "-join", Method: "child", After: []string{first, second}})
		c.Emit(lateack.Message{ID: first, Method: "child", Key: "k"})
		c.Emit(lateack.Message{ID: second, Method: "child", Key: "k"})
		return nil
	}
	parent := lateack.NewPipeline("parent", stage("plain", emit),
		anyStage{Name: "tx", RunTx: func(ctx context.Context, _ pgx.Tx, c *anyCast) error { return emit(ctx, c) }})
	child := lateack.NewPipeline("child", stage("only", func(_ context.Context, c *anyCast) error {
		if c.Attempt == 1 {
			return lateack.RetryAfter(errors.New("once"), time.Millisecond)
		}
		return nil
	}))
	child.Ordered = true
	r.consume(4, parent, child)

	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	defer cancel()
	listener, err := pgx.Connect(ctx, r.DatabaseURL)
	r.must(err)
	defer listener.Close(ctx)
	_, err = listener.Exec(ctx, `listen lateack`)
	r.must(err)

	_, err = r.pub.Call(ctx, lateack.Message{Method: "parent"})
	r.must(err)
	r.awaitCount(7, ledger.Done)

	// Notifications come in the order of their commits.
	r.exec(`notify lateack, 'the end'`)
	var heard []string
	for !slices.Contains(heard, "the end") {
		notification, err := listener.WaitForNotification(ctx)
		r.must(err)
		heard = append(heard, notification.Payload)
	}
	equal(t, "notifications", fmt.Sprint(heard), "[the end]")
}
