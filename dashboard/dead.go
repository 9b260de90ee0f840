package dashboard

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/lateack/lateack/ledger"
)

// deadLetters sums up the letters that match a filter.
type deadLetters struct {
	// Causes holds the most numerous of the Kinds that there are.
	Causes       []ledger.Cause
	Kinds, Total int
	// Exactly selects these letters, and none that dies later.
	Exactly ledger.Filter
}

func (d *dashboard) deadLetters(ctx context.Context, f ledger.Filter) (deadLetters, error) {
	causes, err := d.Ledger.Causes(ctx, f)
	l := deadLetters{Causes: causes[:min(len(causes), someRows)], Kinds: len(causes), Exactly: f}
	l.Exactly.Until = time.Time{}
	for _, c := range causes {
		l.Total += c.Count
		if after := c.Last.Add(time.Microsecond); after.After(l.Exactly.Until) {
			l.Exactly.Until = after
		}
	}
	return l, err
}

func (d *dashboard) causes(r *http.Request, f ledger.Filter) (page, error) {
	l, err := d.deadLetters(r.Context(), f)
	return page{Template: "causes", Title: "Dead letters", Data: l}, err
}

func (d *dashboard) confirmDiscard(r *http.Request, f ledger.Filter) (page, error) {
	l, err := d.deadLetters(r.Context(), f)
	return page{Template: "discard", Title: "Discard", Data: l}, err
}

func (d *dashboard) discard(w http.ResponseWriter, r *http.Request, f ledger.Filter) error {
	if f.Until.IsZero() {
		return badRequest("A discard must be confirmed on the page that counts its letters.")
	}
	n, err := d.Ledger.Discard(r.Context(), f)
	if err != nil {
		return fmt.Errorf("after discarding %s: %w", plural(n, "letter"), err)
	}
	return d.changed(w, r, f, "dead", "discard", n)
}

// progress is how far a bulk replay has got, and in the end why it stopped.
type progress struct {
	Filter      ledger.Filter
	Sent, Total int
	Skipped     int
	Stopped     error
}

// replay runs in the request. For many letters it writes the page as it goes.
func (d *dashboard) replay(w http.ResponseWriter, r *http.Request, f ledger.Filter) error {
	if f.State != ledger.Dead {
		return badRequest("A replay's address must say state=dead.")
	}
	o := ledger.ReplayOptions{From: r.PostFormValue("from"), Force: r.PostFormValue("force") != ""}
	if rate := r.PostFormValue("rate"); rate != "" {
		var err error
		if o.Rate, err = strconv.ParseFloat(rate, 64); err != nil || math.IsNaN(o.Rate) || o.Rate < 0.01 {
			return badRequest(fmt.Sprintf("The rate, %q, must be a number of letters a second, at least 0.01.", rate))
		}
	}
	if oneCast(f) == nil {
		did, err := d.Ledger.Replay(r.Context(), f, o)
		if err != nil {
			return err
		} else if did.Skipped > 0 {
			return refusal{http.StatusConflict, "This letter was cancelled or is past its deadline, so a replay would only delete its data."}
		}
		return d.changed(w, r, f, "dead", "replay", did.Sent)
	}

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	control := http.NewResponseController(w)
	// A writer that has no deadlines, or cannot flush, still gets the whole page in the end.
	_, _ = control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{})
	write := func(template string, data any) {
		if d.templates.ExecuteTemplate(w, template, data) != nil {
			cancel()
		}
		_ = control.Flush()
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("X-Accel-Buffering", "no")
	write("replay", page{Template: "replay", Title: "Replay", Filter: f})

	p := progress{Filter: f}
	o.Progress = func(sent, total int) {
		if sent <= 1000 || 1000*sent/total != 1000*p.Sent/total { // at most 2,000 updates
			write("progress", progress{Sent: sent, Total: total})
		}
		p.Sent, p.Total = sent, total
	}
	did, err := d.Ledger.Replay(ctx, f, o)
	if p.Sent, p.Skipped, p.Stopped = did.Sent, did.Skipped, err; errors.Is(p.Stopped, context.Canceled) {
		p.Stopped = errors.New("the dashboard is shutting down") // or nobody is left to read this
	}
	write("replayed", p)
	return nil
}
