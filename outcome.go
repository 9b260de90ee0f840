package lateack

import (
	"errors"
	"time"
)

// An outcome is an error that tells the consumer what follows a stage. It may
// be wrapped; the outermost one counts.
type outcome struct {
	kind  outcomeKind
	err   error
	wait  time.Duration
	stage string
}

type outcomeKind int

const (
	// These commit what the stage did.
	proceed outcomeKind = iota
	finish
	snooze
	jump
	// These discard it.
	retry
	permanent
	refusal
)

func (o *outcome) Error() string { return o.err.Error() }
func (o *outcome) Unwrap() error { return o.err }
func (o *outcome) commits() bool { return o.kind < retry }

func outcomeOf(err error) outcome {
	if err == nil {
		return outcome{kind: proceed}
	}
	out := outcome{kind: retry}
	if o, ok := errors.AsType[*outcome](err); ok {
		out = *o
	}
	out.err = err
	return out
}

func failure(kind outcomeKind, err error, wait time.Duration) error {
	if err == nil {
		err = errors.New("no cause was given")
	}
	return &outcome{kind: kind, err: err, wait: wait}
}

// Finish commits the stage and ends the cast as done, skipping the other stages.
func Finish() error { return &outcome{kind: finish, err: errors.New("finish")} }

// Snooze commits the stage, frees the slot, and runs the same stage again after
// d. It spends no attempt.
func Snooze(d time.Duration) error {
	return &outcome{kind: snooze, wait: max(d, 0), err: errors.New("snooze for " + d.String())}
}

// Goto commits the stage and continues at the named one. Going back, or to the
// same stage, spends an attempt of this stage's retry policy and backs off; the
// count is kept until the cast gets past this stage, so loops end.
func Goto(stage string) error {
	return &outcome{kind: jump, stage: stage, err: errors.New("go to stage " + stage)}
}

// RetryAfter fails the try like any error, and waits d in place of the policy's backoff.
func RetryAfter(err error, d time.Duration) error { return failure(retry, err, d) }

// Permanent makes the cast a dead letter at once: someone should look, and can replay it.
func Permanent(err error) error { return failure(permanent, err, 0) }

// Fail ends the cast as failed: a final refusal, which is never replayed.
func Fail(err error) error { return failure(refusal, err, 0) }
