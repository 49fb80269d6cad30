package httpapi

import (
	"net/http"
	"net/http/httptest"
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
