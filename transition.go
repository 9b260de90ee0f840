package lateack

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/lateack/lateack/ledger"
)

// This file decides which transition an outcome calls for.

// progress is the consumer's bookkeeping for a cast, which is empty unless
// something has gone wrong. Its JSON is part of the stored format.
type progress struct {
	// Spent is how much of the retry policy's time is used.
	Spent time.Duration `json:"spent,omitempty"`
	// Loops holds what is used of the policy of each stage that has sent the cast
	// back, and has not been passed since.
	Loops map[string]loop `json:"loops,omitempty"`
	// Unknown is how long the cast has waited for a deploy.
	Unknown time.Duration `json:"unknown,omitempty"`
	// Alone counts the tries started alone that never finished.
	Alone int `json:"alone,omitempty"`
	// GiveUp is when a predecessor that has not come never will.
	GiveUp time.Time `json:"give_up,omitzero"`
	// Problem is why the message cannot run as it came.
	Problem string `json:"problem,omitempty"`
}

type loop struct {
	Attempt int           `json:"attempt"`
	Spent   time.Duration `json:"spent"`
}

func (p progress) encode() string {
	if p.Spent == 0 && len(p.Loops) == 0 && p.Unknown == 0 && p.Alone == 0 && p.GiveUp.IsZero() && p.Problem == "" {
		return ""
	}
	text, _ := json.Marshal(p)
	return string(text)
}

func decodeProgress(text string) progress {
	if text == "" {
		return progress{}
	}
	var p progress
	_ = json.Unmarshal([]byte(text), &p) // written by encode
	return p
}

const eventReleased = "released"

// position is where the cast is, with its bookkeeping as it now stands.
func (d *delivery) position() ledger.Position {
	at := d.at
	at.Progress = d.progress.encode()
	return at
}

// advance returns the transition after stage i has succeeded.
func (d *delivery) advance(i int, o outcome, did effects, took time.Duration) (ledger.Transition, error) {
	steps := d.plan.steps
	t := ledger.Transition{
		State: ledger.Running, Event: "committed", Data: did.data, Outputs: did.outputs, Result: did.result,
		Position: ledger.Position{Stage: steps[i].name(), Attempt: d.at.Attempt, Visit: d.at.Visit + 1, Mourned: d.at.Mourned},
	}
	var err error
	if t.Sends, err = d.followUps(did.emits, d.keyStage, d.at.Visit); err != nil {
		return t, Permanent(err)
	}
	p, next := progress{Spent: d.progress.Spent, Loops: maps.Clone(d.progress.Loops)}, i+1
	enter := func() {
		t.Stage = steps[next].name()
		t.Attempt, p.Spent = p.Loops[t.Stage].Attempt, p.Loops[t.Stage].Spent
	}
	if o.kind == jump {
		if next = d.plan.index(o.stage); next < 0 || o.stage == "" {
			return t, Permanent(fmt.Errorf("the stage asked to go to %q, which the pipeline does not have", o.stage))
		}
	}
	switch {
	case o.kind == snooze:
		t.State, t.Event, t.Wait, t.FreeKey = ledger.Queued, "snoozed", d.capped(min(o.wait, maxWait)), !d.plan.ordered
	case o.kind == finish || next == len(steps):
		t.State, t.Event, p = ledger.Done, "", progress{}
	case next <= i:
		t.Attempt, t.Error, t.Event = t.Attempt+1, clip(o.err.Error(), maxErrorSize), ""
		p.Spent += took
		if t.Detail = summary(t.Error); steps[i].retry.exhausted(t.Attempt, p.Spent) {
			t.State, t.Error = ledger.Dead, "retries are spent: "+t.Error
			d.addLastWords(&t, o.err)
			break
		}
		t.State, t.FreeKey = ledger.Retrying, !d.plan.ordered
		t.Wait = d.capped(steps[i].retry.backoff(t.Attempt))
		if p.Loops == nil {
			p.Loops = map[string]loop{}
		}
		p.Loops[t.Stage] = loop{t.Attempt, p.Spent + t.Wait}
		enter()
	default:
		maps.DeleteFunc(p.Loops, func(stage string, _ loop) bool { return d.plan.index(stage) < next })
		enter()
	}
	t.Progress = p.encode()
	return t, nil
}

