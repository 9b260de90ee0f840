package integration_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

func TestUndosAndSignalsInYAML(t *testing.T) {
	r := yamlNew(t)
	keys := make(chan string, 10)
	bank := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		keys <- request.Header.Get("Idempotency-Key")
		fmt.Fprint(w, `{"receipt": 17}`)
	}))
	t.Cleanup(bank.Close)
	r.runInProcess(lateack.Trace{}, `
- method: order
  on_dead: '{id: "alert-\(.id)", method: "note", data: [.state, .stage, .results."charge.undo"]}'
  stages:
    - name: charge
      http: {url: "`+bank.URL+`"}
      output: .response.body.receipt + .data
      undo:
        http: {url: "`+bank.URL+`"}
        output: '[.undo, .results.charge]'
    - name: approval
      signal: ok
      outcomes: [{if: .response.data == false, then: fail, cause: turned down}]
- method: strict
  stages: [{name: approval, signal: {name: ok, timeout: 1ms}}]
- method: lenient
  stages: [{name: approval, signal: {name: ok, timeout: 1ms}, outcomes: [{if: .response.timed_out, then: next, output: '"by default"'}]}]
- method: remind
  stages:
    - name: approval
      signal: {name: ok, timeout: 100ms}
      outcomes: [{if: .response.timed_out, then: {snooze: 1ms}, emit: '{id: "reminder", method: "note"}'}]
- method: note
  stages: [{name: note, output: .data}]`)

	r.cast("turned-down", "order", `1`)
	r.signal("turned-down", false)
	r.wantFailure("turned-down", ledger.Failed, "turned down")
	chargeKey := <-keys
	equal(t, "the undo has the stage's key", <-keys == chargeKey, false)
	r.wantResult("alert-turned-down",
		`["failed", "approval", [{"cause": "turned down", "committed": true, "idempotency_key": "`+chargeKey+`", "state": "failed"}, 18]]`)

	// The bank has answered by the time that the output fails, so a discard has something to undo.
	r.cast("unsaved", "order", `"text"`)
	r.wantResult("alert-unsaved", `["dead", "charge", null]`)
	_, err := r.ledger.Discard(t.Context(), ledger.Filter{IDs: []string{"unsaved"}})
	r.must(err)
	r.await("unsaved", ledger.Cancelled)
	equal(t, "its requests", len(keys), 2)

	r.cast("strict", "strict", `1`)
	r.wantFailure("strict", ledger.Failed, "the signal ok did not come within 1ms")
	r.cast("lenient", "lenient", `1`)
	r.wantResult("lenient", `"by default"`)
	r.cast("reminded", "remind", `1`)
	r.wantResult("reminder", `null`)
	r.signal("reminded", map[string]int{"in": 5})
	r.wantResult("reminded", `{"in": 5}`)
}
