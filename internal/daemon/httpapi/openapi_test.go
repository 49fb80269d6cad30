package httpapi

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

// strict returns the served document, changed so that it refuses any field that it does not name.
func (a api) strict() *openapi3.T {
	doc := Must(openapi3.NewLoader().LoadFromData([]byte(a.answers(200, "GET /openapi.json", ""))))
	Check(a.t, doc.Validate(a.t.Context()))
	var seal func(*openapi3.SchemaRef)
	seal = func(s *openapi3.SchemaRef) {
		if s == nil {
			return
		}
		if seal(s.Value.Items); len(s.Value.Properties) > 0 {
			s.Value.WithoutAdditionalProperties()
		}
		for _, property := range s.Value.Properties {
			seal(property)
		}
	}
	for _, s := range doc.Components.Schemas {
		seal(s)
	}
	return doc
}

func TestTheDocumentHasJustTheRealRoutes(t *testing.T) {
	a := serve(t)
	var real, documented []string
	for _, r := range a.routes() {
		real = append(real, r.method+" "+strings.NewReplacer("{$}", "", "...", "").Replace(r.path)+"?"+r.parameters)
	}
	for path, item := range a.strict().Paths.Map() {
		for method, operation := range item.Operations() {
			var names []string
			for _, p := range operation.Parameters {
				if p.Value.In == "query" {
					names = append(names, p.Value.Name)
				}
			}
			slices.Sort(names)
			documented = append(documented, method+" "+path+"?"+strings.Join(names, " "))
		}
	}
	slices.Sort(real)
	slices.Sort(documented)
	Equal(t, fmt.Sprint(documented), fmt.Sprint(real))
}

func TestRepliesMatchTheDocument(t *testing.T) {
	a := serve(t)
	doc := a.strict()
	router := Must(legacy.NewRouter(doc))
	check := func(a api, status int, call, body string) {
		t.Helper()
		r := a.request(call, body)
		response, err := a.client.RoundTrip(r)
		Check(t, err)
		defer response.Body.Close()
		Equal(t, response.StatusCode, status)
		route, params, err := router.FindRoute(r)
		Check(t, err)
		if err := openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: &openapi3filter.RequestValidationInput{Request: r, Route: route, PathParams: params},
			Status:                 status, Header: response.Header, Body: io.NopCloser(response.Body),
			Options: &openapi3filter.Options{IncludeResponseStatus: true, ExcludeResponseBody: call == "GET /"},
		}); err != nil {
			t.Fatalf("%s: %v", call, err)
		}
	}
	// First with every list empty, and then at a node that has some of everything.
	check(a, 200, "GET /v1/status", "")
	check(a, 200, "GET /v1/peers", "")
	b := serveNode(t, startNode(t, "b", a.node.Addresses()[0], "/ip4/127.0.0.1/tcp/1"))
	Eventually(t, func() error { return Expect(len(b.node.Status().Warnings) > 0, "no warning") })
	check(b, 200, "POST /v1/topics/t", "x")
	check(b, 504, "POST /v1/topics/t?acks=2&timeout=1ms", "x")
	check(b, 400, "POST /v1/topics/t?acks=x", "x")
	check(b, 200, "POST /v1/connect", fmt.Sprintf(`{"ids": [%q]}`, a.node.ID()))
	check(b, 502, "POST /v1/connect", fmt.Sprintf(`{"ids": [%q], "addresses": [%q]}`, ID("nobody"), a.node.Addresses()[0]))
	check(b, 400, "POST /v1/connect", `{"need": -1}`)
	check(b, 200, "POST /v1/peers/a/ping", "x")
	check(b, 404, "DELETE /v1/peers/nobody", "")
	check(b, 200, "PUT /v1/tags/role", "api")
	check(b, 200, "PUT /v1/values/k?ttl=1h", "x")
	check(b, 200, "PUT /v1/values/l", "x")
	check(b, 200, "POST /v1/services/ping", "x")
	check(b, 200, "POST /v1/services/ping?all=true", "x")
	check(b, 409, "DELETE /v1/members/a", "")
	check(b, 200, "POST /v1/documents?for=a", "x")
	check(b, 504, "POST /v1/documents?copies=3", "y")
	check(b, 200, "GET /v1/documents?limit=1", "")
	check(b, 200, "GET /v1/documents/"+hashOf("x"), "")
	check(b, 200, "DELETE /v1/documents/"+hashOf("x"), "")
	check(b, 200, "PUT /v1/readers/r", `{"topic": "t", "cursor": ""}`)
	check(b, 200, "GET /v1/readers", "")
	check(b, 200, "DELETE /v1/readers/r", "")
	gone := ID("gone").String()
	check(b, 200, "PUT /v1/bans/"+gone+"?purge=true", "")
	check(b, 200, "GET /v1/bans", "")
	check(b, 200, "GET /v1/bans/a", "")
	check(b, 200, "DELETE /v1/bans/"+gone, "")
	check(b, 200, "GET /v1/audit", "")
	b.Reload = func() (muster.Reloaded, error) {
		return muster.Reloaded{Changed: []string{"tag"}, NeedsRestart: []string{}}, nil
	}
	check(b, 200, "POST /v1/reload", "")
	for _, path := range []string{
		"/", "/healthz", "/readyz", "/metrics", "/openapi.json", "/v1/status", "/v1/peers", "/v1/members", "/v1/topics", "/v1/values?limit=1", "/v1/values/k",
	} {
		check(b, 200, "GET "+path, "")
	}
	gap := new(lineEncoder).append(nil, muster.Message{Topic: "t", From: ID("a"), Gap: &muster.Gap{First: 1, Last: 2}})
	for _, c := range [][2]string{
		{"Line", b.open("/v1/topics/t").text()},
		{"Line", b.open("/v1/topics/t?encoding=text").text()},
		{"Line", string(gap)},
		{"ValueLine", b.open("/v1/values?watch=true").text()},
		{"Event", b.open("/v1/events?from=oldest").text()},
	} {
		var value map[string]any
		Check(t, json.Unmarshal([]byte(c[1]), &value))
		Check(t, doc.Components.Schemas[c[0]].Value.VisitJSON(value))
	}
	check(b, 200, "DELETE /v1/topics/t", "")
	check(b, 200, "DELETE /v1/peers/a", "")
}

func TestMetrics(t *testing.T) {
	a := serve(t)
	b := startNode(t, "b\"}<script>", a.node.Addresses()...)
	Must(b.PublishBatch(t.Context(), "t", make([][]byte, 3)))
	a.open("/v1/topics/t").next()
	metrics := a.answers(200, "GET /metrics", "")
	Contains(t, metrics, `muster_peers{state="connected"} 1`, `muster_messages_received_total{topic="t"} 3`, `muster_lag_messages{topic="t"} 0`,
		`muster_gaps_total{topic="t"} 0`, `muster_log_bytes{topic="t"}`, `muster_dials_total{outcome="wrong-secret"} 0`, `muster_lookups_total{outcome="failed"} 0`,
		`muster_members{state="failed"} 0`, "muster_values 0", "muster_documents_short 0", `muster_document_disk_bytes{kind="cached"} 0`)
	Lacks(t, metrics, "<script>", b.ID().String())
}
