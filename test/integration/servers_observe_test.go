//go:build unix

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// serversGet returns a page's status and body, or why there is none.
func serversGet(address, path string) string {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + address + path)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(body))
}

func serversAwaitPage(t testing.TB, address, path, text string) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("%s to show %q", path, text), func() bool {
		page := serversGet(address, path)
		return strings.HasPrefix(page, "200 ") && strings.Contains(page, text)
	})
}

func TestServersProbesComeWithoutTheDashboard(t *testing.T) {
	r := newRig(t)
	address := fmt.Sprint("127.0.0.1:", testenv.Port(t))
	r.consumerCommand("run", "--config", serversYAML(t, r.queue), "--probes", address).Start()
	serversAwaitPage(t, address, "/readyz", "ok")
	serversAwaitPage(t, address, "/healthz", "ok")
	serversAwaitPage(t, address, "/metrics", "lateack_ledger_up 1")
	equal(t, "the dashboard", serversGet(address, "/")[:3], "404")
}

func TestServersRunnableWorkIsCountedWithNoConsumer(t *testing.T) {
	r := newRig(t)
	stop := r.consume(2, lateack.NewPipeline("m", stage("fail", func(_ context.Context, c *anyCast) error {
		if c.ID == "dead" {
			return lateack.Permanent(errors.New("never"))
		}
		return lateack.RetryAfter(errors.New("later"), time.Hour)
	})))
	r.cast(lateack.Message{ID: "dead"}, lateack.Message{ID: "later"}, lateack.Message{ID: "held", After: []string{"later"}})
	r.await("dead", ledger.Dead)
	r.await("later", ledger.Retrying)
	r.await("held", ledger.Held)
	stop()
	address := fmt.Sprint("127.0.0.1:", testenv.Port(t))
	r.consumerCommand("dashboard", "--probes", address, "--listen", "127.0.0.1:0").Start()
	awaitRunnable := func(n int) {
		t.Helper()
		serversAwaitPage(t, address, "/metrics", fmt.Sprintf("lateack_runnable{queue=%q} %d\n", r.queue, n))
	}

	awaitRunnable(0)
	r.cast(lateack.Message{}, lateack.Message{})
	awaitRunnable(2)
	// The broker hears of neither of these until a consumer runs.
	r.must(pgx.BeginFunc(t.Context(), r.DB, func(tx pgx.Tx) error { return r.pub.CastTx(t.Context(), tx, lateack.Message{}) }))
	awaitRunnable(3)
	_, err := r.ledger.Retry(t.Context(), ledger.Filter{Queue: r.queue})
	r.must(err)
	awaitRunnable(4)
	r.must(r.ledger.SetPaused(t.Context(), r.queue, true))
	awaitRunnable(0)
}

func TestServersTraceSettings(t *testing.T) {
	t.Parallel()
	for setting, wanted := range map[string]bool{"OTEL_TRACES_EXPORTER=otlp": true, "OTEL_TRACES_EXPORTER=none": false, "OTEL_SDK_DISABLED=TRUE": false} {
		t.Run(setting, func(t *testing.T) {
			r := yamlNew(t)
			var seen tally
			collector := yamlServe(t, func(_ http.ResponseWriter, req *http.Request) {
				body, _ := io.ReadAll(req.Body)
				seen.add("exports")
				if text := string(body); strings.Contains(text, "messaging.system") && !strings.Contains(text, "unknown_service") {
					seen.add("conventional")
				}
			})
			name, value, _ := strings.Cut(setting, "=")
			consumer := r.consumer("\n- {method: m, stages: [{name: s, exec: [cat]}]}").
				Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector).Setenv("OTEL_BSP_SCHEDULE_DELAY", "1").Setenv(name, value).Start()
			r.cast("a", "m", "{}")
			r.end("a")
			if wanted {
				testenv.Eventually(t, "a named service's messaging span", func() bool { return seen.get("conventional") > 0 })
			}
			consumer.Signal(syscall.SIGTERM)
			equal(t, "the exit status", consumer.Wait(), 0)
			equal(t, "spans were exported", seen.get("exports") > 0, wanted)
		})
	}
}
