package flow

import (
	"errors"
	"time"
)

// Kind is what a stage asks for when it returns.
type Kind int

// The kinds of outcome.
const (
	// These commit what the stage did.
	Proceed Kind = iota
	Finish
	Snooze
	Goto

	// These discard it.
	TryAgain
	Permanent
	Fail
	// Crashed is for a try whose own process died, while the consumer lives on. Interrupted
	// is for one that had no process to run in. Neither is an attempt.
	Crashed
	Interrupted
)

// An Outcome is an error that says what follows a stage. It may be wrapped; the outermost one counts.
type Outcome struct {
	Kind Kind
	Err  error
	// Wait is the length of a Snooze. For TryAgain, it replaces the backoff if it is positive.
	Wait time.Duration
	// Stage is where Goto goes.
	Stage string
	// Acted is set on a refusal that came after the stage's work was done.
	Acted bool
}

func (o *Outcome) Error() string { return o.Err.Error() }
func (o *Outcome) Unwrap() error { return o.Err }

// Commits reports whether what the stage did is kept.
func (o Outcome) Commits() bool { return o.Kind < TryAgain }

// OutcomeOf reads what a handler returned. The outcome's Err is all of err, with whatever wraps it.
func OutcomeOf(err error) Outcome {
	if err == nil {
		return Outcome{Kind: Proceed}
	}
	outcome := Outcome{Kind: TryAgain}
	if asked, ok := errors.AsType[*Outcome](err); ok {
		outcome = *asked
	}
	outcome.Err = err
	return outcome
}

// PermanentError returns an error that makes its cast a dead letter at once.
func PermanentError(err error) error { return &Outcome{Kind: Permanent, Err: err} }

// MayHaveActed reports whether the try may have had an effect. Only a stage's own refusal says that it had none.
func (o Outcome) MayHaveActed() bool { return o.Acted || o.Kind != Fail && o.Kind != Permanent }

// AfterEffect marks the error of a try whose work was done, but cannot be recorded. It returns nil for nil.
func AfterEffect(err error) error {
	if err == nil {
		return nil
	}
	outcome := OutcomeOf(err)
	outcome.Acted = true
	return &outcome
}
