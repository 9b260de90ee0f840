package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// nano is a client of a Nano node and of the peers that generate work for it.
type nano struct {
	url   string
	peers []string
}

// fields is a request or an answer.
type fields map[string]string

// refusal is an error that the node reported, which it does with HTTP 200.
type refusal string

func (r refusal) Error() string { return string(r) }

const (
	errInvalidWork  refusal = "Invalid work"
	errInsufficient refusal = "Insufficient balance"
	errUnreceivable refusal = "Unreceivable"
)

// work asks every peer for work on the account's frontier. The first valid
// answer wins, and calls off the others.
func (n nano) work(ctx context.Context, account string) (string, error) {
	info, err := call(ctx, n.url, fields{"action": "account_info", "account": account})
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	won, lost := make(chan string, len(n.peers)), make(chan error, len(n.peers))
	for _, peer := range n.peers {
		go func() {
			answer, err := call(ctx, peer, fields{"action": "work_generate", "hash": info["frontier"]})
			switch {
			case err != nil:
				lost <- err
			case !validWork(answer["work"], info["frontier"]):
				lost <- errors.New("a peer's work is not valid")
			default:
				won <- answer["work"]
			}
		}()
	}
	for range n.peers {
		select {
		case work := <-won:
			return work, nil
		case err = <-lost:
		}
	}
	return "", fmt.Errorf("no peer generated work: %w", err)
}

// validWork is a toy proof of work, cheap to find: a digest that starts with a
// zero byte. Naming the frontier keeps it from fitting another by chance.
func validWork(work, frontier string) bool {
	return strings.HasPrefix(work, frontier) && sha256.Sum256([]byte(work))[0] == 0
}

// send pays a tip and returns its block. The node pays once for each id.
func (n nano) send(ctx context.Context, tip Tip, id string) (string, error) {
	answer, err := call(ctx, n.url, fields{
		"action": "send", "id": id, "source": tip.From, "destination": tip.To, "amount": tip.Amount, "work": tip.Work,
	})
	return answer["block"], err
}

func (n nano) receive(ctx context.Context, tip Tip) error {
	_, err := call(ctx, n.url, fields{"action": "receive", "account": tip.To, "block": tip.Block, "work": tip.Work})
	return err
}

func call(ctx context.Context, url string, request fields) (answer fields, err error) {
	body, _ := json.Marshal(request) // strings always encode
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(post)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", request["action"], response.Status)
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, err
	}
	if answer["error"] != "" {
		return nil, refusal(answer["error"])
	}
	return answer, nil
}
