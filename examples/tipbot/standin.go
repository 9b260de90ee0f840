package main

import (
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// standIn is a stand-in for a Nano node and its work peers: it has their
// answers and their faults, and no real blocks, keys or money.
type standIn struct {
	mu         sync.Mutex
	accounts   map[string]*account
	sent       map[string]string   // blocks by the id of their send
	receivable map[string]*big.Int // amounts by destination and block
	blocks     int
	faults     map[string]int
}

type account struct {
	balance  *big.Int
	frontier string
}

// newStandIn returns a node on which each of the accounts has the balance.
func newStandIn(accounts []string, balance *big.Int) *standIn {
	s := &standIn{
		accounts: map[string]*account{}, sent: map[string]string{}, receivable: map[string]*big.Int{}, faults: map[string]int{},
	}
	for _, name := range accounts {
		s.accounts[name] = &account{balance: new(big.Int).Set(balance)}
		s.extend(s.accounts[name])
	}
	return s
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request fields
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if request["action"] == "work_generate" {
		generateWork(w, r, request["hash"])
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fault("node busy") {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	answer, err := s.act(request)
	if err != nil {
		s.faults[err.Error()]++
		answer = fields{"error": err.Error()}
	}
	if s.fault("answer lost") {
		w.WriteHeader(http.StatusGatewayTimeout)
		return
	}
	_ = json.NewEncoder(w).Encode(answer) // the caller may be gone
}

func (s *standIn) act(r fields) (fields, error) {
	a := s.accounts[r["source"]+r["account"]] // a request has one of the two
	if a == nil {
		return nil, refusal("Account not found")
	}
	switch r["action"] {
	case "account_info":
		frontier := a.frontier
		if s.fault("frontier moved by another wallet") {
			s.extend(a)
		}
		return fields{"frontier": frontier}, nil

	case "send":
		amount, ok := new(big.Int).SetString(r["amount"], 10)
		switch {
		case !ok || amount.Sign() <= 0:
			return nil, refusal("Bad amount number")
		case !validWork(r["work"], a.frontier): // before the id, as on a real node
			return nil, errInvalidWork
		case s.sent[r["id"]] != "":
			return fields{"block": s.sent[r["id"]]}, nil
		case a.balance.Cmp(amount) < 0:
			return nil, errInsufficient
		}
		a.balance.Sub(a.balance, amount)
		block := s.extend(a)
		s.sent[r["id"]], s.receivable[r["destination"]+block] = block, amount
		return fields{"block": block}, nil

	case "receive":
		amount := s.receivable[r["account"]+r["block"]]
		switch {
		case amount == nil:
			return nil, errUnreceivable
		case !validWork(r["work"], a.frontier):
			return nil, errInvalidWork
		}
		delete(s.receivable, r["account"]+r["block"])
		a.balance.Add(a.balance, amount)
		return fields{"block": s.extend(a)}, nil
	}
	return nil, refusal("Unknown command")
}

// extend adds a block to an account's chain, which makes earlier work useless.
func (s *standIn) extend(a *account) string {
	s.blocks++
	a.frontier = fmt.Sprintf("%016X", s.blocks)
	return a.frontier
}

func (s *standIn) fault(name string) bool {
	if rand.IntN(40) > 0 {
		return false
	}
	s.faults[name]++
	return true
}

// generateWork is a peer, which is sometimes down, wrong or slow.
func generateWork(w http.ResponseWriter, r *http.Request, frontier string) {
	switch rand.IntN(15) {
	case 0:
		w.WriteHeader(http.StatusBadGateway)
		return
	case 1:
		frontier = "another frontier"
	case 2:
		select {
		case <-r.Context().Done():
			return
		case <-time.After(200 * time.Millisecond):
		}
	}
	work := frontier
	for nonce := 0; !validWork(work, frontier); nonce++ {
		work = frontier + strconv.Itoa(nonce)
	}
	_ = json.NewEncoder(w).Encode(fields{"work": work}) // the race may be over
}
