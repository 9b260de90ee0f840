package lateacktest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

// CrashTest describes a [Crash] test.
type CrashTest struct {
	// Config needs a DatabaseURL, and queues that no other consumer serves. Its
	// Pool is not used, because its connections could not be cut.
	Config lateack.Config
	// Message prepares one run and returns its cast. Crash sets the id, and by
	// default uses the first queue.
	Message func(t *testing.T, id string) lateack.Message
	// Check asserts on the run's effects, once the cast and its follow-ups have ended or are dead.
	Check func(t *testing.T, cast ledger.Cast)
	// Timeout bounds each run. The default is a minute.
	Timeout time.Duration
}

// Crash runs a cast undisturbed, and then again for each point in its life: just
// before and just after each commit, and before each ack. There it cuts the
// consumer off from both servers, as kill -9 would, and lets another finish the
// cast. Each run is a subtest, with a new id.
func Crash(t *testing.T, test CrashTest) {
	t.Helper()
	if test.Message == nil || test.Check == nil || len(test.Config.Queues) == 0 {
		t.Fatal("a CrashTest needs a Message, a Check and a queue")
	}
	test.Config.Pool, test.Timeout = nil, cmp.Or(test.Timeout, time.Minute)
	var crashed sync.WaitGroup // a consumer that was cut off takes seconds to give up
	defer crashed.Wait()
	var points []string
	if !t.Run("undisturbed", func(t *testing.T) { points = test.run(t, -1, &crashed) }) {
		return
	}
	for n, point := range points {
		t.Run(point, func(t *testing.T) { test.run(t, n, &crashed) })
	}
}

// run casts once, crashes at the nth point, and returns the points that the first consumer reached.
func (test CrashTest) run(t *testing.T, n int, crashed *sync.WaitGroup) []string {
	ctx, cancel := context.WithTimeout(t.Context(), test.Timeout)
	defer cancel()
	id := "crash-" + rand.Text()
	m := test.Message(t, id)
	m.ID, m.Queue = id, cmp.Or(m.Queue, test.Config.Queues[0].Name)

	first := test.start(t, id, n)
	defer func() { first.stop(crashed) }()
	cfg := test.Config
	publisher, err := lateack.NewPublisher(lateack.PublisherConfig{BrokerURL: cfg.BrokerURL, BrokerTLS: cfg.BrokerTLS, Dial: cfg.Dial})
	must(t, err)
	defer publisher.Close()
	book, err := ledger.OpenWith(ledger.Database{URL: cfg.DatabaseURL, Dial: cfg.Dial})
	must(t, err)
	defer book.Close()
	await(ctx, t, "the consumer to start", func() bool { return first.consumer.Ready() == nil })
	must(t, publisher.Cast(ctx, m))

	var cast ledger.Cast
	current := first
	defer func() { current.stop(crashed) }()
	await(ctx, t, "the cast and its follow-ups to end", func() bool {
		if current == first && first.isCut() {
			current = test.start(t, id, -1)
		}
		cast, err = book.Get(ctx, m.Queue, id)
		return err == nil && test.settled(ctx, book, cast) && current.hasAcked()
	})
	// The ack of the last delivery may be yet to come, and may be the point to crash at.
	if current == first {
		first.stop(crashed)
		if first.isCut() {
			current = test.start(t, id, -1)
			await(ctx, t, "the delivery to be acknowledged", current.hasAcked)
		}
	}
	if n >= 0 && !first.isCut() {
		t.Fatal("this run did not reach the point: the pipeline should take the same path each time")
	}
	test.Check(t, cast)
	first.mu.Lock()
	defer first.mu.Unlock()
	return slices.Clone(first.points)
}

func (test CrashTest) settled(ctx context.Context, book *ledger.Ledger, c ledger.Cast) bool {
	if !slices.ContainsFunc(test.Config.Queues, func(q lateack.Queue) bool { return q.Name == c.Queue }) {
		return true
	} else if !c.State.Ended() && c.State != ledger.Dead {
		return false
	}
	var children []ledger.Cast
	for child, err := range book.List(ctx, ledger.Filter{Parent: c.ID}) {
		if err != nil {
			return false
		}
		children = append(children, child)
	}
	return !slices.ContainsFunc(children, func(child ledger.Cast) bool { return !test.settled(ctx, book, child) })
}

// A victim is a consumer whose connections can be cut.
type victim struct {
	consumer *lateack.Consumer
	drain    context.CancelFunc
	done     chan struct{}

	mu         sync.Mutex
	conns      []net.Conn
	points     []string
	cut, acked bool
}

func (test CrashTest) start(t *testing.T, id string, crashAt int) *victim {
	v, cfg := &victim{done: make(chan struct{})}, test.Config
	if crashAt >= 0 {
		cfg.Logger = zap.NewNop() // it would outlive the subtest, with nothing to say but that it is cut off
	}
	dial := cfg.Dial
	if dial == nil {
		dial = (&net.Dialer{}).DialContext
	}
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.conns = append(v.conns, conn); v.cut {
			return nil, errors.Join(errors.New("cut off by the crash test"), conn.Close())
		}
		return conn, nil
	}
	point := func(when string, users func(lateack.Event)) func(lateack.Event) {
		return func(e lateack.Event) {
			if users != nil {
				users(e)
			}
			if e.ID == id {
				v.reach(fmt.Sprintf("%s at %s", when, e.Stage), e.State == "", crashAt)
			}
		}
	}
	cfg.Trace.Commit, cfg.Trace.Committed = point("before commit", cfg.Trace.Commit), point("after commit", cfg.Trace.Committed)
	cfg.Trace.Ack = point("before ack", cfg.Trace.Ack)

	var err error
	v.consumer, err = lateack.NewConsumer(cfg)
	must(t, err)
	ctx, drain := context.WithCancel(context.WithoutCancel(t.Context()))
	v.drain = drain
	go func() {
		defer close(v.done)
		if err := v.consumer.Run(ctx); err != nil {
			t.Error(err)
		}
	}()
	return v
}

func (v *victim) reach(point string, ack bool, crashAt int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.points) == crashAt {
		v.cut = true
		for _, conn := range v.conns {
			_ = conn.Close()
		}
		v.consumer.Abort()
	}
	v.points = append(v.points, fmt.Sprintf("%d %s", len(v.points)+1, point))
	v.acked = (v.acked || ack) && !v.cut
}

func (v *victim) isCut() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.cut
}

func (v *victim) hasAcked() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.acked
}

func (v *victim) stop(crashed *sync.WaitGroup) {
	if v.drain(); v.isCut() {
		crashed.Go(func() { <-v.done })
	} else {
		<-v.done
	}
}

func await(ctx context.Context, t *testing.T, what string, done func() bool) {
	t.Helper()
	for !done() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
