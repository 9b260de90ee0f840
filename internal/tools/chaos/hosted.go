package main

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
)

// This file is the application's worker, in the sense of docs/workers.md. It is a rude
// one: it never stops a try when it is asked to, so the consumer has to kill it.

const (
	hostCommand = "host"
	hostedQueue = "hosted"
)

//go:embed hosted.yaml
var hostedFile []byte

// hostRequest is a line from the consumer.
type hostRequest struct {
	Type string `json:"type"`
	Try  int64  `json:"try"`
	Cast struct {
		IdempotencyKey string `json:"idempotency_key"`
		Data           job    `json:"data"`
	} `json:"cast"`
}

// host runs tries until the consumer closes the connection.
func host(ctx context.Context) error {
	conn, err := net.Dial("unix", os.Getenv("LATEACK_SOCKET"))
	if err != nil {
		return err
	}
	defer conn.Close()
	a := newApplication()
	// Each line is one write, so lines do not mix. If a write fails, the next read does too.
	fmt.Fprintln(conn, `{"type":"hello","protocol":1,"functions":["call"],"concurrency":4}`)
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		var request hostRequest
		if err := json.Unmarshal(lines.Bytes(), &request); err != nil {
			return err
		}
		if request.Type == "try" {
			go func() { _ = json.NewEncoder(conn).Encode(a.answerTry(context.WithoutCancel(ctx), request)) }()
		}
	}
	return nil
}

func (a *application) answerTry(ctx context.Context, request hostRequest) map[string]any {
	query := url.Values{"name": {request.Cast.Data.Name}, "key": {request.Cast.IdempotencyKey}, "pid": {strconv.Itoa(os.Getpid())}}
	receipt, err := a.postQuery(ctx, query)
	if err != nil {
		return map[string]any{"type": "done", "try": request.Try, "then": "retry", "error": err.Error()}
	}
	return map[string]any{"type": "done", "try": request.Try, "then": "next", "output": json.RawMessage(receipt)}
}
