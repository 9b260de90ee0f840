package dashboard

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/lateack/lateack/ledger"
)

//go:embed web
var web embed.FS

const (
	pageTimeout = 15 * time.Second
	maxForm     = 4 << 10
)

// A page is a template and what it shows, or else an address to go to.
type page struct {
	Template, Title string
	Data            any
	redirect        string

	Filter ledger.Filter
	Query  url.Values
	Notice string
}

// A refusal is an error that is the request's fault.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return r.text }

func badRequest(text string) error { return refusal{http.StatusBadRequest, text} }

// A handler gets the filter in the request's address. It returns an error only if it has written nothing.
type handler func(http.ResponseWriter, *http.Request, ledger.Filter) error

func (d *dashboard) handle(h handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		f, err := readFilter(r)
		if err == nil {
			err = h(w, r, f)
		}
		if err == nil {
			return
		}
		problem := refusal{http.StatusServiceUnavailable, "The ledger could not do it: " + err.Error()}
		errors.As(err, &problem)
		d.render(w, problem.status, page{Template: "problem", Title: http.StatusText(problem.status), Data: problem.text})
	})
}

func (d *dashboard) showing(show func(*http.Request, ledger.Filter) (page, error)) handler {
	return func(w http.ResponseWriter, r *http.Request, f ledger.Filter) error {
		ctx, cancel := context.WithTimeout(r.Context(), pageTimeout)
		defer cancel()
		p, err := show(r.WithContext(ctx), f)
		if err != nil {
			return err
		} else if p.redirect != "" {
			http.Redirect(w, r, p.redirect, http.StatusSeeOther)
			return nil
		}
		p.Filter, p.Query = f, r.URL.Query()
		p.Notice = notice(p.Query)
		d.render(w, http.StatusOK, p)
		return nil
	}
}

func (d *dashboard) render(w http.ResponseWriter, status int, p page) {
	var html bytes.Buffer
	if err := d.templates.ExecuteTemplate(&html, p.Template, p); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // the browser has gone
}

// notice words the outcome of a change. The address only picks the sentence, so
// that a link cannot put words in the dashboard's mouth.
func notice(q url.Values) string {
	n, _ := strconv.Atoi(q.Get("n"))
	switch q.Get("did") {
	case "replay":
		return "Replayed " + plural(n, "letter") + "."
	case "discard":
		return "Discarded " + plural(n, "letter") + "."
	case "retry":
		return "Ended the backoff of " + plural(n, "cast") + "."
	case "cancel":
		return "Cancelled " + plural(n, "cast") + ". A running cast ends when its handler returns."
	}
	return ""
}