// failed returns the transition after a try of stage i has failed.
func (d *delivery) failed(i int, o outcome, took time.Duration) ledger.Transition {
	d.at.Attempt, d.at.Crashes, d.progress.Alone = d.at.Attempt+1, 0, 0
	d.progress.Spent += took
	policy := d.plan.steps[i].retry
	switch {
	case o.kind == refusal:
		return d.ending(ledger.Failed, o.err)
	case o.kind == permanent || policy.exhausted(d.at.Attempt, d.progress.Spent):
		return d.ending(ledger.Dead, o.err)
	}
	wait := o.wait
	if wait <= 0 {
		wait = policy.backoff(d.at.Attempt)
	}
	wait = min(wait, maxWait)
	d.progress.Spent += wait
	return d.retrying(o.err, wait)
}

// maxWait keeps sums of waits, and due times, in range.
const maxWait = 10 * 365 * 24 * time.Hour

func (d *delivery) because(state ledger.State, cause error) ledger.Transition {
	t := ledger.Transition{State: state, Position: d.position()}
	t.Error = clip(d.redact(fmt.Sprint(cause)), maxErrorSize) // fmt survives an Error method that panics
	t.Detail = summary(t.Error)
	return t
}

func (d *delivery) retrying(cause error, wait time.Duration) ledger.Transition {
	t := d.because(ledger.Retrying, cause)
	t.Wait, t.FreeKey = d.capped(wait), d.plan != nil && !d.plan.ordered
	return t
}

// ending returns the transition to dead or failed.
func (d *delivery) ending(state ledger.State, cause error) ledger.Transition {
	t := d.because(state, cause)
	d.addLastWords(&t, cause)
	return t
}

func (d *delivery) end(state ledger.State, cause error) verdict {
	return d.commit(d.ending(state, cause))
}

func (d *delivery) cancel() verdict {
	t := ledger.Transition{State: ledger.Cancelled, Position: d.position(), Detail: d.claim.Cancel}
	t.Error = d.claim.Cancel // if we have not read it yet, the ledger fills it in
	return d.commit(t)
}

// release gives the cast up at a stage boundary, at no cost.
func (d *delivery) release() verdict {
	return d.commit(ledger.Transition{State: ledger.Queued, Position: d.position(), Event: eventReleased, Detail: "its consumer stopped"})
}

// awaitDeploy lets a cast that this binary cannot run wait for one that can.
func (d *delivery) awaitDeploy(cause error) verdict {
	left := d.UnknownWait - d.progress.Unknown
	if left <= 0 {
		return d.end(ledger.Dead, cause)
	}
	wait := min(max(d.progress.Unknown/2, time.Second), 30*time.Second, left)
	d.progress.Unknown += wait
	return d.commit(d.retrying(cause, wait))
}

// followUps encodes what a handler emitted.
func (d *delivery) followUps(emits []Message, stage string, visit int) ([]ledger.Send, error) {
	var sends []ledger.Send
	for i, m := range emits {
		m.Queue, m.Group = cmp.Or(m.Queue, d.Name), cmp.Or(m.Group, d.Group)
		if m.ID == "" {
			m.ID = hash("follow-up", d.Name, d.id, stage, strconv.Itoa(visit), strconv.Itoa(i))
		}
		l, err := m.outgoing()
		if err != nil {
			return nil, fmt.Errorf("follow-up %d: %w", i+1, err)
		}
		l.Parent = d.id
		l.keepSecretsOf(&d.letter)
		sends = append(sends, l.send(m.Queue, m.Delay))
	}
	return sends, nil
}

// addLastWords adds what is sent with a cast's death or failure: the pipeline's
// own follow-ups, and the copy for the dead-letter exchange.
func (d *delivery) addLastWords(t *ledger.Transition, cause error) {
	switch {
	case d.plan == nil || d.plan.onDead == nil || t.Mourned:
	case d.progress.Problem != "": // a message that never was a cast has nothing to undo
	case d.progress.Alone > maxAlone:
		d.logger().Error("OnDead sent nothing, since it killed the process")
	default:
		var sends []ledger.Send
		r := *d.current()
		if r.attempt = t.Attempt; t.Data != nil {
			r.data = t.Data
		}
		emits, err := d.plan.onDead(&r, d.redacted(cause))
		if err == nil {
			sends, err = d.followUps(emits, "", 0)
		}
		if err != nil {
			d.logger().Error("OnDead sent nothing", zap.Error(d.redacted(err)))
		}
		t.Sends, t.Mourned = append(t.Sends, sends...), len(sends) > 0
	}
	if t.State == ledger.Dead && d.DeadLetterExchange != "" {
		l := d.letter
		l.Exchange, l.RoutingKey, l.Meta = d.DeadLetterExchange, d.Name, map[string]any{}
		if checkHeaders(d.Meta) == nil {
			maps.Copy(l.Meta, d.Meta)
		}
		setStageHeaders(l.Meta, t.Position)
		t.Sends = append(t.Sends, l.send(d.Name, 0))
	}
}
