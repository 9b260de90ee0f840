package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/faultproxy"
	"github.com/lateack/lateack/internal/tools/servers"
	"github.com/lateack/lateack/ledger"
)

const (
	workers      = 3           // on a cluster each has its own node
	pooledWorker = workers - 1 // goes through PgBouncer
	firstStarts  = 8
	heartbeat    = "?heartbeat=2"

	brokerConfig = "consumer_timeout = 3000"
)

// A rig is everything that a run starts.
type rig struct {
	nodes             []*servers.RabbitMQ
	postgres, bouncer *servers.Server
	// toPrimary follows promotions, and has no faults. PgBouncer, db and ledger connect through it.
	toPrimary          *faultproxy.Proxy
	db                 *pgxpool.Pool
	ledger             *ledger.Ledger
	service            *service
	workers            []*worker
	publisher          *lateack.Publisher
	versions           string
	formerPostgresLogs string

	closers []func()
}

func (r *rig) onClose(f func()) { r.closers = append(r.closers, f) }

func (r *rig) close() {
	for _, f := range slices.Backward(r.closers) {
		f()
	}
}

func (r *rig) startServers(ctx context.Context, cluster bool) (err error) {
	if r.postgres, err = servers.StartPostgres(ctx); err != nil {
		return err
	}
	firstPrimary := r.postgres
	r.onClose(func() { firstPrimary.Close() })
	r.toPrimary, err = faultproxy.New(r.postgres.URL)
	if err != nil {
		return err
	}
	r.onClose(r.toPrimary.Close)
	if r.bouncer, err = servers.StartPgBouncer(ctx, r.toPrimary.URL()); err != nil {
		return err
	}
	r.onClose(func() { r.bouncer.Close() })
	if r.db, err = pgxpool.New(ctx, r.toPrimary.URL()); err != nil {
		return err
	}
	r.onClose(r.db.Close)
	r.ledger, err = ledger.Open(r.toPrimary.URL())
	if err != nil {
		return err
	}
	r.onClose(r.ledger.Close)
	if _, err := r.db.Exec(ctx, effectsTable); err != nil {
		return err
	}
	var version string
	if err := r.db.QueryRow(ctx, `select split_part(version(), ' ', 2)`).Scan(&version); err != nil {
		return err
	}

	var foreign amqp.Table // classic, which on a cluster would go away with its node
	if cluster {
		c, err := servers.StartCluster(ctx, brokerConfig)
		if err != nil {
			return err
		}
		r.onClose(func() { c.Close() })
		r.nodes, foreign = c.Nodes, amqp.Table{"x-queue-type": "quorum"}
	} else {
		node, err := servers.StartRabbitMQ(ctx, brokerConfig)
		if err != nil {
			return err
		}
		r.onClose(func() { node.Close() })
		r.nodes = append(r.nodes, node)
	}
	return r.onBroker(func(conn *amqp.Connection, ch *amqp.Channel) error {
		r.versions = fmt.Sprintf("RabbitMQ %s (nodes: %d), Postgres %s", conn.Properties["version"], len(r.nodes), version)
		_, err := ch.QueueDeclare(foreignQueue, true, false, false, false, foreign)
		return err
	})
}

func (r *rig) onBroker(use func(*amqp.Connection, *amqp.Channel) error) error {
	conn, err := servers.DialAMQP(r.nodes[0].URL)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return use(conn, ch)
}

// startConsumers races eight first starts on the empty database, and keeps three.
func (r *rig) startConsumers(ctx context.Context, program, logs string, crashed func(string)) error {
	r.service = &service{stalls: map[string]*stall{}, gates: map[string]*gate{}, lastOverlaps: map[int]int{}}
	server := httptest.NewServer(r.service)
	r.onClose(server.Close)

	hostedPath := filepath.Join(logs, "hosted.yaml")
	if err := os.WriteFile(hostedPath, hostedFile, 0o600); err != nil {
		return err
	}
	// A consumer that is killed leaves its workers' sockets behind.
	sockets, err := os.MkdirTemp("", "sockets-")
	if err != nil {
		return err
	}
	r.onClose(func() { _ = os.RemoveAll(sockets) })

	var all []*worker
	for i := range firstStarts {
		w, err := r.newWorker(i, logs)
		if err != nil {
			return err
		}
		w.program = program
		w.crashed = crashed
		w.env = append(w.env, "SERVICE_URL="+server.URL, "SELF="+program, "HOSTED_FILE="+hostedPath, "TMPDIR="+sockets)
		all = append(all, w)
	}
	var race errgroup.Group
	for i, w := range all {
		race.Go(func() error {
			w.mu.Lock()
			err := w.start()
			if w.mu.Unlock(); err == nil {
				_, err = receive(ctx, patience, "a first start", w.process().ready)
			}
			if err == nil && i >= workers {
				err = w.retire().end(ctx, syscall.SIGTERM)
			}
			return err
		})
	}
	if err := race.Wait(); err != nil {
		return err
	}
	r.workers = all[:workers]
	return r.everyNode(func(node *servers.RabbitMQ) error { return node.SaveQueues() })
}

func (r *rig) newWorker(i int, logs string) (_ *worker, err error) {
	w, database := &worker{release: firstRelease()}, r.postgres
	if i == pooledWorker {
		database = r.bouncer
	}
	if w.broker, err = faultproxy.New(r.nodes[i%len(r.nodes)].URL); err != nil {
		return nil, err
	}
	r.onClose(w.broker.Close)
	if w.database, err = faultproxy.New(database.URL); err != nil {
		return nil, err
	}
	r.onClose(w.database.Close)
	if w.log, err = os.Create(filepath.Join(logs, fmt.Sprintf("consumer-%d.log", i))); err != nil {
		return nil, err
	}
	r.onClose(w.close)
	w.env = []string{fmt.Sprint("WORKER=", i), "AMQP_URL=" + w.broker.URL() + heartbeat, "DATABASE_URL=" + w.database.URL() + "&pool_max_conns=8"}
	return w, nil
}

// startPublisher connects through each worker's proxy in turn, as through a load balancer.
func (r *rig) startPublisher() (err error) {
	var dials atomic.Int64
	r.publisher, err = lateack.NewPublisher(lateack.PublisherConfig{
		BrokerURL: r.workers[0].broker.URL() + heartbeat,
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			proxy, err := url.Parse(r.workers[dials.Add(1)%workers].broker.URL())
			if err != nil {
				return nil, err
			}
			return new(net.Dialer).DialContext(ctx, network, proxy.Host)
		},
	})
	if err == nil {
		r.onClose(r.publisher.Close)
	}
	return err
}

func (r *rig) everyNode(do func(*servers.RabbitMQ) error) error {
	var group errgroup.Group
	for _, node := range r.nodes {
		group.Go(func() error { return do(node) })
	}
	return group.Wait()
}

// waiting counts the messages that are ready in the work queues.
func (r *rig) waiting() (n int, err error) {
	err = r.onBroker(func(_ *amqp.Connection, ch *amqp.Channel) (err error) {
		for _, name := range []string{mainQueue, ledgerQueue, foreignQueue, hostedQueue} {
			q, failed := ch.QueueDeclarePassive(name, false, false, false, false, nil)
			n, err = n+q.Messages, errors.Join(err, failed)
		}
		return err
	})
	return n, err
}
