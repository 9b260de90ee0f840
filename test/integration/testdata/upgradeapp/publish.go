package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
)

// A request is a line of the publish command's input.
type request struct {
	// Route is "broker" for Cast, "tx" for CastTx, or "sql" for lateack.cast.
	Route string
	// RollBack undoes the transaction of the last two.
	RollBack bool
	Message  lateack.Message
}

// publish answers each request with a line: the error as a JSON string, which is
// empty for none. It keeps one database connection and never reconnects, so the
// statements that it prepared before an upgrade have to work after it.
func publish(ctx context.Context) error {
	publisher, err := lateack.NewPublisher(lateack.PublisherConfig{BrokerURL: brokerURL, Queue: queue})
	if err != nil {
		return err
	}
	defer publisher.Close()
	conn, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)

	requests := json.NewDecoder(os.Stdin)
	answers := json.NewEncoder(os.Stdout)
	for requests.More() {
		var r request
		err = requests.Decode(&r)
		if err != nil {
			return err
		}
		answer := ""
		err = send(ctx, publisher, conn, r)
		if err != nil {
			answer = err.Error()
		}
		err = answers.Encode(answer)
		if err != nil {
			return err
		}
	}
	return nil
}

func send(ctx context.Context, publisher *lateack.Publisher, conn *pgx.Conn, r request) error {
	m := r.Message
	if r.Route == "broker" {
		return publisher.Cast(ctx, m)
	}
	tx, err := conn.Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }() // after a commit it does nothing
	switch r.Route {
	case "tx":
		err = publisher.CastTx(ctx, tx, m)
	case "sql":
		err = castInSQL(ctx, tx, m)
	default:
		err = fmt.Errorf("unknown route %q", r.Route)
	}
	if err != nil || r.RollBack {
		return err
	}
	return tx.Commit(ctx)
}

func castInSQL(ctx context.Context, tx pgx.Tx, m lateack.Message) error {
	var id string
	err := tx.QueryRow(ctx, `
		select lateack.cast($1, $2, $3, id => $4, key => nullif($5, ''), group_name => nullif($6, ''),
			after => $7, delay => $8, meta => $9)`,
		queue, m.Method, m.Data, m.ID, m.Key, m.Group, m.After, m.Delay, m.Meta).Scan(&id)
	if err == nil && id != m.ID {
		return fmt.Errorf("lateack.cast returned the id %q, not %q", id, m.ID)
	}
	return err
}

func call(ctx context.Context, messageJSON string) error {
	var m lateack.Message
	err := json.Unmarshal([]byte(messageJSON), &m)
	if err != nil {
		return err
	}
	publisher, err := lateack.NewPublisher(lateack.PublisherConfig{BrokerURL: brokerURL, Queue: queue})
	if err != nil {
		return err
	}
	defer publisher.Close()
	answer, err := publisher.Call(ctx, m)
	if err != nil {
		return err
	}
	fmt.Println(string(answer))
	return nil
}
