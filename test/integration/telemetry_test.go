package integration_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
	"github.com/lateack/lateack/telemetry"
)

func TestATraceFollowsRetriesAndFollowUps(t *testing.T) {
	r := newRig(t)
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	parent := lateack.NewPipeline("parent", stage("emit", func(_ context.Context, c *anyCast) error {
		if c.Emit(lateack.Message{Method: "child"}); c.Attempt == 1 {
			return errors.New("once")
		}
		return nil
	}))
	parent.Retry.Initial = time.Millisecond
	cfg := r.config(2, parent, lateack.NewPipeline("child", stage("only", succeed)))
	telemetry.Traces(&cfg.Trace, provider)
	r.run(cfg)

	ctx, request := provider.Tracer("test").Start(t.Context(), "request")
	m := lateack.Message{Method: "parent"}
	telemetry.Inject(ctx, &m)
	r.cast(m)
	r.awaitCount(2, ledger.Done)
	got := spans.Ended()
	if len(got) != 3 {
		t.Fatalf("got %d spans, want 3", len(got))
	}
	equal(t, "the failed try", got[0].Name()+": "+got[0].Status().Description, "parent emit: once")
	equal(t, "the retry's parent", got[1].Parent().SpanID(), request.SpanContext().SpanID())
	equal(t, "the follow-up's parent", got[2].Parent().SpanID(), got[1].SpanContext().SpanID())
}

func TestAFailingDependencyDoesNotFloodTheLog(t *testing.T) {
	r := newRig(t)
	core, logs := observer.New(zap.InfoLevel)
	cfg := r.config(64, lateack.NewPipeline("m", stage("call", func(context.Context, *anyCast) error {
		return lateack.Permanent(errors.New("down"))
	})))
	cfg.Logger = zap.New(core)
	r.run(cfg)
	r.cast(make([]lateack.Message, 1500)...)
	r.awaitCount(1500, ledger.Dead)
	lines := logs.FilterMessage("dead letter").FilterField(zap.String("queue", r.queue)).FilterField(zap.String("stage", "call")).FilterFieldKey("id")
	if n := lines.Len(); n == 0 || n > 1000 {
		t.Errorf("%d lines for 1,500 dead letters", n)
	}
}

func TestRunServesMetricsProbesAndTraces(t *testing.T) {
	r := newRig(t)
	var seen tally
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		seen.add(fmt.Sprint(req.URL.Path, " ", req.Header.Get("traceparent") != ""))
	}))
	defer service.Close()
	config := filepath.Join(t.TempDir(), "lateack.yaml")
	r.must(os.WriteFile(config, fmt.Appendf(nil, `
limits: {service: {concurrency: 1}}
queues:
  - name: %s
    unknown_wait: 1ms
    pipelines: [{method: m, stages: [{name: call, limit: service, http: {url: "%s/work"}}]}]`, r.queue, service.URL), 0o600))
	proxy, bin := testenv.Proxy(t, r.AMQPURL), testenv.Build(t, "./cmd/consumer")
	r.AMQPURL = proxy.URL()
	address := fmt.Sprint("127.0.0.1:", testenv.Port(t))
	consumer := r.Command(bin, "run", "--config", config, "--listen", address).Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", service.URL).Start()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	get := func(path string) string {
		resp, err := client.Get("http://" + address + path)
		if err != nil {
			return err.Error()
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return fmt.Sprint(resp.StatusCode, " ", string(body))
	}
	testenv.Eventually(t, "readiness", func() bool { return get("/readyz") == "200 ok\n" })
	r.cast(lateack.Message{ID: "a", Method: "m"}, lateack.Message{ID: "b", Method: "from-a-stranger"})
	var metrics string
	testenv.Eventually(t, "both endings in the metrics", func() bool {
		metrics = strings.ReplaceAll(get("/metrics"), r.queue, "Q")
		return strings.Contains(metrics, `lateack_transitions_total{method="m",queue="Q",state="done"} 1`) &&
			strings.Contains(metrics, `lateack_casts{queue="Q",state="dead"} 1`)
	})
	equal(t, "a message's text is in a label", strings.Contains(metrics, "stranger"), false)
	rules, err := os.ReadFile("../../docs/alerts.yml")
	r.must(err)
	for _, name := range regexp.MustCompile(`lateack_\w+`).FindAllString(string(rules), -1) {
		equal(t, "the alerts' metric "+name+" exists", strings.Contains(metrics, "\n"+name), true)
	}
	equal(t, "the dashboard", get("/")[:3], "200")

	proxy.Refuse()
	proxy.Cut()
	testenv.Eventually(t, "unreadiness", func() bool { return strings.HasPrefix(get("/readyz"), "503 not subscribed") })
	equal(t, "liveness", get("/healthz"), "200 ok\n")
	equal(t, "calls that carried a traceparent", seen.get("/work true"), 1)
	testenv.Eventually(t, "the spans", func() bool { return seen.get("/v1/traces false") > 0 })
	consumer.Signal(syscall.SIGTERM)
	equal(t, "the exit status", consumer.Wait(), 0)

	refused := r.Run(bin, "dashboard", "--listen", ":0")
	equal(t, "a public address with no token", fmt.Sprint(refused.Code, strings.Contains(refused.Stderr, "LATEACK_DASHBOARD_TOKEN")), "2 true")
}
