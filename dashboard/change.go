package dashboard

import (
	"net/http"

	"github.com/lateack/lateack/ledger"
)

func (d *dashboard) retry(w http.ResponseWriter, r *http.Request, f ledger.Filter) error {
	if f.State != ledger.Retrying {
		return badRequest("A retry's address must say state=retrying.")
	}
	n, err := d.Ledger.Retry(r.Context(), f)
	if err != nil {
		return err
	}
	return d.changed(w, r, f, "", "retry", n)
}

func (d *dashboard) cancel(w http.ResponseWriter, r *http.Request, f ledger.Filter) error {
	if err := oneCast(f); err != nil {
		return err
	}
	n, err := d.Ledger.Cancel(r.Context(), f.Queue, f.IDs[0])
	if err != nil {
		return err
	}
	return d.changed(w, r, f, "", "cancel", n)
}

func (d *dashboard) setPaused(paused bool) handler {
	return func(w http.ResponseWriter, r *http.Request, f ledger.Filter) error {
		if f.Queue == "" {
			return badRequest("This needs a queue.")
		} else if err := d.Ledger.SetPaused(r.Context(), f.Queue, paused); err != nil {
			return err
		}
		http.Redirect(w, r, d.link("", "queue", f.Queue), http.StatusSeeOther)
		return nil
	}
}

// changed sends the browser to the cast that was changed or, after a change to
// many, to another page, with a [notice].
func (d *dashboard) changed(w http.ResponseWriter, r *http.Request, f ledger.Filter, path, did string, n int) error {
	to := ledger.Filter{Queue: f.Queue}
	if oneCast(f) == nil {
		path, to.IDs = "cast", f.IDs
	}
	http.Redirect(w, r, d.filterLink(path, to, "did", did, "n", n), http.StatusSeeOther)
	return nil
}
