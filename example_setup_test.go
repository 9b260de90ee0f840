package lateack_test

import (
	"context"
	"crypto/rand"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/servers"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func TestMain(m *testing.M) {
	testenv.SkipExamples()
	testenv.Main(m)
}

var ctx = context.Background()

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// scratch returns the URLs of a broker and an empty database, and an unused queue name.
func scratch() (brokerURL, databaseURL, queue string, remove func()) {
	databaseURL, drop, err := servers.CreateDatabase(ctx, os.Getenv(servers.DatabaseVar))
	must(err)
	brokerURL, queue = os.Getenv(servers.AMQPVar), "example-"+rand.Text()
	return brokerURL, databaseURL, queue, func() {
		must(drop())
		conn, err := servers.DialAMQP(brokerURL)
		must(err)
		defer conn.Close()
		ch, err := conn.Channel()
		must(err)
		for _, suffix := range []string{"", ".dead", ".retry.125ms", ".retry.500ms"} {
			_, err := ch.QueueDelete(queue+suffix, false, false, false)
			must(err)
		}
	}
}

// An app is what the package's first example sets up, for the others to share.
type app struct {
	*lateack.Publisher
	queue  string
	db     *pgxpool.Pool
	ledger *ledger.Ledger
	stop   func()
}

func start(pipelines ...lateack.AnyPipeline) *app {
	return startWith(func(*lateack.Config, string) {}, pipelines...)
}

// startWith lets an example add to the consumer's configuration.
func startWith(configure func(cfg *lateack.Config, queue string), pipelines ...lateack.AnyPipeline) *app {
	brokerURL, databaseURL, queue, remove := scratch()
	a := &app{queue: queue}
	var err error
	a.db, err = pgxpool.New(ctx, databaseURL)
	must(err)
	a.ledger, err = ledger.Open(databaseURL)
	must(err)
	_, err = a.ledger.Migrate(ctx)
	must(err)
	a.Publisher, err = lateack.NewPublisher(lateack.PublisherConfig{BrokerURL: brokerURL, Queue: queue})
	must(err)
	cfg := lateack.Config{BrokerURL: brokerURL, Pool: a.db, Queues: []lateack.Queue{{Name: queue, Pipelines: pipelines}}}
	configure(&cfg, queue)
	consumer, err := lateack.NewConsumer(cfg)
	must(err)
	running, drain := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- consumer.Run(running) }()
	a.stop = func() {
		drain()
		must(<-stopped)
		a.Close()
		a.ledger.Close()
		a.db.Close()
		remove()
	}
	return a
}

// await returns a cast once it is in a state.
func (a *app) await(id string, state ledger.State) ledger.Cast {
	limited, cancel := context.WithTimeout(ctx, testenv.Timeout)
	defer cancel()
	for ; ; time.Sleep(5 * time.Millisecond) {
		if c, _ := a.ledger.Get(limited, a.queue, id); c.State == state {
			return c
		}
		must(limited.Err())
	}
}
