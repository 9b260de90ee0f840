package broker

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// tlsConfig returns nil for a node without TLS. It reads the certificate files anew, so
// that a reconnection picks up renewed ones. own, if not nil, replaces the URL's settings.
func (n *node) tlsConfig(own *tls.Config) (*tls.Config, error) {
	if n.uri.Scheme != "amqps" {
		return nil, nil
	}
	if own != nil {
		cfg := own.Clone()
		cfg.ServerName = cmp.Or(cfg.ServerName, n.uri.Host)
		return cfg, nil
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: cmp.Or(n.uri.ServerName, n.uri.Host)}
	if n.uri.CACertFile != "" {
		pem, err := os.ReadFile(n.uri.CACertFile)
		if err != nil {
			return nil, fmt.Errorf("the broker URL's cacertfile: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the broker URL's cacertfile %s holds no PEM certificate", n.uri.CACertFile)
		}
	}
	if n.uri.CertFile != "" || n.uri.KeyFile != "" {
		cert, err := tls.LoadX509KeyPair(n.uri.CertFile, n.uri.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("the broker URL's certfile and keyfile: %w", err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return cfg, nil
}

// logins returns the mechanisms to log in with. properties is the client's, for the same connection.
func (n *node) logins(properties amqp.Table) ([]amqp.Authentication, error) {
	names := n.uri.AuthMechanism
	if len(names) == 0 {
		names = []string{"plain"}
	}
	var logins []amqp.Authentication
	for _, name := range names {
		var mechanism amqp.Authentication
		switch strings.ToLower(name) {
		case "plain":
			mechanism = n.uri.PlainAuth()
		case "amqplain":
			mechanism = n.uri.AMQPlainAuth()
		case "external":
			mechanism = &amqp.ExternalAuth{}
		default:
			return nil, fmt.Errorf("the broker URL's auth_mechanism is %q; it must be plain, amqplain or external", name)
		}
		logins = append(logins, &answeredLogin{mechanism: mechanism, properties: properties})
	}
	return logins, nil
}

// An answeredLogin asks the broker to say so if it refuses the login. Otherwise RabbitMQ
// waits three seconds and hangs up, which cannot be told from an outage.
type answeredLogin struct {
	mechanism  amqp.Authentication
	properties amqp.Table
}

func (l *answeredLogin) Mechanism() string { return l.mechanism.Mechanism() }

// Response adds the capability. The library overwrites any that it is given, and
// then calls this just before it sends them.
func (l *answeredLogin) Response() string {
	if capabilities, ok := l.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return l.mechanism.Response()
}
