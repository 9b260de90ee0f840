package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/lateack/lateack/ledger"
)

const (
	fewRows  = 20
	someRows = 100
	mostRows = 1000
)

// A table is the first casts that match a filter.
type table struct {
	Title string
	Casts []ledger.Cast
	// More is the address of a longer table, if this one is cut.
	More string
}

// fetch returns the newest matches. The filter must be one that an index serves.
func (d *dashboard) fetch(ctx context.Context, title string, f ledger.Filter, limit int) (table, error) {
	t := table{Title: title}
	f.Limit, f.Newest = limit+1, true
	for c, err := range d.Ledger.List(ctx, f) {
		if err != nil {
			return t, err
		}
		t.Casts = append(t.Casts, c)
	}
	if len(t.Casts) > limit {
		t.Casts, t.More = t.Casts[:limit], d.filterLink("casts", f, "more", 1)
	}
	return t, nil
}

type lookup struct {
	title  string
	filter ledger.Filter
}

// fetchEach returns a short table for each lookup that finds something.
func (d *dashboard) fetchEach(ctx context.Context, lookups []lookup) (tables []table, err error) {
	for _, l := range lookups {
		t, err := d.fetch(ctx, l.title, l.filter, fewRows)
		if err != nil {
			return nil, err
		} else if len(t.Casts) > 0 {
			tables = append(tables, t)
		}
	}
	return tables, nil
}

// indexed reports whether a filter can be answered without reading every ended cast.
func indexed(f ledger.Filter) bool {
	if f.IDs != nil || f.Key != "" || f.Group != "" || f.Parent != "" {
		return true
	} else if f.State.Ended() {
		return f.Queue != "" && len(conditions(f)) == 2 && f.Until.IsZero()
	}
	return f.State != ""
}

type listing struct {
	Table table
	// TooWide means that the filter was not run. Queues are offered to narrow it.
	TooWide bool
	Queues  []ledger.QueueStatus
	// Dead is set for a list of dead letters, and Stages if they are all of one pipeline.
	Dead   deadLetters
	Stages []string
}

func (d *dashboard) list(r *http.Request, f ledger.Filter) (p page, err error) {
	ctx, limit := r.Context(), someRows
	if r.FormValue("more") != "" {
		limit = mostRows
	}
	l := listing{TooWide: !indexed(f)}
	if l.TooWide {
		l.Queues, err = d.Ledger.Status(ctx)
	} else {
		l.Table, err = d.fetch(ctx, "", f, limit)
	}
	if err == nil && f.State == ledger.Dead {
		l.Dead, err = d.deadLetters(ctx, f)
	}
	if c := l.Dead.Causes; err == nil && len(c) > 0 &&
		!slices.ContainsFunc(c, func(o ledger.Cause) bool { return o.Queue != c[0].Queue || o.Method != c[0].Method }) {
		l.Stages, err = d.stages(ctx, c[0].Queue, c[0].Method)
	}
	return page{Template: "list", Title: "Casts", Data: l}, err
}

func (d *dashboard) search(r *http.Request, _ ledger.Filter) (page, error) {
	typed := r.FormValue("q")
	q := strings.TrimSpace(typed)
	if q == "" {
		return page{redirect: d.link("")}, nil
	}
	tables, err := d.fetchEach(r.Context(), []lookup{
		{"With this id", ledger.Filter{IDs: []string{q, typed}}},
		{"With this key", ledger.Filter{Key: q}},
		{"In this group", ledger.Filter{Group: q}},
		{"Dead letters with this text in their id or error", ledger.Filter{State: ledger.Dead, Text: q}},
	})
	if err != nil {
		return page{}, err
	}
	var found []string
	for _, t := range tables {
		for _, c := range t.Casts {
			found = append(found, d.link("cast", "queue", c.Queue, "id", c.ID))
		}
	}
	if found = slices.Compact(found); len(found) == 1 {
		return page{redirect: found[0]}, nil
	}
	return page{Template: "search", Title: "Search", Data: tables}, nil
}

type detail struct {
	ledger.Cast
	Stages []string
	Family []table
}

// Class is the colour of one of the pipeline's stages for this cast.
func (c detail) Class(stage string) ledger.State {
	if stage == c.Stage {
		return c.State
	} else if slices.ContainsFunc(c.History, func(e ledger.Entry) bool {
		return e.Stage == stage && (e.Event == "committed" || e.Event == string(ledger.Done))
	}) {
		return ledger.Done
	}
	return ""
}

func (d *dashboard) cast(r *http.Request, f ledger.Filter) (page, error) {
	if err := oneCast(f); err != nil {
		return page{}, err
	}
	ctx := r.Context()
	c, err := d.Ledger.Get(ctx, f.Queue, f.IDs[0])
	if errors.Is(err, ledger.ErrNotFound) {
		return page{}, refusal{http.StatusNotFound, fmt.Sprintf(
			"The ledger has no cast %q on the queue %q. It may still be on the broker, or have ended longer ago than the retention period.", f.IDs[0], f.Queue)}
	} else if err != nil {
		return page{}, err
	}
	// A parent is known by its id alone, and may be on any queue.
	var family []lookup
	if c.Parent != "" {
		family = append(family, lookup{"Parent", ledger.Filter{IDs: []string{c.Parent}}})
	}
	if len(c.After) > 0 {
		title := "Predecessors"
		if len(c.After) > fewRows {
			title = fmt.Sprintf("The first %d of its %s predecessors", fewRows, number(len(c.After)))
		}
		family = append(family, lookup{title, ledger.Filter{Queue: c.Queue, IDs: c.After[:min(len(c.After), fewRows)]}})
	}
	family = append(family, lookup{"Follow-ups", ledger.Filter{Parent: c.ID}})
	view := detail{Cast: c}
	if view.Family, err = d.fetchEach(ctx, family); err == nil {
		view.Stages, err = d.stages(ctx, c.Queue, c.Method)
	}
	return page{Template: "cast", Title: c.ID, Data: view}, err
}

func oneCast(f ledger.Filter) error {
	if f.Queue == "" || len(f.IDs) != 1 || f.IDs[0] == "" {
		return badRequest("This needs a queue and one id.")
	}
	return nil
}

// stages returns a method's stages, if a consumer has served it.
func (d *dashboard) stages(ctx context.Context, queue, method string) ([]string, error) {
	statuses, err := d.Ledger.Status(ctx)
	for _, s := range statuses {
		if s.Queue == queue {
			return s.Pipelines[method], nil
		}
	}
	return nil, err
}
