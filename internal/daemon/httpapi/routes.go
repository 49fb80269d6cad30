package httpapi

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/internal/daemon/dashboard"
)

// route is one line of the API. A test holds the OpenAPI document to the list.
type route struct {
	method, path string
	handle       http.HandlerFunc
	parameters   string // of the query, between spaces
}

func (s *Server) routes() []route {
	return []route{
		{"GET", "/healthz", s.health, ""},
		{"GET", "/readyz", s.ready, ""},
		{"GET", "/metrics", metricsHandler(s.node).ServeHTTP, ""},
		{"GET", "/{$}", func(w http.ResponseWriter, _ *http.Request) { dashboard.Write(w, http.StatusOK) }, ""},
		{"GET", "/openapi.json", s.describe, ""},
		{"GET", "/v1/status", s.status, ""},
		{"GET", "/v1/peers", s.peers, ""},
		{"DELETE", "/v1/peers/{peer}", s.forget, ""},
		{"POST", "/v1/peers/{peer}/{service}", s.request, "timeout"},
		{"POST", "/v1/connect", s.connect, ""},
		{"GET", "/v1/events", s.events, "from"},
		{"POST", "/v1/topics/{topic...}", s.publish, "acks split sync timeout"},
		{"GET", "/v1/topics/{topic...}", s.subscribe, "after encoding from"},
		{"DELETE", "/v1/topics/{topic...}", s.unfollow, ""},
	}
}

func (route route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := route.checkQuery(r.URL.RawQuery); err != nil {
		fail(w, err)
		return
	}
	route.handle(w, r)
}

// checkQuery refuses what would otherwise be ignored: ack for acks would claim a
// safety that was not given, and cursor for after would repeat every message.
func (route route) checkQuery(raw string) error {
	if raw == "" || !strings.HasPrefix(route.path, "/v1/") {
		return nil
	}
	query, err := url.ParseQuery(raw)
	if err != nil {
		return invalid("the query cannot be read; escape its values, and join them with &: %.80v", err)
	}
	known := strings.Fields(route.parameters)
	for name := range query {
		// Scripts add such names to get past caches.
		if !slices.Contains(known, name) && !strings.HasPrefix(name, "_") {
			return invalid("there is no parameter %.40q; this route takes %s", name, cmp.Or(strings.Join(known, ", "), "none"))
		}
	}
	return nil
}

func (s *Server) noRoute(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{"GET", "POST", "DELETE"} {
		probe := r.Clone(r.Context())
		probe.Method = method
		if _, pattern := s.mux.Handler(probe); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		fail(w, problem{http.StatusNotFound, "not-found", "there is no such route; /openapi.json lists them"})
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	fail(w, problem{http.StatusMethodNotAllowed, "method-not-allowed", "use " + strings.Join(allowed, " or ") + " here"})
}
