package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path"
	"strings"
	"sync"
)

// standIn is a stand-in for ao's router, scheduler and compute unit. It loses one
// request in twenty, and one answer in twenty.
type standIn struct {
	mu       sync.Mutex
	items    map[string]message // by id
	schedule map[entry]bool
	repeats  int
}

// entry is one message in the schedule of one process.
type entry struct{ process, id string }

func newStandIn() *standIn {
	return &standIn{items: map[string]message{}, schedule: map[entry]bool{}}
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil || rand.IntN(20) == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	if r.URL.Path == "/router" {
		http.Redirect(w, r, "/scheduler", http.StatusTemporaryRedirect+rand.IntN(2)) // or 308
		return
	}
	status, answer := s.answer(r, body)
	if rand.IntN(20) == 0 {
		status, answer = refuse(http.StatusGatewayTimeout, "The answer was lost")
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer) // the caller may be gone
}

func (s *standIn) answer(r *http.Request, body []byte) (status int, answer any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	process, assign := r.URL.Query().Get("process-id"), r.URL.Query().Get("assign")
	switch dir, id := path.Split(r.URL.Path); {
	case dir == "/locate/":
		return http.StatusOK, map[string]string{"scheduler": "http://" + r.Host + "/scheduler", "cu": "http://" + r.Host + "/cu"}

	case r.URL.Path == "/scheduler" && assign != "":
		return s.write(entry{process, assign})

	case r.URL.Path == "/scheduler":
		m, ok := verify(body)
		if !ok {
			return refuse(http.StatusBadRequest, "Invalid signature")
		}
		s.items[itemID(body)] = m
		return s.write(entry{m.Target, itemID(body)})

	case dir == "/cu/result/" && s.schedule[entry{process, id}] && !strings.HasPrefix(process, "wallet-"):
		return http.StatusOK, evaluate(process, id, s.items[id])
	}
	return refuse(http.StatusNotFound, "Not found")
}

func (s *standIn) write(e entry) (status int, answer any) {
	if s.schedule[e] {
		s.repeats++
		return refuse(http.StatusBadRequest, "Message already exists")
	}
	s.schedule[e] = true
	return http.StatusOK, map[string]string{"id": e.id}
}

func refuse(status int, text string) (int, any) { return status, map[string]string{"error": text} }

// audit returns the number of transfers, and an error unless each has exactly
// one debit notice and one credit notice.
func (s *standIn) audit() (transfers int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	notices := map[[2]string]int{}
	for _, m := range s.items {
		notices[[2]string{m.Transfer, m.Action}]++
	}
	for id, m := range s.items {
		if m.Action != "Transfer" {
			continue
		}
		transfers++
		if debits, credits := notices[[2]string{id, "Debit-Notice"}], notices[[2]string{id, "Credit-Notice"}]; debits != 1 || credits != 1 {
			err = fmt.Errorf("transfer %s has %d debit and %d credit notices", id, debits, credits)
		}
	}
	return transfers, err
}
