package faultproxy_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack/internal/tools/faultproxy"
	"github.com/lateack/lateack/internal/tools/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func setUp(t *testing.T) (*testenv.Env, *faultproxy.Proxy) {
	t.Parallel()
	env := testenv.New(t)
	return env, testenv.Proxy(t, env.DatabaseURL)
}

func connect(t *testing.T, proxy *faultproxy.Proxy) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), proxy.URL())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

func TestCutAndRefuse(t *testing.T) {
	_, proxy := setUp(t)
	for name, fault := range map[string]func(){"Cut": proxy.Cut, "Refuse": proxy.Refuse} {
		conn := connect(t, proxy)
		fault()
		if conn.Ping(t.Context()) == nil {
			t.Errorf("a connection survived %s", name)
		}
		if name == "Refuse" {
			if _, err := pgx.Connect(t.Context(), proxy.URL()); err == nil {
				t.Error("connected while refused")
			}
			proxy.Heal()
		}
		connect(t, proxy)
	}
}

func TestBlackHoleHoldsEverythingUntilHealed(t *testing.T) {
	_, proxy := setUp(t)
	conn := connect(t, proxy)
	proxy.BlackHole()
	answer := make(chan error, 1)
	go func() { answer <- conn.Ping(t.Context()) }()

	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := pgx.Connect(ctx, proxy.URL()); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("connecting into a black hole: %v", err)
	}
	if len(answer) > 0 {
		t.Error("a ping ended during the black hole")
	}
	proxy.Heal()
	if err := <-answer; err != nil {
		t.Errorf("ping after healing: %v", err)
	}
	testenv.Eventually(t, "the abandoned connection to close", func() bool { return proxy.Connections() == 1 })
}

func TestLoseAnswerCommitsButSaysNothing(t *testing.T) {
	env, proxy := setUp(t)
	conn, bystander := connect(t, proxy), connect(t, proxy)
	create := func(conn *pgx.Conn, table string) error {
		return pgx.BeginFunc(t.Context(), conn, func(tx pgx.Tx) error {
			_, err := tx.Exec(t.Context(), "create table "+table+" (commit int)")
			return err
		})
	}
	lost := proxy.LoseAnswer(faultproxy.PostgresCommit)
	if create(conn, "first") == nil {
		t.Fatal("the commit was answered")
	}
	<-lost
	if _, err := env.DB.Exec(t.Context(), "select from first"); err != nil {
		t.Errorf("the commit did not arrive: %v", err)
	}
	if err := create(bystander, "second"); err != nil {
		t.Errorf("the next commit: %v", err)
	}
}

func TestBadURLIsNotQuoted(t *testing.T) {
	if _, err := faultproxy.New("amqp://user:secret@127.0.0.1:port"); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}
