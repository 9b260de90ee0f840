// Package faultproxy is a loopback TCP proxy that breaks on command, to stand
// between a client and a real server.
package faultproxy

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"sync"
)

// Proxy forwards connections to one server. Its methods are safe for
// concurrent use.
type Proxy struct {
	url      url.URL
	listener net.Listener
	workers  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond // signalled when a black hole ends or a link is cut
	target  string
	mode    mode
	links   map[*link]struct{}
	traps   []*trap
}

type mode int

const (
	forwarding mode = iota
	refusing
	blackHole
	closed
)

var defaultPorts = map[string]string{"amqp": "5672", "amqps": "5671", "postgres": "5432", "postgresql": "5432", "http": "80"}

// New starts a proxy to the server that serverURL names.
func New(serverURL string) (*Proxy, error) {
	u, target, err := parseServer(serverURL)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		target:   target,
		url:      *u,
		listener: listener,
		links:    map[*link]struct{}{},
	}
	p.url.Host = listener.Addr().String()
	p.changed = sync.NewCond(&p.mu)
	p.workers.Go(p.accept)
	return p, nil
}

func parseServer(serverURL string) (u *url.URL, address string, err error) {
	u, err = url.Parse(serverURL)
	if err != nil || u.Hostname() == "" {
		return nil, "", errors.New("faultproxy: the server's URL must have the form scheme://host:port") // err may quote a password
	}
	return u, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme])), nil
}

// Redirect resets every open connection and sends new ones to another server,
// as a load balancer does at a failover. The proxy's URL stays the same.
func (p *Proxy) Redirect(serverURL string) error {
	_, target, err := parseServer(serverURL)
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.target = target
	p.mu.Unlock()
	p.Cut()
	return nil
}

// URL returns the server's URL, rewritten to go through the proxy.
func (p *Proxy) URL() string { return p.url.String() }

// Connections returns how many connections are open.
func (p *Proxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}

// Cut resets every open connection. New ones are treated as before.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		p.cut(l)
	}
}

// Refuse resets every open connection, and each new one until [Proxy.Heal].
func (p *Proxy) Refuse() {
	p.setMode(refusing)
	p.Cut()
}

// BlackHole lets nothing through in either direction, not even a close, until
// [Proxy.Heal]. New connections open and then hear nothing. As in a real
// partition, a connection that both ends keep carries on afterwards with no
// bytes missing.
func (p *Proxy) BlackHole() { p.setMode(blackHole) }

// Forget lets nothing more through the open connections, not even a close, as
// a firewall does with idle ones. New ones are treated as before.
func (p *Proxy) Forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.forgotten = true
	}
}

// Heal ends [Proxy.Refuse] and [Proxy.BlackHole].
func (p *Proxy) Heal() { p.setMode(forwarding) }

// Close resets every connection and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	p.listener.Close()
	p.setMode(closed)
	p.Cut()
	p.workers.Wait()
}

func (p *Proxy) setMode(m mode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mode != closed {
		p.mode = m
	}
	p.changed.Broadcast()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		if p.mode == refusing || p.mode == closed {
			reset(client)
		} else {
			l := &link{client: client}
			p.links[l] = struct{}{}
			p.workers.Go(func() { p.serve(l) })
		}
		p.mu.Unlock()
	}
}
