package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/big"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

// opening is each account's first balance: 1,000 nano, of 10^30 raw each.
var opening = new(big.Int).Exp(big.NewInt(10), big.NewInt(33), nil)

func demo(ctx context.Context) error {
	accounts := []string{"ana", "bo", "cy", "di", "ed"}
	node := newStandIn(accounts, opening)
	server := httptest.NewServer(node)
	defer server.Close()

	// A new queue, since an interrupted run leaves its casts on the broker.
	queue := cmp.Or(os.Getenv("QUEUE"), fmt.Sprintf("tips-%x", rand.Uint32()))
	consumer, err := lateack.NewConsumer(lateack.Config{
		BrokerURL: os.Getenv("AMQP_URL"), DatabaseURL: os.Getenv("DATABASE_URL"),
		Queues: []lateack.Queue{tips(queue, nano{server.URL, slices.Repeat([]string{server.URL}, 3)})},
	})
	if err != nil {
		return err
	}
	db, err := openDatabase(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close()
	publisher, err := lateack.NewPublisher(lateack.PublisherConfig{Queue: queue})
	if err != nil {
		return err
	}
	defer publisher.Close()

	all := randomTips(100, accounts)
	fmt.Printf("Paying %d tips among %d accounts, on a flaky stand-in for a Nano node.\n", len(all), len(accounts))
	for _, tip := range all {
		if err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return submit(ctx, tx, publisher, tip) }); err != nil {
			return err
		}
	}

	ctx, stop := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return consumer.Run(ctx) })
	group.Go(func() error {
		defer stop()
		for n := 0; n < len(all); time.Sleep(100 * time.Millisecond) {
			if err := db.QueryRow(ctx, `select count(*) from tips where received`).Scan(&n); err != nil {
				return err
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}

	server.Close()
	fmt.Println("\nWhat went wrong on the way:")
	for _, name := range slices.Sorted(maps.Keys(node.faults)) {
		fmt.Printf("%5d  %s\n", node.faults[name], name)
	}
	fmt.Printf("\nThe node made %d payments. Its balances, in raw:\n", len(node.sent))
	for _, name := range accounts {
		fmt.Printf("%5s  %34s\n", name, node.accounts[name].balance)
	}
	if err := audit(context.WithoutCancel(ctx), db, node); err != nil {
		return err
	}
	fmt.Println("Each matches the tips table exactly.")
	return nil
}

// openDatabase makes the bot's table, and the ledger's, which CastTx writes to.
func openDatabase(ctx context.Context, url string) (*pgxpool.Pool, error) {
	book, err := ledger.Open(url)
	if err != nil {
		return nil, err
	}
	defer book.Close()
	if _, err := book.Migrate(ctx); err != nil {
		return nil, err
	}
	db, err := pgxpool.New(ctx, url)
	if err != nil {
		return nil, err
	}
	if _, err := db.Exec(ctx, schema); err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

// randomTips returns the same n tips at each call, each of less than one nano.
func randomTips(n int, accounts []string) []Tip {
	random, all := rand.New(rand.NewPCG(1, 2)), make([]Tip, n)
	for i := range all {
		pair := random.Perm(len(accounts))
		amount := fmt.Sprintf("%d%015d", 1+random.Int64N(1e15-1), random.Int64N(1e15))
		all[i] = Tip{ID: fmt.Sprint("tip-", i), From: accounts[pair[0]], To: accounts[pair[1]], Amount: amount}
	}
	return all
}

// audit compares each balance on the node with what the tips table implies.
func audit(ctx context.Context, db *pgxpool.Pool, node *standIn) error {
	node.mu.Lock()
	defer node.mu.Unlock()
	for name, a := range node.accounts {
		var want string
		err := db.QueryRow(ctx, `select ($2::numeric
			+ coalesce(sum(amount) filter (where recipient = $1), 0)
			- coalesce(sum(amount) filter (where sender = $1), 0))::text
			from tips where received`, name, opening.String()).Scan(&want)
		if err != nil {
			return err
		}
		if a.balance.String() != want {
			return fmt.Errorf("%s has %s on the node, but %s by the tips table", name, a.balance, want)
		}
	}
	return nil
}
