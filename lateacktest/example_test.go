package lateacktest_test

import (
	"context"
	"testing"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/lateacktest"
	"github.com/lateack/lateack/ledger"
)

// These stand for your test and your application.
var (
	t    *testing.T
	cfg  lateack.Config
	bank interface{ Payments(id string) int }
	tip  = map[string]any{"to": "ada", "cents": 50}
	send = lateack.NewPipeline("tip.send",
		lateack.Stage[any]{Name: "send", Run: func(context.Context, *lateack.Cast[any]) error { return nil }})
)

func ExampleRun() {
	report := lateacktest.Run(t, lateack.DryRun{Pipeline: send, Message: lateack.Message{Data: tip}})
	if report.State != ledger.Done { // also .Data, .Result, .Emits, .SQL and .Tries
		t.Errorf("the cast is %s", report.State)
	}
}

func ExampleCrash() {
	lateacktest.Crash(t, lateacktest.CrashTest{
		Config:  cfg,
		Message: func(*testing.T, string) lateack.Message { return lateack.Message{Data: tip} },
		Check: func(t *testing.T, c ledger.Cast) {
			if n := bank.Payments(c.ID); n != 1 {
				t.Errorf("paid %d times", n)
			}
		},
	})
}
