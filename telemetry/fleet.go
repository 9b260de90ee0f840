package telemetry

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lateack/lateack/ledger"
)

// Fleet returns a collector that reads the whole ledger's state at each scrape,
// so every process that has one reports the same. If backlog is not nil, it is
// asked how many messages wait in each queue on the broker.
func Fleet(l *ledger.Ledger, backlog func(ctx context.Context, queue string) (int, error)) prometheus.Collector {
	return fleet{l, backlog}
}

type fleet struct {
	ledger  *ledger.Ledger
	backlog func(context.Context, string) (int, error)
}

var (
	upDesc           = prometheus.NewDesc("lateack_ledger_up", "Whether the ledger answered this scrape.", nil, nil)
	castsDesc        = prometheus.NewDesc("lateack_casts", "Casts in the ledger that have not ended.", []string{"queue", "state"}, nil)
	oldestDesc       = prometheus.NewDesc("lateack_oldest_cast_seconds", "The longest that a cast has been in its state.", []string{"queue", "state"}, nil)
	slotsDesc        = prometheus.NewDesc("lateack_slots", "Slots of all live consumers.", []string{"queue"}, nil)
	pausedDesc       = prometheus.NewDesc("lateack_paused", "Whether an operator has paused the queue.", []string{"queue"}, nil)
	suspectsDesc     = prometheus.NewDesc("lateack_suspects", "Casts under suspicion of crashing a consumer.", []string{"queue"}, nil)
	stalledDesc      = prometheus.NewDesc("lateack_stalled_consumers", "Consumers in which no cast of the queue is advancing.", []string{"queue"}, nil)
	unsentDesc       = prometheus.NewDesc("lateack_outbox_unsent", "Messages that are stuck in the outbox.", []string{"queue"}, nil)
	runnableDesc     = prometheus.NewDesc("lateack_runnable", "Work that consumers are running or could start now.", []string{"queue"}, nil)
	limitWaitingDesc = prometheus.NewDesc("lateack_limit_waiting", "Casts that wait for the limit.", []string{"limit"}, nil)
	limitRunningDesc = prometheus.NewDesc("lateack_limit_running", "Tries that are running under the limit.", []string{"limit"}, nil)
	limitPausedDesc  = prometheus.NewDesc("lateack_limit_paused", "Whether an operator has paused the limit.", []string{"limit"}, nil)
	breakersDesc     = prometheus.NewDesc("lateack_open_breakers", "The limit's breakers that are open.", []string{"limit"}, nil)
	readyDesc        = prometheus.NewDesc("lateack_broker_ready", "Messages that wait on the broker.", []string{"queue"}, nil)
)

func (fleet) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		upDesc, castsDesc, oldestDesc, slotsDesc, pausedDesc, suspectsDesc, stalledDesc, unsentDesc, readyDesc, runnableDesc,
		limitWaitingDesc, limitRunningDesc, limitPausedDesc, breakersDesc,
	} {
		out <- desc
	}
}

func (f fleet) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	oneIf := map[bool]float64{true: 1}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	queues, err := f.ledger.Status(ctx)
	limits, limitsErr := f.ledger.Limits(ctx)
	gauge(upDesc, oneIf[err == nil && limitsErr == nil])
	for _, l := range limits { // the values of a divided limit come from messages, so they are no labels
		gauge(limitWaitingDesc, float64(l.Waiting), l.Name)
		gauge(limitRunningDesc, float64(l.Running), l.Name)
		gauge(limitPausedDesc, oneIf[l.Paused], l.Name)
		gauge(breakersDesc, float64(l.OpenBreakers), l.Name)
	}
	for _, q := range queues {
		if len(q.Pipelines) == 0 { // no consumer has served it, so the name could be anything
			continue
		}
		casts, oldest, slots := map[ledger.State]int{}, map[ledger.State]time.Duration{}, 0
		for _, n := range q.Counts {
			casts[n.State], oldest[n.State] = casts[n.State]+n.Casts, max(oldest[n.State], time.Since(n.Oldest))
		}
		for _, state := range []ledger.State{ledger.Queued, ledger.Held, ledger.Running, ledger.Retrying, ledger.Dead} {
			gauge(castsDesc, float64(casts[state]), q.Queue, string(state))
			gauge(oldestDesc, oldest[state].Seconds(), q.Queue, string(state))
		}
		stalled := 0.0
		for _, c := range q.Consumers {
			slots += c.Slots
			stalled += oneIf[c.Stalled != ""]
		}
		gauge(stalledDesc, stalled, q.Queue)
		gauge(suspectsDesc, float64(q.Suspects), q.Queue)
		gauge(unsentDesc, float64(q.Unsent), q.Queue)
		gauge(slotsDesc, float64(slots), q.Queue)
		gauge(pausedDesc, oneIf[q.Paused], q.Queue)
		ready, known := f.ready(ctx, q.Queue)
		if known {
			gauge(readyDesc, float64(ready), q.Queue)
		}
		gauge(runnableDesc, float64(q.Runnable(ready)), q.Queue)
	}
}

func (f fleet) ready(ctx context.Context, queue string) (messages int, known bool) {
	if f.backlog == nil {
		return 0, false
	}
	messages, err := f.backlog(ctx, queue)
	return messages, err == nil
}
