package lateack

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/ledger"
)

// This file is the life of a delivery:
//
//	slot -> claim -> admit -> stage -> commit -> stage -> commit -> settle
//
// The ledger is written first, and the broker is told last, in settle alone.

// A delivery is one message in one slot.
type delivery struct {
	*queue
	from   *broker.Delivery
	source origin
	caller string // where this message's sender waits for a reply, if it does
	// nameless is set if the broker's copy lacks the id that the cast was given.
	nameless bool
	// unrecorded is set if the ledger may not have the cast at all.
	unrecorded bool

	record
	plan     *plan // nil if the method is unknown
	claim    *ledger.Claim
	progress progress
	at       ledger.Position // as the ledger last said, for the stage headers
}

// An origin is the kind of broker queue that a message came from.
type origin int

const (
	homeQueue    origin = iota // where casts return to, in our own format
	dialectQueue               // in the queue's dialect
	deadQueue                  // what the broker itself has dead-lettered
)

// A verdict is what is to be done on the broker, now that the ledger is written.
type verdict struct {
	action action
	wait   time.Duration // for handBack
}

type action int

const (
	carryOn  action = iota // no verdict yet
	ack                    // the ledger has all that is left of the cast
	handBack               // a copy comes again after a wait
	requeue                // this message comes again at once
)

const (
	// busyWait is how soon a cast that someone else is running is looked at again.
	busyWait = 500 * time.Millisecond
	// brokerPatience is how long a slot waits for a confirm before it turns to the outbox.
	brokerPatience = 3 * time.Second
)

// handle takes a message from its slot to its settlement.
func (q *queue) handle(from *broker.Delivery, source origin) {
	d := &delivery{queue: q, from: from, source: source}
	v := d.take()
	if v.action == carryOn {
		for step := d.begin; v.action == carryOn; step = d.runStage {
			v = d.inTurn(step)
		}
		d.claim.Close()
	}
	d.settle(v)
}

// take claims the message's cast, or says what to do with the message instead.
// Whatever is wrong with a new message is recorded with it, for admit to find.
func (d *delivery) take() verdict {
	problem := d.read()
	switch {
	case d.source == deadQueue:
		problem = fmt.Errorf("RabbitMQ dead-lettered the message; its reason: %v", d.from.Headers["x-first-death-reason"])
	case d.from.Unreadable != "":
		problem = errors.New("the headers cannot be read: " + d.from.Unreadable)
	case d.id == "" && d.RequireID:
		problem = errors.New("the message has no id, and the queue requires one")
	}
	switch {
	case d.id == "" && problem == nil:
		return d.identify()
	case d.id == "":
		d.id = newID()
	case checkName("", d.id, MaxNameSize) != nil:
		d.id = hash("letter", d.id, string(d.body))
	}

	arrival := ledger.Arrival{Reply: d.caller, Known: d.from.Headers[stageHeader] != nil, OnlyNew: d.source == deadQueue}
	if d.plan, _ = d.planFor(d.method); d.plan != nil {
		d.method, arrival.Stage = d.plan.method, d.plan.steps[0].name()
	}
	for {
		if arrival.Message = d.stored(d.Name); problem != nil {
			arrival.Progress = progress{Problem: clip(problem.Error(), maxErrorSize)}.encode()
		}
		d.at = ledger.Position{Stage: arrival.Stage}
		d.observe(d.cfg.Trace.Commit, ledger.Running)
		claim, err := d.session.Claim(d.writes, arrival)
		known, _ := errors.AsType[*ledger.Unclaimed](err)
		switch {
		case err == nil:
			d.claim, d.at, d.progress = claim, claim.Position, decodeProgress(claim.Progress)
			d.observe(d.cfg.Trace.Committed, ledger.Running)
			return verdict{}
		case known == nil:
			d.unrecorded = true
			return d.unwritten(err)
		case !known.Conflict:
			return d.leave(known)
		case d.Dialect != nil && d.method != "":
			d.method = "" // a deploy may have changed the version that it routes to
			continue
		}
		problem = fmt.Errorf("the id %s belongs to another cast, with a different method or body", d.id)
		arrival.ReusedID, d.id = d.id, hash("letter", d.id, d.method, string(d.body))
	}
}

// identify gives a message an id by publishing it again, before any stage runs.
func (d *delivery) identify() verdict {
	d.id = newID()
	if d.source == homeQueue && d.broker.Publish(d.writes, brokerPatience, d.copy())[0] == nil {
		return verdict{action: ack}
	}
	if d.from.Lost() { // it comes again, and is given another id
		return verdict{action: requeue}
	}
	// The copy may yet arrive, so the ledger takes this message under the same id.
	d.from.MessageId, d.nameless = d.id, true
	return d.take()
}

// leave decides about a message whose cast is not ours to run.
func (d *delivery) leave(known *ledger.Unclaimed) verdict {
	d.at = known.Position
	switch {
	case known.State.Ended() || known.State == ledger.Dead:
		// A caller that came too late for the ledger's reply gets its own.
		if to := decodeCaller(d.caller); !strings.Contains(known.Reply, d.caller) && !to.timesOut(known.State, d.at) &&
			d.broker.Publish(d.writes, brokerPatience, d.reply(to, d.id, known.State, d.at, known.Result))[0] != nil {
			outage.Sleep(d.intake, busyWait)
			return verdict{action: requeue}
		}
		return verdict{action: ack}
	case d.source == deadQueue: // the ledger has the cast whole, and the sweep sends it again
		return verdict{action: ack}
	case known.State == ledger.Held:
		return verdict{action: ack}
	case known.State == ledger.Running:
		return verdict{handBack, busyWait}
	}
	return verdict{handBack, max(known.Wait, time.Millisecond)}
}

