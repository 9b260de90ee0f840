package integration_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// memoryConfig has a top-level setting, the queue's name, its slots and a stage's seconds to fill in.
const memoryConfig = `%s
queues:
  - name: %s
    slots: %d
    pipelines: [{method: m, stages: [{name: hold, exec: [sleep, "%d"], output: ".data | length"}]}]
`

// BenchmarkBodyMemory measures the peak memory of a consumer process whose slots
// all get the largest body. Give it -benchtime 1x, and 10 GB of memory.
func BenchmarkBodyMemory(b *testing.B) {
	const slots = 64
	const object = `{"id":12345,"name":"widget","price":19.99}`
	bodies := []struct{ name, text string }{
		{"string", `"` + strings.Repeat("x", lateack.MaxDataSize-2) + `"`},
		{"objects", "[" + strings.Repeat(object+",", lateack.MaxDataSize/(len(object)+1)-1) + object + "]"},
	}
	budgets := []struct {
		name, setting string
		bytesInWork   int
		// stageSeconds is long enough for all the bodies that fit to be in their stages together.
		stageSeconds int
	}{
		{"no budget", "", slots * lateack.MaxDataSize, 30},
		{"32MiB", "body_budget: 32MiB", 32 << 20, 3},
	}
	broker := testenv.Broker(b) // so many bytes could raise an alarm on the shared one
	for _, body := range bodies {
		for _, budget := range budgets {
			b.Run(body.name+"/"+budget.name, func(b *testing.B) {
				r := rigOn(b, testenv.NewOn(b, broker.URL, ""))
				_, err := r.ledger.Migrate(b.Context())
				r.must(err)
				for range slots {
					r.cast(lateack.Message{Data: json.RawMessage(body.text)})
				}
				config := filepath.Join(b.TempDir(), "lateack.yaml")
				r.must(os.WriteFile(config, fmt.Appendf(nil, memoryConfig, budget.setting, r.queue, slots, budget.stageSeconds), 0o600))
				consumer := r.Start(testenv.Build(b, "./cmd/consumer"), "run", "--config", config)
				r.awaitCount(slots, ledger.Done)

				peak := float64(r.peakMemory(consumer))
				b.ReportMetric(peak/(1<<20), "peak-MiB")
				b.ReportMetric(peak/float64(budget.bytesInWork), "times-the-bodies")
			})
		}
	}
}

// peakMemory returns the most bytes that a running process has had resident.
func (r *rig) peakMemory(p *testenv.Process) int {
	r.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Cmd.Process.Pid))
	r.must(err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int
	_, err = fmt.Sscan(peak, &kibibytes)
	r.must(err)
	return kibibytes << 10
}
