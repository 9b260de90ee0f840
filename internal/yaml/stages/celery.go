package stages

import (
	"errors"
	"maps"
	"slices"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/wire"
)

// lostMethod is that of the follow-up which tells a Celery application that one of its tasks died
// without its knowing, as a quarantined one does. Otherwise its caller would wait for ever.
const lostMethod = "lateack.celery.lost"

// An answeredError is a cause that the stage's own program gave.
type answeredError struct{ error }

// celeryWorker returns the pipeline's first worker, or nil.
func (p *Pipeline) celeryWorker() *Worker {
	for _, s := range p.Stages {
		if w, ok := s.Action.(*Worker); ok {
			return w
		}
	}
	return nil
}

// ForCelery adapts the pipelines of a Celery queue. It returns them with any that it adds, and which tasks run in a worker.
func ForCelery(pipelines []*Pipeline) (all []*Pipeline, runsInCelery func(task string) bool) {
	inWorker := map[string]bool{}
	var anyWorker *Worker
	for _, p := range pipelines {
		w := p.celeryWorker()
		inWorker[p.Method] = w != nil
		if w == nil {
			continue
		}
		anyWorker = w
		p.reportsLoss = true
		if p.Retry.Attempts == 0 && p.Retry.For == 0 { // the task's own max_retries decides
			p.Retry.For = wire.MaxWait
		}
	}
	all = slices.Clone(pipelines)
	if anyWorker != nil {
		report := Stage{Name: "report", Action: &Worker{Need: anyWorker.Need}}
		all = append(all, &Pipeline{Method: lostMethod, Stages: []Stage{report}})
	}
	return all, func(task string) bool {
		if runs, named := inWorker[task]; named {
			return runs
		}
		return inWorker[lateack.AnyMethod]
	}
}

// reportLoss emits the follow-up of [lostMethod], unless the task's worker has dealt with the failure itself.
func (p *Pipeline) reportLoss(c *cast, cause error) {
	atWorker := p.index(c.Stage) >= 0 && p.Stages[p.index(c.Stage)].Action == Action(p.celeryWorker())
	_, answered := errors.AsType[answeredError](cause)
	hasRun := slices.ContainsFunc(p.Stages, func(s Stage) bool { return s.Action == Action(p.celeryWorker()) && c.Outputs[s.Name] != nil })
	if atWorker && answered || !atWorker && hasRun {
		return
	}
	meta := maps.Clone(c.Meta)
	meta["lost"] = map[string]any{"cause": wire.Summary(cause.Error()), "properties": c.Incoming().Properties}
	c.Emit(lateack.Message{Method: lostMethod, Data: compactJSON(c.Data.Bytes), Meta: meta})
}
