package integration_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lateack/lateack"
)

func yamlServe(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func TestYAMLHTTPRequests(t *testing.T) {
	r := yamlNew(t)
	url := yamlServe(t, func(w http.ResponseWriter, req *http.Request) {
		if status, err := strconv.Atoi(req.URL.Path[1:]); err == nil {
			http.Redirect(w, req, map[int]string{307: "/308", 308: "/end", 302: "/end"}[status], status)
			return
		}
		body, _ := io.ReadAll(req.Body)
		if req.URL.Path == "/echo" {
			_, _ = w.Write(body)
			return
		}
		fmt.Fprintf(w, "%s %s %s %s %d %x", req.Method, req.RequestURI, req.Header.Get("Content-Type"),
			req.Header["X-Who"], len(req.Header.Get("Idempotency-Key")), body)
	})
	r.consumer(`
- method: default
  stages: [{name: a, http: {url: '${URL}/echo'}, output: '.response | [.status, .body.id, .body.data]'}]
- method: get
  stages:
    - name: a
      http:
        method: GET
        url: {jq: '@uri "${URL}/users/\(.data.name)"'}
        headers: {x-who: {jq: .data.who}}
- method: binary
  stages: [{name: a, http: {url: {jq: '${URL} + .id'}, body_base64: .data_base64}}]
- method: form
  stages: [{name: a, http: {url: '${URL}/form', headers: {Content-Type: text/plain}, body: .data}}]`).Setenv("URL", url).Start()

	r.cast("default", "default", `340282366920938463463374607431768211455`)
	r.cast("get", "get", `{"name": "a/b?c", "who": "me"}`)
	r.cast("nobody", "get", `{"name": "x"}`)
	r.cast("split", "get", `{"name": "x", "who": "a\r\nX-Other: b"}`)
	r.cast("form", "form", `"a"`)
	for _, id := range []string{"/307", "/302", "/echo"} {
		r.check(r.pub.Cast(t.Context(), lateack.Message{ID: id, Method: "binary", Data: []byte{0, 255}}))
	}
	r.wantResult("default", `[200, "default", 340282366920938463463374607431768211455]`)
	r.wantResult("get", `"GET /users/a%2Fb%3Fc  [me] 32 "`)
	r.wantResult("nobody", `"GET /users/x  [] 32 "`)
	r.wantFailure("split", "dead", "header X-Who: its value has a line break")
	r.wantResult("form", `"POST /form text/plain [] 32 61"`)
	r.wantResult("/307", `"POST /end application/octet-stream [] 32 00ff"`)
	r.wantFailure("/302", "dead", "302 Found")
	r.wantResult("/echo", `{"data_base64": "AP8="}`)
}

func TestYAMLHTTPAnswers(t *testing.T) {
	r := yamlNew(t)
	var mu sync.Mutex
	tries := map[string][]time.Time{} // by path and idempotency key
	url := yamlServe(t, func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		mu.Lock()
		key := req.URL.Path + " " + req.Header.Get("Idempotency-Key")
		tries[key] = append(tries[key], time.Now())
		mu.Unlock()
		switch req.URL.Path {
		case "/hang":
			<-req.Context().Done()
		case "/drop":
			panic(http.ErrAbortHandler)
		case "/huge":
			_, _ = w.Write(make([]byte, lateack.MaxDataSize+1))
		case "/exists":
			http.Error(w, `{"error": "Message already exists"}`, http.StatusBadRequest)
		case "/soft":
			fmt.Fprint(w, `{"error": "Bad source"}`)
		case "/429":
			w.Header().Set("Retry-After", "1")
			fallthrough
		default:
			status, _ := strconv.Atoi(req.URL.Path[1:])
			http.Error(w, "cannot do "+req.RequestURI, status)
		}
	})
	consumer := r.consumer(`
- method: m
  retry: {attempts: 2, initial: 1ms}
  stages:
    - name: a
      http: {url: {jq: '"${URL}/\(.id)?token=secret"'}}
      outcomes:
        - {if: '.response.body.error == "Message already exists"', then: next, output: '"known"'}
        - {if: .response.body.error, then: fail}
- method: hang
  stages: [{name: a, timeout: 50ms, retry: {attempts: 1}, http: {url: '${URL}/hang?secret'}, outcomes: [{then: next}]}]`).
		Setenv("URL", strings.Replace(url, "//", "//user:secret@", 1)).Start()

	for id := range strings.FieldsSeq("404 408 425 429 503 drop huge exists soft") {
		r.cast(id, "m", `{}`)
	}
	r.cast("hang", "hang", `{}`)
	r.wantResult("exists", `"known"`)
	r.wantFailure("soft", "failed", `200 OK: {"error": "Bad source"}`)
	logs := ""
	for id, cause := range map[string]string{
		"404": "404 Not Found: cannot do /404", "408": "408", "425": "425", "429": "429", "503": "503",
		"drop": "POST " + url, "huge": "over the limit of 4194304 bytes", "hang": "POST " + url,
	} {
		logs += r.wantFailure(id, "dead", cause).Error
	}
	if logs += consumer.Stderr(); strings.Contains(logs, "secret") {
		t.Errorf("a secret is shown:\n%s", logs)
	}
	mu.Lock()
	defer mu.Unlock()
	for key, times := range tries {
		path, _, _ := strings.Cut(key, " ")
		if want, ok := map[string]int{"/404": 1, "/408": 2, "/425": 2, "/429": 2, "/503": 2, "/huge": 1}[path]; ok && len(times) != want {
			t.Errorf("%s was tried %d times, want %d", key, len(times), want)
		} else if path == "/429" && times[1].Sub(times[0]) < time.Second {
			t.Errorf("Retry-After was not honoured: %v", times)
		}
	}
}

func TestYAMLHTTPKeepsAConnectionForEachSlot(t *testing.T) {
	r := yamlNew(t)
	const slots = 16
	var (
		requests int
		full     = [2]chan struct{}{make(chan struct{}), make(chan struct{})} // by round
		mu       sync.Mutex
		clients  = map[string]bool{}
	)
	url := yamlServe(t, func(_ http.ResponseWriter, req *http.Request) {
		mu.Lock()
		clients[req.RemoteAddr] = true
		round := full[requests/slots]
		if requests++; requests%slots == 0 {
			close(round)
		}
		mu.Unlock()
		select {
		case <-round:
		case <-t.Context().Done():
		}
	})
	r.consumer(" [{method: m, stages: [{name: a, http: {url: '${URL}'}}]}]").Setenv("URL", url).Start()
	for round := range 2 {
		for i := range slots {
			r.cast(fmt.Sprint(round, i), "m", `{}`)
		}
		for i := range slots {
			r.wantResult(fmt.Sprint(round, i), `null`)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	if len(clients) != slots {
		t.Errorf("two rounds of %d requests used %d connections", slots, len(clients))
	}
}
