package stages

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/wire"
)

// lostMethod is that of the follow-up which tells a Celery application that one of its tasks died
// without its knowing, as a quarantined one does. Otherwise its caller would wait for ever.
const lostMethod = "lateack.celery.lost"

// An answeredError is the cause of a try whose own program had decided that the work was over.
type answeredError struct{ error }

// celeryStage returns the first stage whose worker runs Celery's tasks, or nil. That has to be known
// before any process has started, so it goes by the command, which may be a shell's or a wrapper's.
func (p *Pipeline) celeryStage() *Stage {
	namesRunner := func(argument string) bool { return strings.Contains(argument, "lateack.celery") }
	for i, s := range p.Stages {
		w, isWorker := s.Action.(*Worker)
		if isWorker && w.Need.Pool != nil && slices.ContainsFunc(w.Need.Pool.Command, namesRunner) {
			return &p.Stages[i]
		}
	}
	return nil
}

// ForCelery adapts the pipelines of a Celery queue. It returns them with any that it adds, and which tasks run in Celery.
func ForCelery(pipelines []*Pipeline) (all []*Pipeline, runsInCelery func(task string) bool) {
	inCelery := map[string]bool{}
	var reporter Action
	for _, p := range pipelines {
		s := p.celeryStage()
		inCelery[p.Method] = s != nil
		if s == nil {
			continue
		}
		reporter = s.Action
		p.reportsLoss = true
		if p.Retry.Attempts == 0 && p.Retry.For == 0 && s.Retry.Attempts == 0 && s.Retry.For == 0 {
			s.Retry.For = wire.MaxWait // the task's own max_retries decides
		}
	}
	all = slices.Clone(pipelines)
	if reporter != nil {
		all = append(all, &Pipeline{Method: lostMethod, Stages: []Stage{{Name: "report", Action: reporter}}})
	}
	return all, func(task string) bool {
		if runs, named := inCelery[task]; named {
			return runs
		}
		return inCelery[lateack.AnyMethod]
	}
}

// reportLoss emits the follow-up of [lostMethod], unless Celery has stored how the task ended.
func (p *Pipeline) reportLoss(c *cast, cause error) {
	if c.Meta["task"] == nil { // no Celery caller sent it
		return
	}
	name := p.celeryStage().Name
	celeryKnows := p.outputsByName(c)[name] != nil
	if c.Stage == name {
		_, celeryKnows = errors.AsType[answeredError](cause)
	}
	if celeryKnows {
		return
	}
	meta := maps.Clone(c.Meta)
	meta["lost"] = map[string]any{"cause": wire.Summary(cause.Error()), "properties": c.Incoming().Properties}
	c.Emit(lateack.Message{Method: lostMethod, Data: compactJSON(c.Data.Bytes), Meta: meta})
}
