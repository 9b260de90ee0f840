package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
)

// cloud is a client of the API at this URL.
type cloud string

type order struct {
	Name   string
	Inputs map[string]json.RawMessage
}

type status struct{ ID, State, Address string }

// create starts a resource and returns its id. The cloud starts one for each key.
func (c cloud) create(ctx context.Context, o order, key string) (string, error) {
	body, err := json.Marshal(o)
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(c)+"/resources", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Idempotency-Key", key)
	s, err := do(request)
	return s.ID, err
}

func (c cloud) status(ctx context.Context, id string) (status, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, string(c)+"/resources/"+id, nil)
	if err != nil {
		return status{}, err
	}
	return do(request)
}

func do(request *http.Request) (s status, err error) {
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return s, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return s, fmt.Errorf("the cloud answered %s", response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&s)
	return s, err
}
