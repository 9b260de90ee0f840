package dashboard_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/dashboard"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// A browser is a tab of headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	// chromedp turns the sandbox off for root, and for nobody else.
	ctx, stop := chromedp.NewExecAllocator(context.Background(), slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(testenv.Need(t, "chromium")), chromedp.WSURLReadTimeout(testenv.Timeout), chromedp.StartTimeout(testenv.Timeout),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.WindowSize(1280, 900),
	})...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	must(t, chromedp.Do(ctx, chromedp.Navigate("about:blank")))
	return browser{t, ctx}
}

// load does something that loads a page, and waits for that.
func (b browser) load(action chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testenv.Timeout)
	defer cancel()
	resp, err := chromedp.RunResponse(ctx, action)
	must(b.t, err)
	if resp.Status != 200 {
		b.t.Fatalf("%s: status %d", resp.URL, resp.Status)
	}
}

func (b browser) eval(script string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](script))
	must(b.t, err)
	return text
}

// tabTo presses Tab until the focus is on an element with this text or label.
func (b browser) tabTo(name string) {
	b.t.Helper()
	for range 40 {
		must(b.t, chromedp.Do(b.ctx, chromedp.KeyEvent(kb.Tab)))
		if b.eval(`document.activeElement.ariaLabel ?? document.activeElement.innerText`) == name {
			return
		}
	}
	b.t.Fatalf("the Tab key never reached %q", name)
}

func (b browser) press(name string) {
	b.t.Helper()
	b.tabTo(name)
	b.load(chromedp.KeyEvent(kb.Enter))
}

// shows checks the visible text, and that no markup of a cast became an element.
func (b browser) shows(parts ...string) {
	b.t.Helper()
	contains(b.t, b.eval(`document.body.innerText`), parts...)
	if made := b.eval(`document.querySelector("mark")?.outerHTML ?? ""`); made != "" {
		b.t.Errorf("a cast's text became an element: %s", made)
	}
}

func TestBrowserFindsAndReplaysByKeyboard(t *testing.T) {
	r := newRig(t)
	const id, key, cause = `../"><mark>id</mark>/.`, `'><mark>key</mark>`, `</pre></a><mark>error</mark> &amp;`
	r.cast(lateack.Message{ID: id, Key: key, Group: key, Data: map[string]string{"Error": cause}, Meta: map[string]any{"h": "x"}}, ledger.Dead)
	r.cast(lateack.Message{ID: "raw", Key: key, Data: []byte(`</pre><mark>data</mark>`)}, ledger.Dead)
	r.kill("bank", 8)
	r.fixed.Store(true)
	b := newBrowser(t)

	for _, path := range []string{"dead", "discard", "casts?state=dead", "search?q=" + url.QueryEscape(key), "casts?key=" + url.QueryEscape(key), ""} {
		b.load(chromedp.Navigate(r.url + path))
		b.shows(cause)
	}
	if display := b.eval(`getComputedStyle(document.querySelector(".tiles")).display`); display != "grid" {
		t.Errorf("the stylesheet did not load: the tiles are laid out as %q", display)
	}
	b.load(chromedp.Navigate(r.url + "search?q=raw"))
	b.shows(`</pre><mark>data</mark>`)

	b.load(chromedp.Navigate(r.url))
	b.tabTo("Find an id, key, group or error")
	b.load(chromedp.KeyEvent(id + kb.Enter))
	b.shows(id, key, cause, `"Error": "`+cause+`"`, "committed prepare", "dead deliver")
	b.press("Replay")
	b.shows("Replayed 1 letter.", id, "replayed deliver")
	r.await(ledger.Filter{IDs: []string{id}, State: ledger.Done}, 1)

	b.press("Dead letters")
	b.press("Replay")
	b.shows("Replayed 8 letters")
	r.await(ledger.Filter{State: ledger.Done}, 9)
}

func TestBrowserShowsAReplayWhileItRuns(t *testing.T) {
	r := newRig(t)
	r.kill("bank", 8)
	r.hang.Store(true)
	handler, err := dashboard.New(dashboard.Config{Ledger: r.ledger})
	must(t, err)
	var ended atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if handler.ServeHTTP(w, req); req.Method == http.MethodPost {
			ended.Store(true)
		}
	}))
	t.Cleanup(server.Close)
	b := newBrowser(t)
	b.load(chromedp.Navigate(server.URL + "/dead"))
	b.tabTo("Replay")
	must(t, chromedp.Do(b.ctx, chromedp.KeyEvent(kb.Enter)))
	testenv.Eventually(t, "the page to show the latest progress, and only that", func() bool {
		text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.body.innerText`)) // fails between pages
		return strings.Contains(text, "Sent 5 of 8 letters") && !strings.Contains(text, "Finding")
	})
	b.press("Stop")
	testenv.Eventually(t, "the replay to end", ended.Load)
	b.shows("3 dead letters")
}
