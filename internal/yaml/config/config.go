// Package config turns a YAML file into a consumer's configuration.
package config

import (
	"cmp"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/yaml/stages"
	"github.com/lateack/lateack/internal/yaml/worker"
	"github.com/lateack/lateack/oslo"
)

// Load reads a file. The servers' URLs, the logger and the trace are left to the
// caller. The error has a line for each mistake, in the form "path:line: what".
func Load(path string) (lateack.Config, error) {
	text, err := readFile(path)
	if err != nil {
		return lateack.Config{}, err
	}
	return parse(path, text)
}

func parse(path string, text []byte) (cfg lateack.Config, err error) {
	f := &file{path: path}
	if f.dir, err = filepath.Abs(filepath.Dir(path)); err != nil {
		return cfg, err
	}
	if root, ok := f.root(text); ok {
		cfg = consumer(root)
	}
	if err := f.err(); err != nil {
		return lateack.Config{}, err
	}
	return cfg, nil
}

func consumer(n node) lateack.Config {
	m := n.mapping("queues", "drain_timeout", "lease", "retention", "body_budget", "workers", "limits", "schedules")
	n.file.workers = workers(m.get("workers"))
	n.file.limits = limits(m.get("limits"))
	n.file.methods = map[string]names{}
	cfg := lateack.Config{
		DrainTimeout: m.get("drain_timeout").duration(),
		Lease:        m.get("lease").duration(),
		Retention:    m.get("retention").duration(),
		BodyBudget:   m.get("body_budget").byteSize(),
	}
	if 0 < cfg.Lease && cfg.Lease < time.Second {
		m.get("lease").fail("it must be at least 1s")
	}
	queues := names{}
	for _, item := range m.need("queues").filledList("a queue") {
		cfg.Queues = append(cfg.Queues, queue(item, queues))
	}
	schedules := names{}
	for _, item := range m.get("schedules").list("a schedule") {
		cfg.Schedules = append(cfg.Schedules, schedule(item, schedules))
	}
	return cfg
}

const (
	maxQueueName = 200
	maxSlots     = 2000
)

func queue(n node, taken names) lateack.Queue {
	m := n.mapping("name", "pipelines", "slots", "bindings", "require_id", "dead_letter_exchange", "unknown_wait", "join_wait",
		"max_held", "message", "oslo", "celery")
	q := lateack.Queue{
		Name:               taken.add(m.need("name"), maxQueueName),
		Slots:              m.get("slots").count(maxSlots),
		MaxHeld:            m.get("max_held").count(math.MaxInt32),
		RequireID:          m.get("require_id").boolean(),
		DeadLetterExchange: m.get("dead_letter_exchange").name(lateack.MaxNameSize),
		UnknownWait:        m.get("unknown_wait").duration(),
		JoinWait:           m.get("join_wait").duration(),
	}
	if strings.HasPrefix(q.Name, "amq.") {
		m.get("name").fail("RabbitMQ reserves the names that start with amq.")
	}
	for _, item := range m.get("bindings").list("a binding") {
		b := item.mapping("exchange", "kind", "routing_key")
		q.Bindings = append(q.Bindings, lateack.Binding{
			Exchange:   b.need("exchange").name(lateack.MaxNameSize),
			Kind:       b.get("kind").choice("topic", "direct", "fanout"),
			RoutingKey: b.get("routing_key").label(lateack.MaxNameSize),
		})
	}
	if kinds := m.present("message", "oslo", "celery"); len(kinds) > 1 {
		m.fail("it has %s; a queue's messages have one format", strings.Join(kinds, " and "))
	}
	methods := names{}
	var pipelines []*stages.Pipeline
	for _, item := range m.need("pipelines").filledList("a pipeline") {
		pipelines = append(pipelines, pipeline(item, methods))
	}
	n.file.methods[q.Name] = maps.Clone(methods)
	needs := bindWorkers(q.Name, pipelines)
	if len(needs) > 0 {
		q.Workers = &needs
	}

	delete(methods, lateack.AnyMethod)
	if settings := m.get("message"); settings.given() {
		message(settings, &q)
	}
	if settings := m.get("oslo"); settings.given() {
		server := osloServer(settings)
		tellOsloDrivers(needs, server)
		setDialect(&q, server, settings, methods)
	}
	if settings := m.get("celery"); settings.given() {
		server := celeryServer(settings)
		pipelines, server.RunsInCelery = stages.ForCelery(pipelines)
		setDialect(&q, server, settings, methods)
	}
	for _, p := range pipelines {
		q.Pipelines = append(q.Pipelines, p.Build())
	}
	return q
}

func setDialect(q *lateack.Queue, dialect lateack.Dialect, settings node, methods names) {
	q.Dialect = dialect
	if _, err := dialect.Protocol().Sources(q.Name, slices.Sorted(maps.Keys(methods))); err != nil {
		settings.fail("%v", err)
	}
}

func tellOsloDrivers(needs worker.Needs, server oslo.Server) {
	for _, need := range needs {
		if need.Pool != nil { // or else that has been reported
			need.Pool.OsloTopics[need.Queue] = worker.OsloTopic{
				Exchange: cmp.Or(server.Exchange, oslo.DefaultExchange), Server: server.Server, TopicOnly: server.TopicOnly,
			}
		}
	}
}

func osloServer(n node) oslo.Server {
	if isBlank(n.yaml) {
		return oslo.Server{}
	}
	m := n.mapping("exchange", "server", "durable", "quorum", "transient_quorum", "topic_only")
	return oslo.Server{
		Exchange: m.get("exchange").name(lateack.MaxNameSize),
		Server:   m.get("server").name(maxQueueName),
		Durable:  m.get("durable").boolean(),
		Quorum:   m.get("quorum").boolean(),

		TransientQuorum: m.get("transient_quorum").boolean(),
		TopicOnly:       m.get("topic_only").boolean(),
	}
}
