package main

import (
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// The service stands in for an outside one. It lives in the run's own process,
// which no fault touches, and remembers every call that it accepts.
type service struct {
	mu     sync.Mutex
	calls  []call // a call's receipt is its place here, from 1
	stalls map[string]*stall
	gates  map[string]*gate
	// secondTries has one for each cast that was stalled in a worker's process, and then called again.
	secondTries []secondTry
	// lastOverlaps has, by the receipt of a limited cast's call, that of the last call to come before it was answered.
	lastOverlaps map[int]int
}

type call struct{ name, key string }

// A secondTry says whether the process of a cast's first try, which never ended by itself, was still there.
type secondTry struct {
	name       string
	firstLived bool
}

// A stall keeps a cast's first call waiting, so that a fault finds it in mid-stage.
type stall struct {
	callers chan int // the workers that made the first two calls
	release func()
	// firstPID is the process that made the first call, if a worker's did. It is set before callers gets that.
	firstPID int

	released chan struct{}
	called   bool // guarded by the service's mutex
}

func (s *service) stall(name string) *stall {
	st := &stall{callers: make(chan int, 2), released: make(chan struct{})}
	st.release = sync.OnceFunc(func() { close(st.released) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stalls[name] = st
	return st
}

func (s *service) received() []call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls
}

func (s *service) sawSecondTries() []secondTry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.secondTries
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if query.Has("refuse") {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	s.mu.Lock()
	s.calls = append(s.calls, call{query.Get("name"), query.Get("key")})
	receipt, st := len(s.calls), s.stalls[query.Get("name")]
	g := s.gates[query.Get("name")]
	first := st != nil && !st.called
	if first {
		st.called = true
		st.firstPID, _ = strconv.Atoi(query.Get("pid"))
	} else {
		delete(s.stalls, query.Get("name"))
	}
	if st != nil && !first && st.firstPID != 0 {
		s.secondTries = append(s.secondTries, secondTry{query.Get("name"), signalProcess(st.firstPID, 0) == nil})
	}
	s.mu.Unlock()

	if st != nil {
		worker, _ := strconv.Atoi(query.Get("worker"))
		st.callers <- worker
	}
	if first {
		select {
		case <-st.released:
		case <-r.Context().Done():
		}
	}
	if g != nil {
		g.pass(r.Context())
	}
	time.Sleep(time.Duration(receipt%20) * time.Millisecond) // so that faults find calls under way
	s.noteAnswer(query.Get("name"), receipt)
	fmt.Fprint(w, receipt)
}
