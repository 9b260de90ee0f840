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

// opsSeed fills the queue $1 with $2 ended casts and a twentieth as many dead
// letters, of three causes. The letters are every second one of the latest casts,
// as after an outage. A hundred casts share a group, and ten a key and a parent.
const opsSeed = `
	insert into lateack.casts (queue, id, method, key, grp, parent, digest, state, stage, attempt, visit,
		created_at, updated_at, ended_at, error, cause, body, envelope, result, history)
	select $1, md5(i::text), 'order', 'key-' || i / 10, 'group-' || i / 100, md5((i / 10 * 10 - 1)::text), decode(md5(i::text), 'hex'),
		case when dead then 'dead' when i % 100 = 1 then 'failed' when i % 1000 = 3 then 'cancelled' else 'done' end,
		stage, dead::int, 2, at, at, case when not dead then at end, error, cause,
		case when dead then convert_to(json_build_object('order', i, 'note', repeat(md5(i::text), 8))::text, 'UTF8') end,
		case when dead then '{"content_type":"application/json"}' end, case when not dead then '\x6e756c6c'::bytea end,
		array[ms || E'\tstarted\t0\treserve\t', ms || E'\tcommitted\t0\treserve\t', ms || E'\tcommitted\t0\tcharge\t',
			ms || E'\t' || case when dead then 'dead' else 'done' end || E'\t0\t' || stage || E'\t' || coalesce(error, '')]
	from (select $2::int + $2::int / 20) s (total), generate_series(1, total) i,
	lateral (select i > total - $2::int / 10 and i % 2 = 0, now() - interval '6 days' * (total - i) / total) a (dead, at),
	lateral (select case when not dead then 'notify' else (array['reserve', 'charge', 'notify'])[1 + i % 3] end,
		(date_part('epoch', at) * 1000)::bigint) b (stage, ms),
	lateral (select case when dead then stage || ': dial tcp 10.0.0.7:' || i || ': connection refused' end,
		case when dead then stage || ': dial tcp #: connection refused' end) e (error, cause)`

// BenchmarkLargeLedger times the operator's commands, as whole processes, and
// the dashboard's pages on 2 million ended casts and 100,000 dead letters.
// LATEACK_TEST_CASTS sets another number of ended casts.
func BenchmarkLargeLedger(b *testing.B) {
	ended := opsSize(b, "LATEACK_TEST_CASTS", 2_000_000)
	env, bin := testenv.New(b), testenv.Build(b, "./cmd/consumer")
	queue := env.Queue("large")
	l, cause := opsLargeLedger(b, env, queue, ended)
	fill := strings.NewReplacer("QUEUE", queue, "CAUSE", cause.ID, "LETTER", cause.SampleID)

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
				lines, heap := opsCommand(b, env, bin, fmt.Sprint("dead export --queue ", queue, " --limit ", letters))
				if peak = max(peak, heap); lines != letters {
					b.Fatalf("%d letters were exported", lines)
				}
			}
			b.ReportMetric(float64(peak), "peak-heap-MB")
		})
	}

	pages, err := dashboard.New(dashboard.Config{Ledger: l})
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

// opsLargeLedger seeds a ledger, and returns it with one of its causes.
func opsLargeLedger(b *testing.B, env *testenv.Env, queue string, ended int) (*ledger.Ledger, ledger.Cause) {
	must := func(_ any, err error) {
		if b.Helper(); err != nil {
			b.Fatal(err)
		}
	}
	ctx := b.Context()
	l, err := ledger.Open(env.DatabaseURL)
	must(l, err)
	b.Cleanup(l.Close)
	must(l.Migrate(ctx))
	must(env.DB.Exec(ctx, opsSeed, queue, ended))
	must(env.DB.Exec(ctx, `insert into lateack.queues values ($1, $1, false, '{"order": ["reserve", "charge", "notify"]}')`, queue))
	must(env.DB.Exec(ctx, `insert into lateack.activity select date_trunc('minute', now()) - interval '1 minute' * i, $1, state, 100
		from generate_series(0, 1440) i, unnest(array['done', 'retrying', 'dead']) state`, queue))
	must(env.DB.Exec(ctx, `vacuum analyze`))
	causes, err := l.Causes(ctx, ledger.Filter{})
	if must(causes, err); len(causes) != 3 {
		b.Fatalf("the causes are %+v", causes)
	}
	return l, causes[0]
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
