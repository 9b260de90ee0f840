package integration_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/lateack/lateack/internal/tools/testenv"
)

// cliAtGate starts a consumer, and returns once the cast a is in its second stage.
func cliAtGate(r *cliRig) *testenv.Process {
	r.do("publisher cast --method gated --id a {}")
	consumer := r.serve()
	cliAwaitText(r.t, r.runs, "first gate")
	return consumer
}

func cliDrain(r *cliRig, consumer *testenv.Process) {
	consumer.Signal(syscall.SIGTERM)
	cliAwaitText(r.t, func() string { return strings.ToLower(consumer.Stderr()) }, "drain")
}

func TestCLISIGTERMLetsTheRunningStageCommit(t *testing.T) {
	r := cliNew(t, "drain_timeout: 1h")
	consumer := cliAtGate(r)
	cliDrain(r, consumer)
	r.write("open", "")
	cliEqual(t, "exit status", consumer.Wait(), 0)
	cliEqual(t, "stages run", r.runs(), "first gate")
	cliEqual(t, "stage", r.show("a").Stage, "last")
	r.awaitReady(1)
	for _, entry := range cliJSON[map[string]any](t, consumer.Stderr()) {
		if entry["level"] == nil || entry["msg"] == nil {
			t.Errorf("not a log entry: %v", entry)
		}
	}

	r.serve()
	r.await(1, "done")
	cliEqual(t, "stages run", r.runs(), "first gate last")
}

func TestCLIForcedStopReleasesTheClaim(t *testing.T) {
	t.Parallel()
	for name, timeout := range map[string]string{"drain timeout": "200ms", "second signal": "1h"} {
		t.Run(name, func(t *testing.T) {
			r := cliNew(t, "drain_timeout: "+timeout)
			consumer := cliAtGate(r)
			cliDrain(r, consumer)
			if name == "second signal" {
				consumer.Signal(os.Interrupt)
			}
			cliEqual(t, "exit status", consumer.Wait(), 0)
			if c := r.show("a"); c.State == "running" || c.Stage != "gate" || c.Attempt != 0 {
				t.Fatalf("want the cast released at gate with no attempt spent, got %+v", c)
			}
			r.awaitReady(1)

			r.write("open", "")
			r.serve()
			r.await(1, "done")
			cliEqual(t, "stages run", r.runs(), "first gate gate last")
		})
	}
}

func TestCLIRunWaitsForAServer(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{"AMQP_URL", "DATABASE_URL"} {
		t.Run(variable, func(t *testing.T) {
			r := cliNew(t)
			r.do("publisher cast --method echo {}")
			proxy := testenv.Proxy(t, map[string]string{"AMQP_URL": r.AMQPURL, "DATABASE_URL": r.DatabaseURL}[variable])
			proxy.Refuse()
			start := func() *testenv.Process {
				consumer := r.consumer("run", "--config", r.config).Setenv(variable, proxy.URL()).Start()
				cliAwaitText(t, consumer.Stderr, `"level":"warn"`)
				return consumer
			}
			stopped := start()
			stopped.Signal(syscall.SIGTERM)
			cliEqual(t, "exit status", stopped.Wait(), 0)

			start()
			proxy.Heal()
			r.await(1, "done")
		})
	}
}

const cliPika = `
import os, sys, pika
channel = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])).channel()
channel.confirm_delivery()
channel.basic_publish("", sys.argv[1], b'{"from": "pika"}', pika.BasicProperties(
    message_id="p-1", type="echo", delivery_mode=2, headers={"lateack-group": "python"}), mandatory=True)
`

func TestCLICastFromPika(t *testing.T) {
	r := cliNew(t)
	python := testenv.Python(t, "pika")
	r.do("publisher cast --method echo {}") // declares the queue
	r.serve()
	cliWant(t, r.Run(python, "-c", cliPika, r.queue), 0)
	r.await(2, "done")
	c := r.show("p-1")
	cliEqual(t, "result", string(c.Result), `{"from":"pika"}`)
	cliEqual(t, "group", c.Group, "python")
}

// amqp-publish can set neither an id nor a type.
func TestCLICastFromAMQPPublish(t *testing.T) {
	r := cliNew(t)
	publish := testenv.Need(t, "amqp-publish")
	r.write("lateack.yaml", "queues: [{name: "+r.queue+", pipelines: [{method: echo, result: .data, stages: [{name: echo, exec: [cat]}]}]}]")
	r.serve()
	r.do("publisher call {}")
	for range 2 {
		cliWant(t, r.Run(publish, "--url", strings.TrimSuffix(r.AMQPURL, "/"), "--routing-key", r.queue, "--persistent", "--body", `{"n": 1}`), 0)
	}
	r.await(3, "done")
}

// The demo is a program with a Go pipeline of its own, on the queue that its variable names.
func TestCLIConfigAddsToAProgramsOwnQueues(t *testing.T) {
	r := cliNew(t)
	own := r.Queue("own")
	program := func(args ...string) *testenv.Process {
		return r.Command(testenv.Build(t, "./internal/tools/demo"), append([]string{"consumer"}, args...)...).Setenv("LATEACK_DEMO_QUEUE", own)
	}
	cliWant(t, program("check", "--json").Run(), 0, own)
	cliWant(t, program("check", "--config", r.config).Run(), 0, own, r.queue)
}
