package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
)

// drainHTTP runs a YAML pipeline whose stages each post the cast to a server in this process.
func drainHTTP(ctx context.Context, t *turn) error {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"ok":true}`)
	}))
	defer server.Close()

	yaml := fmt.Sprintf("queues:\n- name: %s\n  pipelines:\n  - method: %s\n    stages:\n", t.queue, method)
	for _, name := range t.stageNames() {
		yaml += fmt.Sprintf("    - {name: %s, http: {url: %q}}\n", name, server.URL)
	}
	q, err := t.loadQueue(yaml)
	if err != nil {
		return err
	}
	return t.drainPipeline(ctx, q.Pipelines[0], 0)
}
