package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/internal/tools/servers"
	"github.com/lateack/lateack/ledger"
)

const folder = "examples/heat"

// A cloud is a private broker and database, two engines, and a client.
type cloud struct {
	logs    string
	engines []*engine

	broker *amqp.Connection
	heatDB *pgx.Conn
	ledger *ledger.Ledger

	requests io.Writer
	answers  *bufio.Scanner

	undo []func()
}

func (c *cloud) closeLater(closer io.Closer) {
	c.undo = append(c.undo, func() { _ = closer.Close() }) // nothing of it is kept
}

func (c *cloud) close() {
	for _, undo := range slices.Backward(c.undo) {
		undo()
	}
}

func (c *cloud) start(ctx context.Context) error {
	python, err := servers.Python("heat.rpc", "psycopg2")
	if err != nil {
		return fmt.Errorf("%w; install python3-heat", err)
	}
	brokerURL, databaseURL, err := c.startServers(ctx)
	if err != nil {
		return err
	}
	env, err := c.heatSettings(databaseURL)
	if err != nil {
		return err
	}
	transport := func(scheme string) string {
		return "OS_DEFAULT__TRANSPORT_URL=" + strings.Replace(brokerURL, "amqp", scheme, 1)
	}
	if err := c.startClient(ctx, python, append(slices.Clone(env), transport("rabbit"))); err != nil {
		return err
	}
	env = append(env, transport("lateack"), "PYTHON="+python, "LATEACK_AMQP_URL="+brokerURL, "LATEACK_DATABASE_URL="+databaseURL)
	for _, name := range []string{"engine-a", "engine-b"} {
		own := []string{"OS_DEFAULT__HOST=" + name, "OS_DEFAULT__LOG_FILE=" + filepath.Join(c.logs, name+"-heat.log")}
		e := &engine{name: name, logPath: filepath.Join(c.logs, name+"-lateack.log"), env: slices.Concat(env, own)}
		if err := e.start(); err != nil {
			return err
		}
		c.undo = append(c.undo, e.killConsumer)
		c.engines = append(c.engines, e)
	}
	return nil
}

// startServers starts one database for both Heat and the ledger, which has a schema to itself.
func (c *cloud) startServers(ctx context.Context) (brokerURL, databaseURL string, err error) {
	rabbit, err := servers.StartRabbitMQ(ctx)
	if err != nil {
		return "", "", err
	}
	c.closeLater(rabbit)
	postgres, err := servers.StartPostgres(ctx)
	if err != nil {
		return "", "", err
	}
	c.closeLater(postgres)
	c.broker, err = servers.DialAMQP(rabbit.URL)
	if err != nil {
		return "", "", err
	}
	c.closeLater(c.broker)
	c.heatDB, err = pgx.Connect(ctx, postgres.URL)
	if err != nil {
		return "", "", err
	}
	c.undo = append(c.undo, func() { _ = c.heatDB.Close(context.WithoutCancel(ctx)) })
	c.ledger, err = ledger.Open(postgres.URL)
	if err != nil {
		return "", "", err
	}
	c.undo = append(c.undo, c.ledger.Close)
	return rabbit.URL, postgres.URL, nil
}

// heatSettings returns an environment in which oslo.config finds the settings that heat.conf
// leaves out. The other OpenStack services are at a loopback port that we hold, and that nothing listens on.
func (c *cloud) heatSettings(databaseURL string) ([]string, error) {
	port, reservation, err := servers.ReservePort()
	if err != nil {
		return nil, err
	}
	c.closeLater(reservation)
	// The user's own OS_ variables may name a real cloud.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "OS_") })
	env = append(env,
		"OS_DATABASE__CONNECTION="+strings.Replace(databaseURL, "postgres://", "postgresql://", 1),
		"OS_DEFAULT__AUTH_ENCRYPTION_KEY="+(rand.Text() + rand.Text())[:32])
	for _, option := range []string{
		"CLIENTS_KEYSTONE__AUTH_URI", "CLIENTS_HEAT__URL", "EC2AUTHTOKEN__AUTH_URI", "TRUSTEE__AUTH_URL",
		"KEYSTONE_AUTHTOKEN__WWW_AUTHENTICATE_URI", "DEFAULT__HEAT_METADATA_SERVER_URL", "DEFAULT__HEAT_WAITCONDITION_SERVER_URL",
	} {
		env = append(env, fmt.Sprintf("OS_%s=http://127.0.0.1:%d/v3", option, port))
	}
	return env, nil
}

// startClient returns once client.py has made Heat's tables.
func (c *cloud) startClient(ctx context.Context, python string, env []string) error {
	log, err := os.Create(filepath.Join(c.logs, "client.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	client := exec.CommandContext(ctx, python, "-B", "client.py")
	client.Dir = folder
	client.Env = env
	client.Stderr = log
	c.requests, err = client.StdinPipe()
	if err != nil {
		return err
	}
	answers, err := client.StdoutPipe()
	if err != nil {
		return err
	}
	c.answers = bufio.NewScanner(answers)
	if err := client.Start(); err != nil {
		return err
	}
	c.undo = append(c.undo, func() {
		_ = client.Process.Kill() // it may have ended
		_ = client.Wait()
	})
	_, err = c.readAnswer()
	return err
}

// ask has client.py call an engine.
func (c *cloud) ask(words ...string) (string, error) {
	if _, err := fmt.Fprintln(c.requests, strings.Join(words, " ")); err != nil {
		return "", err
	}
	return c.readAnswer()
}

func (c *cloud) readAnswer() (string, error) {
	if !c.answers.Scan() {
		return "", fmt.Errorf("the client has ended; see client.log in %s", c.logs)
	}
	return c.answers.Text(), nil
}
