package main

import (
	"fmt"
	"strings"
)

// figures is what the broker, the ledger and the demo's own tables say.
type figures struct {
	ready, running, done, dead int
	check, send, record        int // times that each stage has started
	paid                       int // rows that record has committed
}

func (f figures) String() string {
	return fmt.Sprintf("broker: %d ready | ledger: %d running, %d done, %d dead | runs: check %d, send %d, record %d | %d paid",
		f.ready, f.running, f.done, f.dead, f.check, f.send, f.record, f.paid)
}

func (d *demo) story() {
	d.say("A tip takes three stages: check, send and record. The node that send calls is a stand-in.")
	d.command("", "consumer", "migrate")

	d.say("1. Eight tips are cast before any consumer has started.")
	var tips strings.Builder
	for i := 1; i <= 8; i++ {
		fmt.Fprintf(&tips, `{"id": "tip-%d", "data": {"amount": %[1]d}}`+"\n", i)
	}
	d.command(tips.String(), "publisher", "cast", "--queue", d.queue, "--method", "tip.send", "--file", "-")
	d.expect(figures{ready: 8})

	d.say("2. Two consumers of two slots take four. The node is slow, so the other four wait on the broker.")
	d.startConsumers(2)
	d.expect(figures{ready: 4, running: 4, check: 4, send: 4})
	d.command("", "consumer", "status")

	d.say("3. Both are killed in the middle of send. Nothing was acked, so the broker has all eight again.")
	d.killConsumers()
	d.expect(figures{ready: 8, running: 4, check: 4, send: 4})

	d.say("4. New consumers finish all eight. The four interrupted sends run again; no finished check does.")
	d.setNode("up")
	d.startConsumers(2)
	d.expect(figures{done: 8, check: 8, send: 12, record: 8, paid: 8})

	d.say("5. The node goes down. A ninth tip tries send three times and becomes a dead letter.")
	d.setNode("down")
	d.command("", "publisher", "cast", "--queue", d.queue, "--method", "tip.send", "--id", "tip-9", `{"amount": 9}`)
	d.expect(figures{done: 8, dead: 1, check: 9, send: 15, record: 8, paid: 8})
	d.command("", "consumer", "dead", "list", "--queue", d.queue)

	d.say("6. The node is back. The replay resumes at send, without another check.")
	d.setNode("up")
	d.command("", "consumer", "dead", "replay", "--queue", d.queue, "tip-9")
	d.expect(figures{done: 9, check: 9, send: 16, record: 9, paid: 9})
	d.command("", "consumer", "show", "--queue", d.queue, "tip-9")

	d.expectEachOnce(9)
	d.say("Nine tips were cast, and each was checked once and paid once.")
}
