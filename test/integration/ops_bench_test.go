package integration_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/lateack/lateack/dashboard"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// BenchmarkLargeLedger times the operator's commands, as whole processes, and
// the dashboard's pages on 2 million ended casts and 100,000 dead letters.
// LATEACK_TEST_CASTS sets another number of ended casts.
func BenchmarkLargeLedger(b *testing.B) {
	ended := opsSize(b, "LATEACK_TEST_CASTS", 2_000_000)
	env, bin := testenv.New(b), testenv.Build(b, "./cmd/consumer")
	r := rigOn(b, env)
	cause := opsLargeLedger(r, ended)
	fill := strings.NewReplacer("QUEUE", r.queue, "CAUSE", cause.ID, "LETTER", cause.SampleID)

	for _, line := range []string{
		"status", "dead causes", "dead list --limit 100", "dead list --cause CAUSE --limit 100", "dead list --text refused --limit 100",
		"dead replay --cause CAUSE --dry-run", "list --state done --limit 100", "list --state cancelled --limit 100",
		"list --key key-7", "list --group group-1", "list --limit 100", "show LETTER",
	} {
		b.Run(line, func(b *testing.B) {
			for b.Loop() {
				opsCommand(b, env, bin, fill.Replace(line+" --queue QUEUE"))
			}
		})
	}
	// In constant memory, the heap is the same for a tenth of the letters as for all.
	for _, letters := range []int{ended / 200, ended / 20} {
		b.Run(fmt.Sprint("dead export ", letters), func(b *testing.B) {
			peak := 0
			for b.Loop() {
				lines, heap := opsCommand(b, env, bin, fmt.Sprint("dead export --queue ", r.queue, " --limit ", letters))
				if peak = max(peak, heap); lines != letters {
					b.Fatalf("%d letters were exported", lines)
				}
			}
			b.ReportMetric(float64(peak), "peak-heap-MB")
		})
	}

	pages, err := dashboard.New(dashboard.Config{Ledger: r.ledger})
	if err != nil {
		b.Fatal(err)
	}
	for _, page := range []string{
		"", "dead", "casts?queue=QUEUE&state=dead", "casts?queue=QUEUE&state=dead&cause=CAUSE", "casts?queue=QUEUE&state=done",
		"casts?queue=QUEUE&state=cancelled", "casts?group=group-1", "search?q=key-7", "search?q=refused",
		"cast?queue=QUEUE&id=LETTER", "discard?queue=QUEUE&cause=CAUSE",
	} {
		b.Run("page "+page, func(b *testing.B) {
			for b.Loop() {
				request, answer := httptest.NewRequest(http.MethodGet, "http://localhost/"+fill.Replace(page), nil), httptest.NewRecorder()
				request.RemoteAddr = "127.0.0.1:1"
				if pages.ServeHTTP(answer, request); answer.Code != http.StatusOK {
					b.Fatalf("status %d: %s", answer.Code, answer.Body)
				}
			}
		})
	}
}

// opsLargeLedger seeds a ledger, and returns one of its causes.
func opsLargeLedger(r *rig, ended int) ledger.Cause {
	_, err := r.ledger.Migrate(r.t.Context())
	r.must(err)
	r.seedEndedOrders(ended)
	r.seedDeadOrders(ended)
	r.seedOrderQueue()
	r.seedDayOfActivity()
	r.exec(`vacuum analyze`)
	causes, err := r.ledger.Causes(r.t.Context(), ledger.Filter{})
	r.must(err)
	if len(causes) != 3 {
		r.t.Fatalf("the causes are %+v", causes)
	}
	return causes[0]
}

// The heap's size at the end of a collection, before the sweep, in the runtime's trace.
var opsHeap = regexp.MustCompile(`\d+->(\d+)->\d+ MB`)

// opsCommand runs a command that must print something, and returns how many lines that was, and its peak heap in MB.
func opsCommand(b *testing.B, env *testenv.Env, bin, line string) (lines, heap int) {
	var out opsLineCount
	p := testenv.Command(b, bin, strings.Fields(line)...).
		Setenv("AMQP_URL", env.AMQPURL).Setenv("DATABASE_URL", env.DatabaseURL).Setenv("GODEBUG", "gctrace=1")
	p.Cmd.Stdout = &out
	result := p.Run()
	if result.Code != 0 || out == 0 {
		b.Fatalf("exit status %d after %d lines", result.Code, out)
	}
	for _, found := range opsHeap.FindAllStringSubmatch(result.Stderr, -1) {
		n, _ := strconv.Atoi(found[1]) // of digits
		heap = max(heap, n)
	}
	return int(out), heap
}

type opsLineCount int

func (n *opsLineCount) Write(p []byte) (int, error) {
	*n += opsLineCount(bytes.Count(p, []byte("\n")))
	return len(p), nil
}
