package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/dashboard"
	"github.com/lateack/lateack/ledger"
	"github.com/lateack/lateack/telemetry"
)

const tokenVariable = "LATEACK_DASHBOARD_TOKEN"

// A site is the dashboard, the metrics and the probes, on one address.
type site struct {
	address  string
	readOnly bool
	registry *prometheus.Registry
}

func siteFlags(c *cobra.Command, address string) *site {
	w := &site{registry: prometheus.NewRegistry()}
	c.Flags().StringVar(&w.address, "listen", address,
		"serve the dashboard, /metrics, /healthz and /readyz at this `address`; beyond loopback it needs "+tokenVariable)
	c.Flags().BoolVar(&w.readOnly, "read-only", false, "let the dashboard change nothing")
	return w
}

// open starts serving, and returns the address and what stops it.
func (w *site) open(s servers, l *ledger.Ledger, ready func(context.Context) error) (_ net.Addr, stop func(), err error) {
	token := os.Getenv(tokenVariable)
	address, err := net.ResolveTCPAddr("tcp", w.address)
	if err != nil {
		return nil, nil, usagef("--listen: %w", err)
	} else if token == "" && !address.IP.IsLoopback() {
		return nil, nil, usagef("--listen %s is not a loopback address: set %s, or use 127.0.0.1:%d", w.address, tokenVariable, address.Port)
	}
	cfg, closeBroker := dashboard.Config{Ledger: l, Token: token, ReadOnly: w.readOnly}, func() {}
	if s.BrokerURL != "" {
		client, err := broker.New(broker.Config{URL: s.BrokerURL, TLS: s.BrokerTLS, Dial: s.Dial})
		if err != nil {
			return nil, nil, usagef("AMQP_URL: %w", err)
		}
		cfg.Backlog, closeBroker = client.Backlog, client.Close
	}
	pages, err := dashboard.New(cfg)
	if err != nil {
		return nil, nil, usageError{err}
	}
	w.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), telemetry.Fleet(l, cfg.Backlog))

	mux := http.NewServeMux()
	mux.Handle("/", pages)
	mux.Handle("GET /metrics", promhttp.HandlerFor(w.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, nil, err
	}
	server, done := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}, make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			note("serving %s: %v", w.address, err)
		}
	}()
	return listener.Addr(), func() { _ = server.Close(); <-done; closeBroker() }, nil
}

func dashboardCommand(s servers) *cobra.Command {
	c := &cobra.Command{
		Use:     "dashboard",
		Short:   "Serve the dashboard and the ledger's metrics, without consuming",
		Example: "  consumer dashboard\n  consumer dashboard --listen 127.0.0.1:9000 --read-only",
		Args:    noArgs,
	}
	w := siteFlags(c, "127.0.0.1:8080")
	c.RunE = s.withLedger(func(ctx context.Context, l *ledger.Ledger, _ []string) error {
		address, stop, err := w.open(s, l, func(ctx context.Context) error {
			if reach(ctx, l) != nil {
				return errors.New("not in touch with Postgres")
			}
			return nil
		})
		if err != nil {
			return err
		}
		defer stop()
		note("The dashboard is at http://%s/", address)
		<-ctx.Done()
		return nil
	})
	return c
}
