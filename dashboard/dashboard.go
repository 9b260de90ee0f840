// Package dashboard serves a ledger to operators as web pages: what each queue is
// doing, any cast's history, and dead letters by cause, to replay or discard.
//
// Everything that it needs is embedded, and it runs no script in the browser.
package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/lateack/lateack/ledger"
)

// Config configures a dashboard. Only Ledger is required.
type Config struct {
	Ledger *ledger.Ledger
	// Ready returns how many messages wait for a queue on the broker, which the
	// ledger cannot know. Its context ends after two seconds.
	Ready func(ctx context.Context, queue string) (int, error)
	// Token must come with every request, as a bearer token or as the password of
	// basic authentication. Without one, only requests that come straight from this
	// machine and name it as localhost or by a loopback address are served.
	Token string
	// ExternalAuth says that the application authenticates each request before it
	// gets here, so that any address is served with no Token.
	ExternalAuth bool
	// ReadOnly refuses every change.
	ReadOnly bool
	// Prefix is the path that the handler is mounted at, such as "/casts". Requests
	// must reach it with the prefix still on.
	Prefix string
}

type dashboard struct{ Config }

var prefixSyntax = regexp.MustCompile(`^(/[\w~-][\w.~-]*)*$`)

// New returns the dashboard. It does not connect, and starts no goroutine: a bulk
// replay runs in its request, and stops, losing nothing, when that request's context ends.
func New(cfg Config) (http.Handler, error) {
	cfg.Prefix = strings.TrimSuffix(cfg.Prefix, "/")
	switch {
	case cfg.Ledger == nil:
		return nil, errors.New("dashboard: Config.Ledger is required")
	case !prefixSyntax.MatchString(cfg.Prefix):
		return nil, fmt.Errorf("dashboard: Config.Prefix is %q; it must be a plain path such as /casts", cfg.Prefix)
	case strings.TrimSpace(cfg.Token) != cfg.Token:
		return nil, errors.New("dashboard: the token starts or ends with white space")
	}
	d := &dashboard{cfg}
	mux := http.NewServeMux()
	return d.guard(mux), nil
}
