package lateack

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/ledger"
)

// A queue is one queue of the ledger, as this consumer serves it.
type queue struct {
	Queue
	*Consumer
	log, castLog *zap.Logger
	plans        map[string]*plan
	methods      []string

	// configured is the name in the Config. A dialect can make several queues of one.
	configured string
	// home is the broker queue that casts return to. It is the queue's own name,
	// unless that belongs to a dialect, whose other servers must not get them.
	home    string
	sources []dialect.Source

	valve         valve
	subscriptions atomic.Int32
}

func newQueues(c *Consumer, settings Queue) ([]*queue, error) {
	plans := map[string]*plan{}
	for _, pipeline := range settings.Pipelines {
		if pipeline == nil {
			return nil, errors.New("a pipeline is nil")
		}
		p, err := pipeline.plan()
		if err != nil {
			return nil, err
		}
		if plans[p.method] != nil {
			return nil, fmt.Errorf("two pipelines have the method %q", p.method)
		}
		plans[p.method] = p
	}
	if err := settings.check(); err != nil {
		return nil, err
	}
	methods := slices.Sorted(maps.Keys(plans))
	named := func(name, home string) *queue {
		q := &queue{
			Queue: settings, Consumer: c, log: c.log.With(zap.String("queue", name)),
			plans: plans, methods: methods, configured: settings.Name, home: home,
		}
		q.castLog = sampled(q.log)
		if q.Name = name; name != settings.Name {
			q.Bindings = nil
		}
		return q
	}
	if settings.Dialect == nil {
		return []*queue{named(settings.Name, settings.Name)}, nil
	}

	sources, err := settings.Dialect.Protocol().Sources(settings.Name, methods)
	var queues []*queue
	for _, s := range sources {
		i := slices.IndexFunc(queues, func(q *queue) bool { return q.Name == s.CastQueue })
		if i < 0 {
			i, queues = len(queues), append(queues, named(s.CastQueue, "lateack."+s.CastQueue))
			err = errors.Join(err, checkQueueName(queues[i].home))
		}
		queues[i].sources = append(queues[i].sources, s)
	}
	return queues, err
}

// queueNamed returns one of the queues that the consumer serves.
func (c *Consumer) queueNamed(name string) *queue {
	return c.queues[slices.IndexFunc(c.queues, func(q *queue) bool { return q.Name == name })]
}

// planFor returns a method's pipeline, or why there is none.
func (q *queue) planFor(method string) (p *plan, err error) {
	if q.Dialect != nil {
		method, err = q.Dialect.Protocol().Route(method, q.methods)
	} else if method == "" && len(q.methods) == 1 {
		method = q.methods[0]
	}
	if p = q.plans[method]; p == nil && err == nil {
		err = fmt.Errorf("unknown method %q; this consumer has %q", method, q.methods)
	}
	return p, err
}

func (q *queue) served() ledger.Served {
	s := ledger.Served{Home: q.home, Slots: q.Slots, Pipelines: map[string][]string{}}
	for method, p := range q.plans {
		for _, step := range p.steps {
			s.Pipelines[method] = append(s.Pipelines[method], step.name())
		}
	}
	return s
}

func (q *queue) consuming() bool { return int(q.subscriptions.Load()) == 1+len(q.sources) }
