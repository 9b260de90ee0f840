// Package flow is the rules: given a pipeline, a cast's position, the outcome of a
// try and the time, it returns the transition to commit. It calls no user's code,
// reads no clock and reaches no server.
package flow

import "slices"

// Pipeline is what the rules need to know of one method's stages.
type Pipeline struct {
	Stages []Stage
	// Ordered makes a cast keep its key while it waits for a retry or snoozes.
	Ordered bool
}

// Stage is one step of a [Pipeline].
type Stage struct {
	// Names lists every name that the stage has had, oldest first.
	Names []string
	// Retry has its defaults filled in.
	Retry Retry
	// UndoRetry is the policy of the stage's undo, or nil if it has none.
	UndoRetry *Retry
	// AllOrNothing is set if a try that did not commit can have had no effect.
	AllOrNothing bool
}

// Name is the stage's name today.
func (s Stage) Name() string { return s.Names[len(s.Names)-1] }

// OldestName is the name that a rename does not change.
func (s Stage) OldestName() string { return s.Names[0] }

// Index finds a stage by any of its names, or returns -1. A cast that has no
// stage yet is at the first.
func (p *Pipeline) Index(name string) int {
	if name == "" {
		return 0
	}
	return slices.IndexFunc(p.Stages, func(s Stage) bool { return slices.Contains(s.Names, name) })
}

// HasUndo reports whether any stage has an undo.
func (p *Pipeline) HasUndo() bool {
	return slices.ContainsFunc(p.Stages, func(s Stage) bool { return s.UndoRetry != nil })
}
