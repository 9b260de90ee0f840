package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
)

// oddities are what another client may send. Each changes a good message, and
// must then run as usual or be a dead letter.
var oddities = []struct {
	name   string
	dies   bool
	change func(*amqp.Publishing)
}{
	{"field-types", false, func(p *amqp.Publishing) {
		p.Headers = amqp.Table{
			"bool": true, "byte": byte(1), "int8": int8(-1), "int16": int16(2), "int32": int32(3), "int64": int64(4),
			"float32": float32(0.5), "float64": 0.25, "decimal": amqp.Decimal{Scale: 2, Value: 314}, "time": time.Unix(1e9, 0),
			"bytes": []byte{0, 255}, "void": nil, "array": []any{"a", int32(1)}, "table": amqp.Table{"a": "b"},
		}
	}},
	{"binary-header", false, func(p *amqp.Publishing) { p.Headers = amqp.Table{"a\x00": "b\x00\xff"} }},
	{"mistyped-stage", false, func(p *amqp.Publishing) { p.Headers = amqp.Table{"lateack-stage": 1.5, "lateack-attempt": "x"} }},
	{"mistyped-after", true, func(p *amqp.Publishing) { p.Headers = amqp.Table{"lateack-after": amqp.Table{"a": true}} }},
	{"deep-header", true, func(p *amqp.Publishing) {
		for range 40 {
			p.Headers = amqp.Table{"in": p.Headers}
		}
	}},
	{"huge-header", true, func(p *amqp.Publishing) { p.Headers = amqp.Table{"pad": strings.Repeat("x", 127<<10)} }},
	{"binary-id", true, func(p *amqp.Publishing) { p.MessageId += "\x00" }},
	{"binary-body", true, func(p *amqp.Publishing) { p.Body = append(p.Body, 0, 255) }},
	{"huge-error", true, func(p *amqp.Publishing) { p.Type = "verbose" }},
	{"full-body", false, func(p *amqp.Publishing) { pad(p, lateack.MaxDataSize) }},
	{"overfull-body", true, func(p *amqp.Publishing) { pad(p, lateack.MaxDataSize+1) }},
}

func pad(p *amqp.Publishing, size int) {
	start := strings.TrimSuffix(string(p.Body), "}") + `,"pad":"`
	p.Body = []byte(start + strings.Repeat("x", size-len(start)-2) + `"}`)
}

func sendOddMessages(ctx context.Context, r *run, s step) error {
	return r.onBroker(func(_ *amqp.Connection, ch *amqp.Channel) error {
		if err := ch.Confirm(false); err != nil {
			return err
		}
		for _, odd := range oddities {
			name := fmt.Sprint(odd.name, "-", s.number)
			p := amqp.Publishing{MessageId: name, Type: "plain", DeliveryMode: amqp.Persistent, Body: fmt.Appendf(nil, `{"name":%q}`, name)}
			odd.change(&p)
			confirm, err := ch.PublishWithDeferredConfirmWithContext(ctx, "", mainQueue, false, false, p)
			if err != nil {
				return fmt.Errorf("publish %s: %w", name, err)
			}
			if ok, err := confirm.WaitContext(ctx); !ok {
				return errors.Join(fmt.Errorf("the broker did not confirm %s", name), err)
			}
			var want expectation
			if odd.dies {
				want.ending = endsDead
			}
			r.expect(name, want)
		}
		return nil
	})
}
