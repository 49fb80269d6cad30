package httpapi

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

func TestEveryRouteButTheProbesIsGuarded(t *testing.T) {
	const token = "the token"
	bare, locked := serve(t), serve(t, "an older token", token)
	fromAfar := func(a api, call string, headers ...string) int {
		r, w := a.request(call, "", headers...), httptest.NewRecorder()
		r.RemoteAddr = "192.0.2.1:1234"
		a.ServeHTTP(w, r)
		return w.Code
	}
	for _, r := range bare.routes() {
		call := r.method + " " + strings.NewReplacer("{$}", "", "{", "", "...}", "", "}", "").Replace(r.path)
		for _, origin := range []string{"Origin: http://elsewhere.test", "Origin: null", "Origin: http://127.0.0.1:1", "Sec-Fetch-Site: cross-site"} {
			bare.answers(403, call, "", origin)
			locked.answers(403, call, "", origin, "Authorization: Bearer "+token)
		}
		if r.path == "/healthz" || r.path == "/readyz" {
			Equal(t, fromAfar(bare, call), 200)
			Equal(t, fromAfar(locked, call), 200)
			continue
		}
		Equal(t, fromAfar(bare, call), 401)
		Equal(t, fromAfar(bare, call, "X-Forwarded-For: 127.0.0.1"), 401)
		bare.answers(403, call, "", "Host: elsewhere.test")
		for _, wrong := range []string{"X: y", "Authorization: Bearer ", "Authorization: Bearer the toke", "Authorization: Basic " + token} {
			Lacks(t, locked.answers(401, call, "", wrong), token)
		}
	}
	Equal(t, len(bare.node.Status().Topics)+len(locked.node.Status().Topics), 0)
	Equal(t, fromAfar(locked, "GET /v1/status", "Authorization: bearer "+token, "Host: node1:4080"), http.StatusOK)
	bare.answers(200, "GET /v1/status", "", "Origin: http://"+bare.address)
	bare.answers(200, "GET /", "", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document")
	Contains(t, locked.answers(401, "GET /", "", "Accept: text/html"), "needs its API token")
}

func serveTrustingProxy(t *testing.T, tokens ...string) api {
	server := New(startNode(t, "a"), Tokens{Full: tokens}, quiet)
	server.TrustProxy = true
	return listen(t, server)
}

// raw sends a request byte for byte, since Go's client speaks no HTTP/1.0. It returns
// the whole response.
func (a api) raw(lines ...string) string {
	conn := Must(net.Dial("tcp", a.address))
	defer conn.Close()
	Must(io.WriteString(conn, strings.Join(lines, "\r\n")+"\r\n\r\n"))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	Check(a.t, err)
	defer response.Body.Close()
	return string(Must(httputil.DumpResponse(response, true)))
}

func TestAForwardedRequestNeedsATokenUnlessTheProxyIsTrusted(t *testing.T) {
	bare := serve(t)
	trusting := serveTrustingProxy(t)
	locked := serveTrustingProxy(t, "the token")
	const old, current, host = "GET /v1/status HTTP/1.0", "GET /v1/status HTTP/1.1", "Host: 127.0.0.1:4080"
	for _, forwarded := range [][]string{
		{old, host, "Connection: close"}, // nginx with its defaults
		{current, host, "X-Forwarded-For: 127.0.0.1"},
		{current, host, "X-Forwarded-For:"},
		{current, host, "X-Forwarded-Host: muster.test"},
		{current, host, "X-Forwarded-Proto: https"},
		{current, host, "X-Real-IP: 192.0.2.1"},
		{current, host, "Forwarded: for=192.0.2.1"},
		{current, host, "Via: 1.1 proxy"},
	} {
		Contains(t, bare.raw(forwarded...), "401 Unauthorized", "--api-token-file", "--api-trust-proxy")
		Contains(t, trusting.raw(forwarded...), "200 OK")
		Contains(t, locked.raw(forwarded...), "401 Unauthorized")
	}
	for _, direct := range [][]string{
		{old, host},                               // curl --http1.0
		{old, host, "Connection: Keep-Alive"},     // ab -k
		{current, host, "Connection: close"},      // Python's urllib
		{current, host, "Connection: keep-alive"}, // a browser
	} {
		Contains(t, bare.raw(direct...), "200 OK")
	}
	bare.answers(200, "GET /readyz", "", "X-Forwarded-For: 192.0.2.1")

	// Trust reaches neither a page whose name was pointed at loopback, nor another host.
	refusal := trusting.answers(403, "GET /v1/status", "", "Host: elsewhere.test", "X-Forwarded-For: 192.0.2.1")
	Contains(t, refusal, "proxy_set_header Host localhost;")
	fromAfar := trusting.request("GET /v1/status", "", "X-Forwarded-For: 127.0.0.1")
	fromAfar.RemoteAddr = "192.0.2.1:1234"
	recorder := httptest.NewRecorder()
	trusting.ServeHTTP(recorder, fromAfar)
	Equal(t, recorder.Code, http.StatusUnauthorized)
}

func TestThePagesOwnPostPassesAProxy(t *testing.T) {
	a := serve(t, "the token")
	post := func(status int, headers ...string) string {
		t.Helper()
		return a.answers(status, "POST /v1/topics/t", "x", append(headers, "Authorization: Bearer the token")...)
	}
	post(200, "Origin: https://muster.test", "Sec-Fetch-Site: same-origin")
	post(200, "Origin: http://muster.test:8080", "X-Forwarded-Host: muster.test:8080")
	post(200, "Origin: http://muster.test", "X-Forwarded-Host: muster.test, inner.test")
	post(403, "Origin: http://elsewhere.test", "X-Forwarded-Host: muster.test")
	post(403, "Origin: https://other.muster.test", "X-Forwarded-Host: muster.test", "Sec-Fetch-Site: same-site")
	Contains(t, post(403, "Origin: http://muster.test"), "proxy_set_header X-Forwarded-Host $http_host;")
}
