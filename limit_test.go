package lateack_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/lateack/lateack"
)

func ExampleLimit() {
	type Payment struct{ Tenant string }
	bank := lateack.Limit{Name: "bank", Rate: 10, Concurrency: 5, Breaker: lateack.Breaker{Failures: 5, For: 30 * time.Second}}
	tenant := lateack.Limit{Name: "tenant", Concurrency: 4, Per: lateack.Per(func(c *lateack.Cast[Payment]) (string, error) {
		return c.Data.Tenant, nil
	})}
	charge := lateack.Stage[Payment]{Name: "charge", Limits: []lateack.Limit{bank, tenant}}
	charge.Run = func(_ context.Context, c *lateack.Cast[Payment]) error {
		c.SetResult("charged " + c.Data.Tenant)
		return nil
	}
	app := start(lateack.NewPipeline("order.pay", charge))
	defer app.stop()

	result, err := app.Call(ctx, lateack.Message{Data: Payment{Tenant: "acme"}, Priority: 5})
	must(err)
	fmt.Println(string(result))
	// Output: "charged acme"
}

func TestAConsumerRefusesAnUnusableLimit(t *testing.T) {
	for want, stages := range map[string][][]lateack.Limit{
		"its Name":                {{{Rate: 1}}},
		"its Rate must be":        {{{Name: "l", Rate: math.NaN()}}},
		"must be from 0":          {{{Name: "l", Concurrency: -1}}},
		"a Burst but no Rate":     {{{Name: "l", Burst: 2}}},
		"over ten years":          {{{Name: "l", Rate: 0.001, Burst: 1_000_000}}},
		"both Failures and For":   {{{Name: "l", Breaker: lateack.Breaker{Failures: 1}}}},
		`the limit "l" twice`:     {{{Name: "l"}, {Name: "l"}}},
		"with different settings": {{{Name: "l", Rate: 1}}, {{Name: "l", Rate: 2}}},
	} {
		p := lateack.NewPipeline[any]("m")
		for i, limits := range stages {
			p.Stages = append(p.Stages, lateack.Stage[any]{
				Name: fmt.Sprint(i), Limits: limits, Run: func(context.Context, *lateack.Cast[any]) error { return nil },
			})
		}
		_, err := lateack.NewConsumer(lateack.Config{
			BrokerURL: "amqp://127.0.0.1", DatabaseURL: "postgres://127.0.0.1",
			Queues: []lateack.Queue{{Name: "q", Pipelines: []lateack.AnyPipeline{p}}},
		})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
