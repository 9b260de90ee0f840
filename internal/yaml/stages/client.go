package stages

import (
	"cmp"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// The transport goes on connecting after the try that wanted the connection has ended, so it needs limits of its own.
const connectTimeout = 10 * time.Second

var client = &http.Client{
	Transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout,
		MaxIdleConnsPerHost: 1 << 20, // there are never more than the slots opened
		IdleConnTimeout:     90 * time.Second,
		ForceAttemptHTTP2:   true,
		// A dead HTTP/2 connection would otherwise swallow every later try.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
	},
	CheckRedirect: checkRedirect,
}

// configuredHeaders is the key, in a request's context, of its stage's map of headers.
type configuredHeaders struct{}

func checkRedirect(next *http.Request, via []*http.Request) error {
	first := via[0]
	// A POST that became a GET would lose its body and look like success.
	changed := next.Method != first.Method || next.ContentLength != first.ContentLength
	downgraded := via[len(via)-1].URL.Scheme == "https" && next.URL.Scheme != "https"
	if changed || downgraded || len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	if first.Referer() == "" {
		next.Header.Del("Referer") // it would pass on the query
	}
	if !staysWith(first.URL, next.URL) {
		// Any of them may be a credential. The content type belongs to the body, which goes along.
		configured, _ := first.Context().Value(configuredHeaders{}).(map[string]Text)
		for name := range configured {
			if !strings.EqualFold(name, "Content-Type") {
				next.Header.Del(name)
			}
		}
	}
	return nil
}

// staysWith reports whether next has the origin of first, or is that site's move from http to https.
func staysWith(first, next *url.URL) bool {
	port := func(u *url.URL) string {
		return cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	}
	sameService := next.Scheme == first.Scheme && port(next) == port(first)
	upgraded := first.Scheme == "http" && port(first) == "80" && next.Scheme == "https" && port(next) == "443"
	return strings.EqualFold(first.Hostname(), next.Hostname()) && (sameService || upgraded)
}
