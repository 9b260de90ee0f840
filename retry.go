package lateack

import "time"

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