// begin is the first step of a claimed cast.
func (d *delivery) begin() verdict {
	if v := d.admit(); v.action != carryOn {
		return v
	}
	return d.runStage()
}

// admit checks what must hold before any stage runs. Delays and joins come before
// the key, so that no cast waits for them while it excludes others.
func (d *delivery) admit() verdict {
	var err error
	if !d.claim.New {
		d.letter, err = letterFrom(d.claim.Message)
	}
	var unknown error
	d.plan, unknown = d.planFor(d.method)
	d.record.queue = d.Name
	switch {
	case d.claim.Cancel != "":
		return d.cancel()
	case err != nil:
		return d.end(ledger.Dead, err)
	case d.progress.Problem != "":
		return d.end(ledger.Dead, errors.New(d.progress.Problem))
	case d.progress.Alone >= maxAlone:
		return d.end(ledger.Dead, fmt.Errorf("quarantined: its process died %d times, the last %d while it ran alone", d.at.Crashes, maxAlone))
	case d.overdue():
		return d.end(ledger.Failed, errDeadline)
	case d.nameless: // or a requeue would make a second cast of it
		return d.commit(ledger.Transition{State: ledger.Queued, Position: d.position(), Detail: "given an id"})
	}
	if v := d.join(); v.action != carryOn {
		return v
	}
	switch {
	case time.Until(d.NotBefore) > 0:
		return d.commit(ledger.Transition{State: ledger.Queued, Position: d.position(), Wait: d.capped(time.Until(d.NotBefore)), Detail: "delayed"})
	case d.plan == nil && d.Dialect != nil && d.claim.Reply != "": // its callers expect to hear at once
		return d.end(ledger.Failed, unknown)
	case d.plan == nil:
		return d.awaitDeploy(unknown)
	case d.plan.index(d.at.Stage) < 0:
		return d.awaitDeploy(fmt.Errorf("unknown stage %q of the method %s", d.at.Stage, d.method))
	}
	d.progress.Unknown = 0
	return d.takeKey()
}

// runStage makes one try of the current stage, and commits what follows from it.
func (d *delivery) runStage() verdict {
	switch {
	case d.claim.Cancel != "":
		return d.cancel()
	case d.overdue():
		return d.end(ledger.Failed, errDeadline)
	case d.intake.Err() != nil:
		return d.release()
	}
	return d.try(d.plan.index(d.at.Stage))
}

// commit writes a transition, and gives the verdict that it calls for.
func (d *delivery) commit(t ledger.Transition) verdict {
	d.observe(d.cfg.Trace.Commit, t.State)
	return d.committed(t, d.claim.Commit(d.writes, t))
}

func (d *delivery) committed(t ledger.Transition, err error) verdict {
	if errors.Is(err, ledger.ErrRefused) && t.State != ledger.Dead {
		return d.end(ledger.Dead, err)
	} else if err != nil {
		return d.unwritten(err)
	}
	d.observe(d.cfg.Trace.Committed, t.State)
	d.logTransition(t)
	d.at, d.progress = t.Position, decodeProgress(t.Progress)
	switch {
	case t.State == ledger.Running:
		return verdict{}
	case t.State == ledger.Dead || t.State.Ended():
		return verdict{action: ack}
	case t.Event == eventReleased && d.source != dialectQueue && !d.nameless: // those must come back as our copy
		return verdict{action: requeue}
	}
	return verdict{handBack, t.Wait}
}

// unwritten gives the verdict after a write that did not go as asked.
func (d *delivery) unwritten(err error) verdict {
	switch {
	case errors.Is(err, ledger.ErrHeld):
		return verdict{action: ack}
	case errors.Is(err, ledger.ErrCancelled):
		return d.cancel()
	case d.writes.Err() != nil || errors.Is(err, ledger.ErrRerun):
		return verdict{action: requeue}
	}
	d.logger().Warn("nothing was committed", zap.Error(err))
	return verdict{handBack, busyWait}
}

// settle tells the broker. An ack always follows the commit, or the confirmed
// publish, that makes it safe.
func (d *delivery) settle(v verdict) {
	if v.action == requeue || v.action == handBack && !d.handBack(v.wait) {
		d.from.Requeue()
		return
	}
	d.observe(d.cfg.Trace.Ack, "")
	d.from.Ack()
}

// handBack is the nack with stage headers. AMQP's own can neither change headers
// nor wait, so this sends a copy through a delay queue, or else through the
// outbox. It reports whether the original may now be acked.
func (d *delivery) handBack(wait time.Duration) bool {
	if d.from.Lost() {
		return false
	}
	// A dialect's secrets and its caller are in no copy: only the ledger could keep them.
	if wait <= broker.MaxDelay && (!d.unrecorded || d.source != dialectQueue) {
		m := d.copy()
		m.Delay = wait
		if setStageHeaders(m.Headers, d.at); d.broker.Publish(d.writes, brokerPatience, m)[0] == nil {
			return true
		}
	}
	if d.unrecorded { // the outbox sends only what the ledger has
		outage.Sleep(d.intake, busyWait)
		return false
	}
	return d.session.Resend(d.writes, d.Name, d.id, wait) == nil
}

// copy returns the message for its home queue.
func (d *delivery) copy() broker.Message {
	if d.source == dialectQueue {
		return d.wire(d.home)
	}
	m := broker.Message{Queue: d.home, Publishing: d.from.Copy()}
	m.MessageId = cmp.Or(m.MessageId, d.id)
	return m
}
