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
	needs        role
	handle       http.HandlerFunc
	parameters   string // of the query, between spaces
}

func (s *Server) routes() []route {
	return []route{
		{"GET", "/healthz", nobody, s.health, ""},
		{"GET", "/readyz", nobody, s.ready, ""},
		{"GET", "/metrics", monitor, metricsHandler(s.node).ServeHTTP, ""},
		{"GET", "/{$}", monitor, func(w http.ResponseWriter, _ *http.Request) { dashboard.Write(w, http.StatusOK) }, ""},
		{"GET", "/openapi.json", monitor, s.describe, ""},
		{"GET", "/v1/status", monitor, s.status, ""},
		{"GET", "/v1/peers", monitor, s.peers, ""},
		{"DELETE", "/v1/peers/{peer}", full, s.forget, ""},
		{"POST", "/v1/peers/{peer}/{service}", full, s.request, "timeout"},
		{"POST", "/v1/connect", full, s.connect, ""},
		{"GET", "/v1/events", monitor, s.events, "from"},
		{"GET", "/v1/members", monitor, s.members, "service tag"},
		{"DELETE", "/v1/members/{member}", full, s.removeMember, ""},
		{"PUT", "/v1/tags/{key...}", full, s.setTag, ""},
		{"DELETE", "/v1/tags/{key...}", full, s.deleteTag, ""},
		{"POST", "/v1/services/{service...}", full, s.call, "all tag timeout"},
		{"GET", "/v1/values", reader, s.values, "limit prefix watch"},
		{"PUT", "/v1/values/{key...}", full, s.setValue, "ttl"},
		{"GET", "/v1/values/{key...}", reader, s.getValue, ""},
		{"DELETE", "/v1/values/{key...}", full, s.deleteValue, ""},
		{"GET", "/v1/documents", reader, s.documents, "limit"},
		{"POST", "/v1/documents", full, s.putDocument, "copies for keep-for"},
		{"GET", "/v1/documents/{hash}", reader, s.getDocument, ""},
		{"DELETE", "/v1/documents/{hash}", full, s.removeDocument, ""},
		{"GET", "/v1/topics", monitor, s.topics, ""},
		{"POST", "/v1/topics/{topic...}", full, s.publish, "acks split stream sync timeout"},
		{"GET", "/v1/topics/{topic...}", reader, s.subscribe, "after encoding from last reader since until"},
		{"DELETE", "/v1/topics/{topic...}", full, s.unfollow, ""},
		{"GET", "/v1/readers", monitor, s.readers, "limit"},
		{"PUT", "/v1/readers/{name...}", full, s.commitReader, ""},
		{"DELETE", "/v1/readers/{name...}", full, s.removeReader, ""},
		{"GET", "/v1/bans", monitor, s.bans, ""},
		{"GET", "/v1/bans/{peer}", monitor, s.subject, "unban"},
		{"PUT", "/v1/bans/{peer}", full, s.ban, "purge"},
		{"DELETE", "/v1/bans/{peer}", full, s.unban, ""},
		{"GET", "/v1/audit", monitor, s.audit, "limit"},
		{"POST", "/v1/reload", full, s.reload, ""},
	}
}

func (route route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if has := roleOf(r); has < route.needs {
		fail(w, beyondRole(has, route.needs))
		return
	}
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
	for _, method := range []string{"GET", "POST", "PUT", "DELETE"} {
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
