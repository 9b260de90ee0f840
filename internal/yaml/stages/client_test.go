package stages

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"time"
)

func TestWhereARedirectTakesConfiguredHeaders(t *testing.T) {
	ctx := context.WithValue(t.Context(), configuredHeaders{}, map[string]Text{"x-api-key": {}})
	request := func(url string) *http.Request {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			t.Fatal(err)
		}
		req.Header.Set("X-Api-Key", "hush")
		return req
	}
	for _, redirect := range []struct{ from, to, want string }{
		{"https://a.example/x", "https://A.example:443/y", "kept"},
		{"http://a.example", "https://a.example", "kept"},
		{"https://a.example", "https://a.example:8443", "dropped"},
		{"https://a.example", "https://sub.a.example", "dropped"},
		{"https://a.example", "http://a.example", "not followed"},
	} {
		next := request(redirect.to)
		err := checkRedirect(next, []*http.Request{request(redirect.from)})
		got := "kept"
		if errors.Is(err, http.ErrUseLastResponse) {
			got = "not followed"
		} else if next.Header.Get("X-Api-Key") == "" {
			got = "dropped"
		}
		if got != redirect.want {
			t.Errorf("%+v: %s", redirect, got)
		}
	}
}

// The try ends first, and the transport goes on with the handshake by itself.
func TestAHandshakeThatNeverEndsLeavesNoSocket(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	try, endTry := context.WithCancel(t.Context())
	closed := make(chan error, 1)
	go func() {
		conn, err := listener.Accept()
		endTry()
		if err == nil {
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(3 * time.Minute)) // only so that a leak fails the test
			_, err = io.Copy(io.Discard, conn)
		}
		closed <- err
	}()

	req, err := http.NewRequestWithContext(try, http.MethodGet, "https://"+listener.Addr().String(), nil)
	if err != nil {
		t.Fatal(err)
	}
	if resp, err := client.Do(req); err == nil {
		resp.Body.Close()
		t.Fatal("a silent server answered")
	}
	if err := <-closed; err != nil {
		t.Errorf("the socket was not closed: %v", err)
	}
}
