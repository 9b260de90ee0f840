package broker

import (
	"bufio"
	"net"
	"sync"
)

const maxUnsent = 1 << 20

// A socket sits between the AMQP library and the network. Reads pass through the
// header guard. Writes are gathered while the previous one is under way, because
// the library flushes every ack and every publish by itself.
type socket struct {
	net.Conn
	raw   net.Conn // below TLS, whose own Close can block
	guard *guard

	mu      sync.Mutex
	changed sync.Cond
	unsent  []byte
	err     error
	flusher sync.WaitGroup
}

func newSocket(stream, raw net.Conn) *socket {
	s := &socket{Conn: stream, raw: raw, guard: &guard{from: bufio.NewReaderSize(stream, 64<<10)}}
	s.changed.L = &s.mu
	s.flusher.Go(s.flush)
	return s
}

func (s *socket) Read(p []byte) (int, error) { return s.guard.Read(p) }

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.err == nil && len(s.unsent) >= maxUnsent {
		s.changed.Wait()
	}
	if s.err != nil {
		return 0, s.err
	}
	s.unsent = append(s.unsent, p...)
	s.changed.Broadcast()
	return len(p), nil
}

func (s *socket) flush() {
	var sending []byte
	for {
		s.mu.Lock()
		for s.err == nil && len(s.unsent) == 0 {
			s.changed.Wait()
		}
		closed := s.err != nil
		sending, s.unsent = s.unsent, sending[:0]
		s.changed.Broadcast()
		s.mu.Unlock()
		if closed {
			return
		}
		if _, err := s.Conn.Write(sending); err != nil {
			s.fail(err)
		}
	}
}

func (s *socket) fail(err error) {
	s.mu.Lock()
	if s.err == nil {
		s.err = err
	}
	s.changed.Broadcast()
	s.mu.Unlock()
	_ = s.raw.Close()
}

func (s *socket) Close() error {
	s.fail(net.ErrClosed)
	s.flusher.Wait()
	return nil
}
