package worker

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lateack/lateack/internal/host"
)

// Pool is one named worker: some copies of a command, and their connections.
type Pool struct {
	Name string
	// Command is the program, as an absolute path, and its arguments.
	Command []string
	Dir     string
	// Env is added to the consumer's environment, as NAME=VALUE.
	Env       []string
	Processes int
	// OsloTopics tells the oslo.messaging driver which topics come to it from the consumer.
	OsloTopics map[string]OsloTopic
	// StartTimeout is how long a process has to connect. StopTimeout is how long a try has
	// to end once it is asked to, and a process to exit.
	StartTimeout, StopTimeout time.Duration

	lifecycle sync.Mutex
	users     int
	stop      func()

	mu          sync.Mutex
	connections []*connection
	waiting     []*try // for room on a connection, oldest first
	lastTry     int64
	lastDeath   time.Time
	trouble     string // why the latest process ended, until one has connected again
}

// OsloTopic is how a queue that serves oslo.messaging is set up.
type OsloTopic struct {
	Exchange  string `json:"exchange"`
	Server    string `json:"server"` // empty for the host's name
	TopicOnly bool   `json:"topic_only"`
}

// start runs the processes until every caller has called its stop. Several queues may share a pool.
func (p *Pool) start(log *zap.Logger) (stop func()) {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	if p.users == 0 {
		p.stop = p.supervise(log.With(zap.String("worker", p.Name)))
	}
	p.users++
	return func() {
		p.lifecycle.Lock()
		defer p.lifecycle.Unlock()
		p.users--
		if p.users == 0 {
			p.stop()
		}
	}
}

func (p *Pool) supervise(log *zap.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var supervisors sync.WaitGroup
	for n := range p.Processes {
		supervisors.Go(func() { p.keepRunning(ctx, log.With(zap.Int("process", n))) })
	}
	return func() {
		cancel()
		supervisors.Wait()
	}
}

// ready returns why no connection can run a function for a queue, or nil.
func (p *Pool) ready(queue, function string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var others []string
	for _, c := range p.connections {
		if c.hello.serves(queue, function) {
			return nil
		}
		others = append(others, c.hello.Functions...)
	}
	switch {
	case slices.Contains(others, anyFunction):
		return fmt.Errorf("the worker %s has connected, but not for this queue", p.Name)
	case len(p.connections) > 0:
		slices.Sort(others)
		return fmt.Errorf("the worker %s has no function %q; it has %q", p.Name, function, slices.Compact(others))
	case p.trouble != "":
		return fmt.Errorf("the worker %s is not running: %s", p.Name, p.trouble)
	}
	return fmt.Errorf("the worker %s has not connected yet", p.Name)
}

func (p *Pool) hasBacklog() bool {
	const many = 8
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.waiting) >= many
}

func (p *Pool) calm() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lastDeath.IsZero() {
		return math.MaxInt64
	}
	return time.Since(p.lastDeath)
}

// Need is a function that a stage of a queue calls.
type Need struct {
	Pool            *Pool
	Queue, Function string
}

// Needs is what the stages of one queue call. It implements host.Processes.
type Needs []Need

// Processes makes them a lateack.Workers.
func (needs *Needs) Processes() host.Processes { return *needs }

// Start starts every pool that is needed. A process that cannot start is tried again, and [Needs.Ready] says why.
func (needs Needs) Start(log *zap.Logger) (stop func(), err error) {
	var stops []func()
	stopAll := func() {
		var stopping sync.WaitGroup
		for _, stop := range stops {
			stopping.Go(stop)
		}
		stopping.Wait()
	}
	for _, need := range needs {
		stops = append(stops, need.Pool.start(log))
	}
	return stopAll, nil
}

// Ready returns why some function cannot be called just now, or nil.
func (needs Needs) Ready() error {
	for _, need := range needs {
		if err := need.Pool.ready(need.Queue, need.Function); err != nil {
			return err
		}
	}
	return nil
}

// HasBacklog reports whether many tries are waiting for a process of some needed pool.
func (needs Needs) HasBacklog() bool {
	return slices.ContainsFunc(needs, func(need Need) bool { return need.Pool.hasBacklog() })
}

// Calm is how long it has been since a process of any needed pool died.
func (needs Needs) Calm() time.Duration {
	calm := time.Duration(math.MaxInt64)
	for _, need := range needs {
		calm = min(calm, need.Pool.calm())
	}
	return calm
}
