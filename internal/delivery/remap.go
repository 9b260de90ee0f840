package delivery

import (
	"errors"

	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

// mapAgain is for a replayed letter whose message the queue's rule could not map when it came.
func (r *run) mapAgain() verdict {
	h := r.handler
	content := r.cast.Message
	arrival := content.Arrival(h.Queue.Name)
	rule := h.Mapper
	if rule == nil { // the rule has been removed
		rule = func(*wire.Message, wire.Arrival) (wire.Mapping, error) { return wire.Mapping{}, nil }
	}
	mapped, err := content.Map(rule, arrival)
	if err != nil {
		r.cast.Pipeline = nil // a message that never was a cast has nothing for OnDead to undo
		return r.commit(r.cast.Die(err))
	}
	if r.cast.At.Error == "" { // it was sent under its own id; a rule that gave a new one each time would never end
		content.ID = r.cast.Message.ID
	}
	pipeline, _ := h.Admission.Router.Route(content.Method) // admission reports an unknown method
	stage := ""
	if pipeline != nil {
		content.Method = pipeline.MethodFor(content.Method)
		stage = pipeline.Rules.Stages[0].Name()
	}
	content.SetArrival(h.Queue.Name, arrival)
	if content.ID != r.cast.Message.ID {
		return r.sendUnderItsOwnID(&content)
	}
	if r.cast.Data != nil { // an operator has edited it
		mapped.Data = r.cast.Data
	}
	err = r.claim.Amend(h.Shutdown.Writes, ledger.Arrival{Message: content.ForLedger(h.Queue.Name), Stage: stage, Data: mapped.Data})
	if errors.Is(err, ledger.ErrRefused) {
		return r.commit(r.cast.Die(err))
	}
	if err != nil {
		return r.afterLedgerError(err)
	}
	r.cast.Message = content
	r.cast.Pipeline = pipeline
	r.cast.At.Stage = stage
	r.cast.StartedUnder = r.claim.StartedUnder
	r.cast.Data = mapped.Data
	if r.claim.Cancel != "" {
		return r.cancel()
	}
	return verdict{}
}

// sendUnderItsOwnID ends a letter that we had to give an id, now that its real one is known. The
// message comes again as a cast of that id, so that it runs once even if its sender has repeated it.
func (r *run) sendUnderItsOwnID(content *wire.Message) verdict {
	letter := r.cast.Message
	letter.ID = content.ID
	letter.Parent = r.cast.Message.ID
	letter.Method = content.Method
	letter.Identity = content.Identity
	letter.Arrived = new(r.cast.Message.Arrival(r.handler.Queue.Name))
	// It is still marked as unmapped, so its first claim maps it in place.
	t := ledger.Transition{State: ledger.Done, Position: r.cast.At, Detail: "its message now maps to the cast " + content.ID}
	t.Error = ""
	t.Sends = []ledger.Send{letter.ForOutbox(r.handler.Queue.Name, 0)}
	return r.commit(t)
}
