package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/internal/tools/faultproxy"
	"github.com/lateack/lateack/internal/tools/servers"
)

type injector = func(context.Context, *run, step) error

// outage keeps something broken for the step's length, and for as long as a
// consumer that is signalled meanwhile takes to end.
func (r *run) outage(ctx context.Context, s step, begin, end func() error) error {
	if err := begin(); err != nil {
		return err
	}
	err := sleep(ctx, s.length)
	if err == nil && s.signal == syscall.SIGTERM {
		err = r.signal(ctx, s.worker, s.signal, "exit on SIGTERM during an outage")
	} else if err == nil && s.signal == syscall.SIGKILL {
		err = r.signal(ctx, s.worker, s.signal, "exit on kill -9 during an outage")
	}
	return errors.Join(err, end())
}

func brokerProxy(w *worker) *faultproxy.Proxy   { return w.broker }
func databaseProxy(w *worker) *faultproxy.Proxy { return w.database }

func (r *run) everyProxy(which func(*worker) *faultproxy.Proxy, do func(*faultproxy.Proxy)) func() error {
	return func() error {
		for _, w := range r.workers {
			do(which(w))
		}
		return nil
	}
}

func cut(which func(*worker) *faultproxy.Proxy) injector {
	return func(_ context.Context, r *run, _ step) error { return r.everyProxy(which, (*faultproxy.Proxy).Cut)() }
}

func blackHole(which func(*worker) *faultproxy.Proxy) injector {
	return func(ctx context.Context, r *run, s step) error {
		s.length *= 2 // so that some outlast the timeouts
		return r.outage(ctx, s, r.everyProxy(which, (*faultproxy.Proxy).BlackHole), r.everyProxy(which, (*faultproxy.Proxy).Heal))
	}
}

// bounce takes a server down, one way or another, and starts it again.
func (r *run) bounce(ctx context.Context, s step, server *servers.Server, down func(*servers.Server) error) error {
	s.length /= 4 // starting takes long enough
	return r.outage(ctx, s, func() error { return down(server) }, func() error { return server.Start(ctx) })
}

func (r *run) node(s step) *servers.RabbitMQ { return r.nodes[s.worker%len(r.nodes)] }

func killBroker(ctx context.Context, r *run, s step) error {
	return r.bounce(ctx, s, r.node(s).Server, (*servers.Server).Kill)
}

func restartBroker(ctx context.Context, r *run, s step) error {
	return r.bounce(ctx, s, r.node(s).Server, (*servers.Server).Stop)
}

func killPostgres(ctx context.Context, r *run, s step) error {
	return r.bounce(ctx, s, r.postgres, (*servers.Server).Kill)
}

func restartPostgres(ctx context.Context, r *run, s step) error {
	return r.bounce(ctx, s, r.postgres, (*servers.Server).Stop)
}

func killBouncer(ctx context.Context, r *run, s step) error {
	return r.bounce(ctx, s, r.bouncer, (*servers.Server).Kill)
}

// killLeader keeps the main queue's leader down until the other nodes' workers are at work again.
func killLeader(ctx context.Context, r *run, _ step) error {
	out, err := r.nodes[0].Ctl("eval", fmt.Sprintf(`{ok, _, {_, Leader}} = ra:members({'%%2F_%s', node()}), Leader.`, mainQueue))
	if err != nil {
		return err
	}
	leader := slices.IndexFunc(r.nodes, func(node *servers.RabbitMQ) bool { return strings.Contains(out, node.Node) })
	if leader < 0 {
		return fmt.Errorf("no node is the leader %q", out)
	}
	if err := r.nodes[leader].Kill(); err != nil {
		return err
	}
	began := time.Now()
	// Casts that were delivered already prove nothing about the new leader.
	if err = sleep(ctx, 500*time.Millisecond); err == nil {
		err = r.awaitWork(ctx, workers-1)
	}
	if err == nil {
		r.timed("failover with the leader down", time.Since(began))
	}
	return errors.Join(err, r.nodes[leader].Start(ctx))
}

func alarm(command, on, off string) injector {
	return func(ctx context.Context, r *run, s step) error {
		set := func(limit string) func() error {
			return func() error { _, err := r.node(s).Ctl(command, limit); return err }
		}
		raised := func() int { return strings.Count(r.node(s).Log(), "resource limit alarm set") }
		before := raised()
		return r.outage(ctx, s, func() error {
			if err := set(on)(); err != nil {
				return err
			}
			return until(ctx, "the alarm to go off", func() (bool, error) { return raised() > before, nil })
		}, set(off))
	}
}

func purgeQueue(ctx context.Context, r *run, _ step) error {
	return r.dropMessages(ctx, func(ch *amqp.Channel) (int, error) { return ch.QueuePurge(ledgerQueue, false) })
}

func deleteQueue(ctx context.Context, r *run, _ step) error {
	if err := r.dropMessages(ctx, func(ch *amqp.Channel) (int, error) { return ch.QueueDelete(ledgerQueue, false, false, false) }); err != nil {
		return err
	}
	if err := until(ctx, "the queue to be declared again", func() (bool, error) { _, err := r.waiting(); return true, err }); err != nil {
		return err
	}
	return r.everyNode((*servers.RabbitMQ).SaveQueues) // or a kill could leave the new queue broken
}

// dropMessages first sends a burst, so that the queue has something to lose.
func (r *run) dropMessages(ctx context.Context, drop func(*amqp.Channel) (int, error)) error {
	if err := r.send(ctx, r.burst()...); err != nil {
		return err
	}
	return until(ctx, "the queue "+ledgerQueue, func() (bool, error) {
		return true, r.onBroker(func(_ *amqp.Connection, ch *amqp.Channel) error {
			for began := time.Now(); time.Since(began) < time.Second; time.Sleep(5 * time.Millisecond) {
				if q, err := ch.QueueDeclarePassive(ledgerQueue, false, false, false, false, nil); err != nil {
					return err
				} else if q.Messages > 0 {
					break
				}
			}
			n, err := drop(ch)
			r.dropped += n
			return err
		})
	})
}

// makeReadOnly is what a demoted primary looks like to its open connections and to new ones.
func makeReadOnly(ctx context.Context, r *run, s step) error {
	set := func(value string) func() error {
		return func() error {
			return until(ctx, "Postgres to change its mode", func() (bool, error) {
				_, err := r.db.Exec(ctx, `alter system set default_transaction_read_only = `+value)
				if err == nil {
					_, err = r.db.Exec(ctx, `select pg_reload_conf()`)
				}
				return true, err
			})
		}
	}
	return r.outage(ctx, s, set("on"), set("off"))
}

func loseCommitAnswer(ctx context.Context, r *run, s step) error {
	_, err := receive(ctx, patience, "a commit", r.workers[s.worker].database.LoseAnswer(faultproxy.PostgresCommit))
	return err
}
