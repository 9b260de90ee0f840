package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/lateack/lateack/ledger"
)

// familyLimit bounds the ancestors that are shown, and likewise the descendants.
const familyLimit = 50

// A family is a cast's ancestors, itself and its descendants, each parent before
// its children. A cast with no relatives has none.
type family struct {
	Members   []relative `json:"family,omitempty"`
	Truncated bool       `json:"family_truncated,omitempty"`
}

type relative struct {
	Queue  string       `json:"queue"`
	ID     string       `json:"id"`
	Method string       `json:"method"`
	State  ledger.State `json:"state"`
	Stage  string       `json:"stage"`
	// Generation is 0 for the cast itself, -1 for its parent and 1 for a child.
	Generation int `json:"generation"`
}

func familyOf(ctx context.Context, l *ledger.Ledger, self ledger.Cast) (family, error) {
	var f family
	add := func(c ledger.Cast, generation int) {
		f.Members = append(f.Members, relative{c.Queue, c.ID, c.Method, c.State, c.Stage, generation})
	}
	// A cast names its parent by id alone, and a follow-up in another queue may have that id too.
	isNew := func(c ledger.Cast) bool {
		return !slices.ContainsFunc(f.Members, func(r relative) bool { return r.ID == c.ID && r.Queue == c.Queue })
	}
	add(self, 0)

	for child := self; child.Parent != ""; {
		if f.Truncated = len(f.Members) > familyLimit; f.Truncated {
			break
		}
		candidates, err := collect(ctx, l, ledger.Filter{IDs: []string{child.Parent}})
		if err != nil {
			return f, err
		}
		candidates = slices.DeleteFunc(candidates, func(c ledger.Cast) bool { return !isNew(c) })
		if len(candidates) == 0 {
			break
		}
		child = candidates[max(0, slices.IndexFunc(candidates, func(c ledger.Cast) bool { return c.Queue == child.Queue }))]
		add(child, -len(f.Members))
	}
	slices.Reverse(f.Members)

	most := len(f.Members) + familyLimit
	var descend func(parent string, generation int) error
	descend = func(parent string, generation int) error {
		children, err := collect(ctx, l, ledger.Filter{Parent: parent, Limit: familyLimit + 1})
		for _, c := range children {
			switch {
			case err != nil || !isNew(c):
			case len(f.Members) == most:
				f.Truncated = true
			default:
				if add(c, generation); c.ID != parent {
					err = descend(c.ID, generation+1)
				}
			}
		}
		return err
	}
	if err := descend(self.ID, 1); err != nil || len(f.Members) == 1 {
		return family{}, err
	}
	return f, nil
}

func collect(ctx context.Context, l *ledger.Ledger, f ledger.Filter) (casts []ledger.Cast, _ error) {
	for c, err := range l.List(ctx, f) {
		if err != nil {
			return nil, err
		}
		casts = append(casts, c)
	}
	return casts, nil
}

func (f family) print(p *printer) {
	if len(f.Members) == 0 {
		return
	}
	p.row()
	p.row("family")
	for _, r := range f.Members {
		name := strings.Repeat("  ", r.Generation-f.Members[0].Generation) + r.ID
		if r.Generation == 0 {
			name += " (this cast)"
		}
		p.row("", name, r.Queue, dash(r.Method), r.State, r.Stage)
	}
	if f.Truncated {
		p.row(fmt.Sprintf("  and more than these %d; list --parent ID lists all of a cast's follow-ups", len(f.Members)))
	}
}
