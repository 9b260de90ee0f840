package servers

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// RabbitMQ is one broker node, with no plugins and the default guest account.
type RabbitMQ struct {
	*Server
	// Node is the Erlang node name, as rabbitmqctl prints it.
	Node string

	erlang *erlang
	env    []string
}

// StartRabbitMQ starts an empty broker. Each config string is a line of
// rabbitmq.conf, such as "consumer_timeout = 1000". Take the port of a further
// listener from [ReservePort].
func StartRabbitMQ(ctx context.Context, config ...string) (_ *RabbitMQ, err error) {
	erl, err := startErlang(ctx)
	if err != nil {
		return nil, err
	}
	defer erl.epmd.closeOnError(&err)
	node, err := erl.newNode("rabbit@localhost", config)
	if err != nil {
		return nil, err
	}
	node.owned = append(node.owned, erl.epmd)
	defer node.closeOnError(&err)
	return node, node.Start(ctx)
}

// Ctl runs rabbitmqctl against this node and returns what it printed.
func (r *RabbitMQ) Ctl(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, r.erlang.install.program("rabbitmqctl"), append([]string{"--quiet", "--node", r.Node}, args...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = r.dir, r.env, &stderr
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("rabbitmqctl: %w\n%s%s", err, out, &stderr)
	}
	return string(out), nil
}

// CreateTestUser adds a user who is not guest and has no tags, with every permission on the default virtual host, and returns its URL.
func (r *RabbitMQ) CreateTestUser() (string, error) {
	if _, err := r.Ctl("add_user", "tester", "tester"); err != nil {
		return "", err
	}
	_, err := r.Ctl("set_permissions", "tester", ".*", ".*", ".*")
	return strings.Replace(r.URL, "guest:guest", "tester:tester", 1), err
}

// SaveQueues returns once every queue declared so far would survive Kill.
//
// RabbitMQ saves its register of quorum queues about 500 ms after it answers a
// declare. Killed in between, it brings the queue back empty, confirmed
// messages notwithstanding.
func (r *RabbitMQ) SaveQueues() error {
	_, err := r.Ctl("eval", "[dets:sync(Table) || Table <- dets:all()].")
	return err
}

// erlang is what the nodes of one cluster share: a port mapper and a cookie.
type erlang struct {
	install installation
	epmd    *Server
	env     []string
}

// startErlang runs epmd in the foreground. Left to itself, Erlang would start
// one as a daemon that never ends.
func startErlang(ctx context.Context) (_ *erlang, err error) {
	install, err := findRabbitMQ()
	if err != nil {
		return nil, err
	}
	epmd, err := exec.LookPath(filepath.Join(install.searched, "epmd"))
	if err != nil {
		if epmd, err = Find("epmd"); err != nil {
			return nil, err
		}
	}
	s, err := newServer("epmd", usualSignals)
	if err != nil {
		return nil, err
	}
	defer s.closeOnError(&err)
	port, err := s.port()
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(s.path(".erlang.cookie"), []byte(rand.Text()), 0o400); err != nil {
		return nil, err
	}
	s.command = commandAs(nil, epmd, "-port", strconv.Itoa(port), "-address", "127.0.0.1")
	s.ready = func(context.Context) error {
		conn, err := net.Dial("tcp", loopback(port))
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return &erlang{install: install, epmd: s, env: []string{
		"PATH=" + filepath.Dir(epmd) + string(filepath.ListSeparator) + os.Getenv("PATH"),
		"HOME=" + s.dir,
		"LANG=C.UTF-8",
		"ERL_EPMD_PORT=" + strconv.Itoa(port),
		"ERL_CRASH_DUMP_SECONDS=0",
		// +sbwt and its kin keep idle schedulers from spinning.
		"ERL_AFLAGS=+sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
	}}, s.Start(ctx)
}

// newNode prepares a node without starting it.
func (e *erlang) newNode(name string, config []string) (_ *RabbitMQ, err error) {
	s, err := newServer("rabbitmq", usualSignals)
	if err != nil {
		return nil, err
	}
	defer s.closeOnError(&err)
	port, err := s.port()
	if err != nil {
		return nil, err
	}
	distPort, err := s.port()
	if err != nil {
		return nil, err
	}
	config = append([]string{"listeners.tcp.default = " + loopback(port)}, config...)
	if err := os.WriteFile(s.path("rabbitmq.conf"), []byte(strings.Join(config, "\n")+"\n"), 0o600); err != nil {
		return nil, err
	}
	r := &RabbitMQ{Server: s, Node: name, erlang: e, env: append([]string{
		"RABBITMQ_NODENAME=" + name,
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(distPort),
		"RABBITMQ_CONFIG_FILE=" + s.path("rabbitmq.conf"),
		"RABBITMQ_MNESIA_BASE=" + s.path("data"),
		"RABBITMQ_LOG_BASE=" + s.dir,
		"RABBITMQ_LOGS=-",
		"RABBITMQ_SCHEDULER_BIND_TYPE=u", // several nodes share the cores
		"RABBITMQ_ALLOW_INPUT=1",         // the script then becomes the VM instead of forking it
		// These files do not exist. Naming them keeps the system's own out.
		"RABBITMQ_CONF_ENV_FILE=" + s.path("rabbitmq-env.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + s.path("advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + s.path("enabled_plugins"),
	}, e.env...)}
	s.URL = "amqp://guest:guest@" + loopback(port)
	s.command = func() *exec.Cmd {
		cmd := exec.Command(e.install.program("rabbitmq-server"), "-noinput")
		cmd.Env = r.env
		return cmd
	}
	s.ready = func(context.Context) error {
		conn, err := amqp.Dial(s.URL)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return r, nil
}

// DialAMQP connects to a broker. Unlike amqp.Dial, it never quotes the URL,
// which may hold a password, in an error.
func DialAMQP(url string) (*amqp.Connection, error) {
	if _, err := amqp.ParseURI(url); err != nil {
		return nil, errors.New("the broker URL must have the form amqp://user:password@host:port")
	}
	return amqp.Dial(url)
}
