package lateack

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"time"
)

// Retry is a stage's retry policy. A stage that has spent it makes a dead letter.
// A zero field takes the pipeline's value, or else the default.
type Retry struct {
	// Attempts caps the tries of a stage: 1 means no retry. The default is no cap.
	Attempts int
	// For caps the time that a stage's failed tries and their backoffs add up to.
	// Outages and time spent behind a backlog do not count. The default is 24
	// hours, or no cap if Attempts is set.
	For time.Duration
	// Initial is the first backoff, 1 second by default. It doubles with each try,
	// plus up to a fifth as jitter.
	Initial time.Duration
	// Max caps the backoff. The default is 5 minutes, or Initial if that is longer.
	Max time.Duration
}

// or fills the zero fields from the outer policy and then the defaults.
func (r Retry) or(outer Retry) Retry {
	r.Attempts = cmp.Or(r.Attempts, outer.Attempts)
	r.For = cmp.Or(r.For, outer.For)
	if r.Attempts == 0 && r.For == 0 {
		r.For = 24 * time.Hour
	}
	r.Initial = cmp.Or(r.Initial, outer.Initial, time.Second)
	r.Max = cmp.Or(r.Max, max(cmp.Or(outer.Max, 5*time.Minute), r.Initial))
	return r
}

func (r Retry) check() error {
	if r.Attempts < 0 || r.For < 0 || r.Initial < 0 || r.Max < 0 {
		return errors.New("its Retry has a negative field")
	}
	return nil
}

// backoff returns the wait after the given number of failed tries.
func (r Retry) backoff(failed int) time.Duration {
	d := float64(r.Initial) * float64(uint64(1)<<min(failed-1, 62)) * (1 + rand.Float64()/5)
	if d >= float64(r.Max) {
		return r.Max
	}
	return time.Duration(d)
}

// exhausted reports whether the policy allows no further try.
func (r Retry) exhausted(failed int, spent time.Duration) bool {
	return r.Attempts > 0 && failed >= r.Attempts || r.For > 0 && spent >= r.For
}
