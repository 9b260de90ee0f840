package integration_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

const (
	orleans       = `{"city":"Orléans"}`
	orleansLatin1 = "{\"city\":\"Orl\xe9ans\"}"
)

func base64JSON(body []byte) string { return `"` + base64.StdEncoding.EncodeToString(body) + `"` }

// gzipBomb is a gibibyte of spaces, in about a mebibyte.
func gzipBomb() []byte { return bytes.Repeat(gzipped(strings.Repeat(" ", 1<<20)), 1<<10) }

func TestBodiesAsYAMLStagesSeeThem(t *testing.T) {
	r := newMessageRig(t)
	r.deploy(`message: {method: .routing_key}`, `pipelines:
- {method: json, stages: [{name: s, output: '.data // .data_base64'}]}
- {method: raw, stages: [{name: s, raw: true, exec: [cat], output: .response.stdout.data_base64}]}
- {method: both, stages: [{name: bytes, raw: true, output: .data_base64}, {name: s, output: '[.data.city, .results.bytes]'}]}`)

	const json = "application/json"
	compressed := gzipped(orleans)
	framed := []byte("\x00\x00\x00\x02{}\x00\x00\x00\x02{}")
	for i, c := range []struct {
		method, contentType, encoding string
		body                          []byte
		result, cause                 string
	}{
		{method: "json", contentType: json, encoding: "gzip", body: compressed, result: orleans},
		{method: "json", contentType: json + "; charset=ISO-8859-1", body: []byte(orleansLatin1), result: orleans},
		{method: "json", contentType: "application/vnd.shop+json", encoding: "gzip, latin1", body: gzipped(orleansLatin1), result: orleans},
		{method: "json", contentType: json, body: []byte(orleansLatin1), cause: "it is not UTF-8"},
		{method: "json", contentType: json, body: compressed, cause: "it is not UTF-8"},
		{method: "json", contentType: json, encoding: "gzip", body: compressed[:20], cause: "it is cut short"},
		{method: "json", contentType: json, encoding: "gzip", body: gzipBomb(), cause: "more than the limit of 4194304 bytes"},
		{method: "json", contentType: json, body: framed, cause: "not the JSON that its content type says"},

		// What is not labelled as JSON stays as it was sent.
		{method: "json", encoding: "gzip", body: compressed, result: base64JSON(compressed)},
		{method: "json", contentType: "text/csv; charset=ISO-8859-1", body: []byte("Orl\xe9ans"), result: base64JSON([]byte("Orl\xe9ans"))},

		{method: "raw", contentType: json, body: framed, result: base64JSON(framed)},
		{method: "raw", contentType: json, body: []byte("{ }"), result: base64JSON([]byte("{ }"))},
		{method: "raw", contentType: json, encoding: "gzip", body: compressed[:20], result: base64JSON(compressed[:20])},
		{method: "both", contentType: json, encoding: "gzip", body: compressed, result: `["Orléans",` + base64JSON(compressed) + `]`},
	} {
		id := fmt.Sprint("case ", i)
		r.send(c.method, amqp.Publishing{MessageId: id, ContentType: c.contentType, ContentEncoding: c.encoding, Body: c.body})
		if c.cause == "" {
			r.wantResult(id, c.result)
		} else {
			equal(t, id+" keeps its body", bytes.Equal(arrivedBody(r.wantDead(id, c.cause)), c.body), true)
		}
	}
}

func TestBodiesThatDiedAsBrokenJSONReachARawStageAtTheirReplay(t *testing.T) {
	r := newMessageRig(t)
	r.deploy(`pipelines: [{method: m, stages: [{name: s, output: .data}]}]`)
	body := gzipped("{}{}")
	r.send("k", amqp.Publishing{MessageId: "a", ContentType: "application/json", ContentEncoding: "gzip", Body: body})
	equal(t, "what an operator reads", string(r.wantDead("a", "more follows").RawData), "{}{}")
	r.deploy(`pipelines: [{method: m, key: .data_base64, stages: [{name: s, raw: true, output: '[.data_base64, .key]'}]}]`)
	r.replay("a", ledger.ReplayOptions{Data: []byte("not for a raw stage")})
	r.wantResult("a", "["+base64JSON(body)+","+base64JSON(body)+"]")
}

func TestBodiesAsGoStagesSeeThem(t *testing.T) {
	r := newMessageRig(t)
	type place struct {
		City string `json:"city"`
	}
	cfg := r.config(1,
		lateack.NewPipeline("json",
			lateack.Stage[place]{Name: "change", Run: func(_ context.Context, c *lateack.Cast[place]) error {
				c.Data.City = "New " + c.Data.City
				return nil
			}},
			lateack.Stage[place]{Name: "resume", Run: func(_ context.Context, c *lateack.Cast[place]) error {
				if c.Attempt == 1 {
					return lateack.RetryAfter(context.DeadlineExceeded, 1)
				}
				c.SetResult(c.Data.City)
				return nil
			}}),
		lateack.NewPipeline("bytes", lateack.Stage[[]byte]{Name: "echo", Run: func(_ context.Context, c *lateack.Cast[[]byte]) error {
			c.SetResult(c.Data)
			return nil
		}}))
	cfg.Queues[0].Bindings = []lateack.Binding{{Exchange: r.exchange, RoutingKey: "#"}}
	r.run(cfg)

	body := gzipped(orleansLatin1)
	for _, method := range []string{"json", "bytes"} {
		r.send("k", amqp.Publishing{MessageId: method, Type: method, ContentType: "application/json; charset=latin1", ContentEncoding: "gzip", Body: body})
	}
	r.send("k", amqp.Publishing{MessageId: "unlabelled", Type: "json", ContentEncoding: "gzip", Body: gzipped(orleans)})
	r.send("k", amqp.Publishing{MessageId: "bomb", Type: "json", ContentEncoding: "gzip", Body: gzipBomb()})
	r.wantResult("json", `"New Orléans"`)
	r.wantResult("unlabelled", `"New Orléans"`)
	r.wantResult("bytes", base64JSON(body))
	r.wantDead("bomb", "more than the limit")
}
