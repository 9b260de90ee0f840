package executor_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lateack/lateack/executor"
)

func TestATaskWaitsForASlotAndDrainForTheTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, began := executor.New(2), time.Now()
		for range 4 {
			if err := e.Go(t.Context(), func() { time.Sleep(time.Hour) }); err != nil {
				t.Fatal(err)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := e.Go(ctx, func() { t.Error("a third task ran in two slots") }); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		e.Drain()
		if took := time.Since(began); took != 2*time.Hour {
			t.Errorf("four tasks of an hour took %v in two slots", took)
		}
	})
}
