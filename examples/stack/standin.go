package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"sync"
	"time"
)

// standIn is a stand-in for a cloud. It builds nothing, takes its time over it,
// and loses one request in ten and one answer in ten.
type standIn struct {
	// log gets a line when a resource is started, and when it is first seen ready.
	log io.Writer

	mu    sync.Mutex
	byID  map[string]*built
	byKey map[string]*built
}

type built struct {
	order
	status
	started, ready time.Time
}

// A resource with one of these names never becomes ready.
const (
	endless = "endless"
	broken  = "broken"
)

func newStandIn(log io.Writer) *standIn {
	return &standIn{log: log, byID: map[string]*built{}, byKey: map[string]*built{}}
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if rand.IntN(10) == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var b *built
	if r.Method == http.MethodPost {
		var o order
		if err := json.NewDecoder(r.Body).Decode(&o); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		b = s.create(o, r.Header.Get("Idempotency-Key"))
	} else if b = s.byID[path.Base(r.URL.Path)]; b == nil {
		http.NotFound(w, r)
		return
	}
	s.advance(b)
	if rand.IntN(10) == 0 {
		w.WriteHeader(http.StatusGatewayTimeout)
		return
	}
	_ = json.NewEncoder(w).Encode(b.status) // the caller may be gone
}

func (s *standIn) create(o order, key string) *built {
	if b := s.byKey[key]; b != nil && key != "" {
		return b
	}
	b := &built{order: o, status: status{ID: fmt.Sprint(len(s.byID) + 1), State: "building"}, started: time.Now()}
	s.byID[b.ID], s.byKey[key] = b, b
	fmt.Fprintf(s.log, "  start  %-18s after %v\n", b.Name, slices.Sorted(maps.Keys(o.Inputs)))
	return b
}

func (s *standIn) advance(b *built) {
	switch name := path.Base(b.Name); {
	case b.State != "building" || name == endless || time.Since(b.started) < 500*time.Millisecond:
	case name == broken:
		b.State = "in error"
	default:
		b.State, b.Address, b.ready = "ready", "10.0.0."+b.ID, time.Now()
		fmt.Fprintf(s.log, "  ready  %-18s at %s\n", b.Name, b.Address)
	}
}

// named returns a copy of every resource that was started under a name.
func (s *standIn) named(name string) (found []built) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.byID {
		if b.Name == name {
			found = append(found, *b)
		}
	}
	return found
}
