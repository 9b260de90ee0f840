package integration_test

import (
	"compress/gzip"
	"fmt"
	"net/http"
	"testing"
)

func TestServersThatCompressOrRedirect(t *testing.T) {
	r := yamlNew(t)
	showHeaders := func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, req.Header["X-Api-Key"], req.Header["Authorization"], req.Header["Referer"])
	}
	elsewhere := yamlServe(t, showHeaders)
	url := yamlServe(t, func(w http.ResponseWriter, req *http.Request) {
		switch req.URL.Path {
		case "/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			defer zipped.Close()
			fmt.Fprint(zipped, `{"error": "declined"}`)
		case "/brotli":
			w.Header().Set("Content-Encoding", "br")
			fmt.Fprint(w, "unreadable")
		case "/away":
			http.Redirect(w, req, elsewhere, http.StatusTemporaryRedirect)
		case "/nearby":
			http.Redirect(w, req, "/show", http.StatusTemporaryRedirect)
		default:
			showHeaders(w, req)
		}
	})
	r.consumer(`
- method: m
  stages:
    - name: a
      http:
        url: {jq: '${URL} + .id + "?token=hush"'}
        headers: {Accept-Encoding: 'gzip, br', X-Api-Key: key, Authorization: token}`).Setenv("URL", url).Start()

	for _, id := range []string{"/gzip", "/brotli", "/away", "/nearby"} {
		r.cast(id, "m", "{}")
	}
	r.wantResult("/gzip", `{"error": "declined"}`)
	r.wantFailure("/brotli", "dead", `the content encoding "br"`)
	r.wantResult("/away", `"[] [] []"`)
	r.wantResult("/nearby", `"[key] [token] []"`)
}
