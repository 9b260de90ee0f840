package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/internal/tools/servers"
)

// A rig is the two servers that every contender uses.
type rig struct {
	amqpURL, postgresURL string
	broker               *amqp.Connection
	machine              string
	kept                 *keptLedger
}

// connect refuses a Postgres whose commits are not durable.
func connect(ctx context.Context) (*rig, error) {
	r := &rig{amqpURL: os.Getenv("AMQP_URL"), postgresURL: os.Getenv("DATABASE_URL")}
	if r.amqpURL == "" || r.postgresURL == "" {
		return nil, errors.New("set AMQP_URL and DATABASE_URL, or run ./dev bench")
	}
	db, err := pgx.Connect(ctx, r.postgresURL)
	if err != nil {
		return nil, fmt.Errorf("connect to Postgres: %w", err)
	}
	defer db.Close(ctx)
	var fsync, synchronous, version, buffers string
	if err := db.QueryRow(ctx, `select current_setting('fsync'), current_setting('synchronous_commit'),
		split_part(current_setting('server_version'), ' ', 1), current_setting('shared_buffers')`).Scan(&fsync, &synchronous, &version, &buffers); err != nil {
		return nil, err
	}
	if fsync != "on" || synchronous != "on" {
		return nil, fmt.Errorf("fsync is %s and synchronous_commit is %s in Postgres; both must be on", fsync, synchronous)
	}
	if r.broker, err = servers.DialAMQP(r.amqpURL); err != nil {
		return nil, fmt.Errorf("connect to RabbitMQ: %w", err)
	}
	r.machine = fmt.Sprintf("%s; %s; RabbitMQ %v; Postgres %s with %s of shared buffers",
		hardware(), strings.Replace(runtime.Version(), "go", "Go ", 1), r.broker.Properties["version"], version, buffers)
	return r, nil
}

func hardware() string {
	text := fmt.Sprintf("%d cores", runtime.NumCPU())
	if model := procField("cpuinfo", "model name"); model != "" {
		text += " of " + model
	}
	if total := procBytes("meminfo", "MemTotal"); total > 0 {
		text += fmt.Sprintf(", %.0f GiB", total/(1<<30))
	}
	return text + ", " + runtime.GOOS + "/" + runtime.GOARCH
}

// procField reads one line of a file in Linux's /proc. Elsewhere it finds nothing.
func procField(file, name string) string {
	text, _ := os.ReadFile("/proc/" + file)
	if found := regexp.MustCompile(`(?m)^` + name + `\s*:\s*(.*)$`).FindSubmatch(text); found != nil {
		return string(found[1])
	}
	return ""
}

func procBytes(file, name string) float64 {
	kib, _ := strconv.ParseFloat(strings.TrimSuffix(procField(file, name), " kB"), 64)
	return kib * 1024
}
