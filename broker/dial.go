package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A dialer opens connections. It does TLS itself, so that the socket sits above it.
type dialer struct {
	cfg     Config
	uri     amqp.URI
	address string
}

func newDialer(cfg Config) (*dialer, error) {
	uri, err := amqp.ParseURI(cfg.URL)
	// The library's error quotes the URL. An @ after the host means that a password spilled over.
	_, afterScheme, _ := strings.Cut(cfg.URL, "://")
	if hostEnd := strings.IndexAny(afterScheme, "/?#"); err != nil || hostEnd >= 0 && !strings.Contains(afterScheme[:hostEnd], "@") && strings.Contains(afterScheme, "@") {
		return nil, errors.New("the broker URL is not valid: expected amqp://USER:PASSWORD@HOST:PORT/VHOST, or amqps://, with special characters percent-encoded")
	}
	if cfg.TLS != nil && uri.Scheme != "amqps" {
		return nil, errors.New("TLS settings need an amqps:// broker URL")
	}
	if cfg.Dial == nil {
		cfg.Dial = (&net.Dialer{}).DialContext
	}
	d := &dialer{cfg: cfg, uri: uri, address: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))}
	_, tlsErr := d.tlsConfig()
	_, saslErr := d.sasl()
	return d, cmp.Or(tlsErr, saslErr)
}

// tlsConfig reads the certificate files anew, so that a reconnection picks up renewed ones.
func (d *dialer) tlsConfig() (*tls.Config, error) {
	if d.uri.Scheme != "amqps" {
		return nil, nil
	}
	if d.cfg.TLS != nil {
		cfg := d.cfg.TLS.Clone()
		cfg.ServerName = cmp.Or(cfg.ServerName, d.uri.Host)
		return cfg, nil
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: cmp.Or(d.uri.ServerName, d.uri.Host)}
	if d.uri.CACertFile != "" {
		pem, err := os.ReadFile(d.uri.CACertFile)
		if err != nil {
			return nil, fmt.Errorf("the broker URL's cacertfile: %w", err)
		}
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the broker URL's cacertfile %s holds no PEM certificate", d.uri.CACertFile)
		}
	}
	if d.uri.CertFile != "" || d.uri.KeyFile != "" {
		cert, err := tls.LoadX509KeyPair(d.uri.CertFile, d.uri.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("the broker URL's certfile and keyfile: %w", err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return cfg, nil
}

func (d *dialer) sasl() (all []amqp.Authentication, err error) {
	for _, name := range d.uri.AuthMechanism {
		switch strings.ToLower(name) {
		case "plain":
			all = append(all, d.uri.PlainAuth())
		case "amqplain":
			all = append(all, d.uri.AMQPlainAuth())
		case "external":
			all = append(all, &amqp.ExternalAuth{})
		default:
			return nil, fmt.Errorf("the broker URL's auth_mechanism is %q; it must be plain, amqplain or external", name)
		}
	}
	if all == nil {
		all = append(all, d.uri.PlainAuth())
	}
	return all, nil
}

// A connection keeps its socket, because closing that is the only way to end some of the library's calls.
type connection struct {
	*amqp.Connection
	socket *socket
	alarm  atomic.Pointer[string] // why the broker has blocked the connection
}

func (d *dialer) dial(ctx context.Context) (conn *connection, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("connecting to RabbitMQ at %s: %w", d.address, err)
		}
	}()
	timeout := cmp.Or(time.Duration(d.uri.ConnectionTimeout)*time.Millisecond, 10*time.Second)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errSilent)
	defer cancel()
	secure, tlsErr := d.tlsConfig()
	sasl, saslErr := d.sasl()
	if err := cmp.Or(tlsErr, saslErr); err != nil {
		return nil, err
	}
	raw, err := d.cfg.Dial(ctx, "tcp", d.address)
	if err != nil {
		return nil, err
	}
	stream := raw
	if secure != nil {
		client := tls.Client(raw, secure)
		if err := client.HandshakeContext(ctx); err != nil {
			_ = raw.Close()
			return nil, err
		}
		stream = client
	}
	conn = &connection{socket: newSocket(stream, raw)}
	keep := context.AfterFunc(ctx, func() { _ = conn.socket.Close() })
	properties := amqp.NewConnectionProperties()
	host, _ := os.Hostname()
	properties.SetClientConnectionName(fmt.Sprintf("lateack %s:%d", host, os.Getpid()))
	conn.Connection, err = amqp.Open(conn.socket, amqp.Config{
		SASL: sasl, Vhost: d.uri.Vhost, ChannelMax: d.uri.ChannelMax, FrameSize: frameSize,
		Heartbeat: d.heartbeat(), Locale: "en_US", Properties: properties,
	})
	if !keep() {
		err = context.Cause(ctx)
	} else if e, ok := errors.AsType[*amqp.Error](err); ok && !e.Server && e.Code == amqp.AccessRefused {
		// The library says so for any loss of the connection at this point, so it is worth another try.
		err = fmt.Errorf("the broker hung up during login: %v", err) // wrapped, it would count as final
	}
	if err != nil {
		_ = conn.socket.Close()
		return nil, err
	}
	conn.socket.guard.limit.Store(int64(conn.headerRoom()))
	blocks := conn.NotifyBlocked(make(chan amqp.Blocking, 1))
	go func() { // ends with the connection
		for b := range blocks {
			if conn.alarm.Store(nil); b.Active {
				conn.alarm.Store(&b.Reason)
			}
		}
	}()
	return conn, nil
}

func (d *dialer) heartbeat() time.Duration {
	_, query, _ := strings.Cut(d.cfg.URL, "?")
	for option := range strings.SplitSeq(query, "&") {
		if value, ok := strings.CutPrefix(option, "heartbeat="); ok {
			seconds, _ := strconv.Atoi(value) // ParseURI has checked it
			return time.Duration(seconds) * time.Second
		}
	}
	return 5 * time.Second
}

const frameSize = 128 << 10

// headerRoom is the largest header table that leaves room in a frame for the
// other properties, and for what we and the broker add to a copy.
func (c *connection) headerRoom() int { return cmp.Or(c.Config.FrameSize, frameSize) * 3 / 4 }

func (c *connection) close() {
	hangUp := time.AfterFunc(time.Second, func() { _ = c.socket.Close() })
	defer hangUp.Stop()
	_ = c.Close()
	_ = c.socket.Close()
}
