package faultproxy

import (
	"bytes"
	"slices"
)

type trap struct {
	matches func(request []byte) bool
	lost    chan struct{}
}

// LoseAnswer delivers the next request that matches, and resets its connection
// in place of the server's answer. It happens once, to that connection alone,
// and then the returned channel is closed.
//
// matches sees what a client sends one read at a time, which for a small
// request is all of it. It cannot see through TLS, and must not call the proxy.
func (p *Proxy) LoseAnswer(matches func(request []byte) bool) <-chan struct{} {
	t := &trap{matches: matches, lost: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.traps = append(p.traps, t)
	return t.lost
}

// PostgresCommit matches the COMMIT that ends a pgx transaction.
func PostgresCommit(request []byte) bool {
	return bytes.Contains(bytes.ToLower(request), []byte("q\x00\x00\x00\x0bcommit\x00"))
}

func (p *Proxy) onRequest(l *link, request []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.sprung != nil || l.cut {
		return
	}
	if i := slices.IndexFunc(p.traps, func(t *trap) bool { return t.matches(request) }); i >= 0 {
		l.sprung = p.traps[i]
		p.traps = slices.Delete(p.traps, i, i+1)
	}
}

func (p *Proxy) onAnswer(l *link, _ []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.sprung != nil {
		p.cut(l)
	}
}
