//go:build unix

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

// flakyProxy answers three of every four calls to each route with 502, 503 and 504.
// A publish reaches the node all the same, as when only the answer is lost.
func flakyProxy(t *testing.T, n *rig.Node) *httptest.Server {
	forward := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: n.API.Address}) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	var mu sync.Mutex
	calls := map[string]int{}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		turn := calls[r.Method+r.URL.Path] % 4
		calls[r.Method+r.URL.Path]++
		mu.Unlock()
		if turn == 3 {
			forward.ServeHTTP(w, r)
			return
		}
		if r.Method == http.MethodPost {
			forward.ServeHTTP(httptest.NewRecorder(), r)
		}
		bodies := []string{"<html>Bad Gateway</html>", "", `{"error":{"code":"GatewayTimeout","message":"no answer"}}`}
		http.Error(w, bodies[turn], http.StatusBadGateway+turn)
	}))
	t.Cleanup(proxy.Close)
	return proxy
}

func TestPubAndSubRideOutAProxysErrors(t *testing.T) {
	n := rig.New(t, "a").Up()
	proxy := flakyProxy(t, n)
	via := func(args ...string) Command { return rig.Muster(args...).With("--api", proxy.URL) }
	var lines strings.Builder
	for i := range 50_000 {
		fmt.Fprintln(&lines, i)
	}

	sub := via("sub", "t", "-n", "50002").Start(t)
	via("pub", "t").Fed(lines.String()).Run(t)
	sub.Out.Await(t, "\n49999\n")
	Check(t, n.Stop())
	whole := via("pub", "t", "--whole").Fed("whole").Start(t)
	n.Up()
	whole.Exits(t, 0)
	n.Do("pub", "t", "last").Run(t)

	Equal(t, sub.Code(), 0)
	Equal(t, sub.Out.String() == lines.String()+"whole\nlast\n", true)
	Contains(t, sub.Err.String(), "502 Bad Gateway", "waiting")
}

func TestSubPrintsAMessageThatAHeartbeatFollows(t *testing.T) {
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, `{"type":"message","cursor":"c","data":"aGk="}`+"\n"+`{"type":"heartbeat"}`+"\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	t.Cleanup(node.Close)
	rig.Muster("sub", "t", "--api", node.URL).Start(t).Out.Await(t, "hi\n")
}
