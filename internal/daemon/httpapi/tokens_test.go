package httpapi

import (
	"io"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

const (
	asFull    = "Authorization: Bearer to-change"
	asReader  = "Authorization: Bearer to-read"
	asMonitor = "Authorization: Bearer to-monitor"
)

var allTokens = Tokens{Full: []string{"to-change"}, Read: []string{"to-read"}, Monitor: []string{"to-monitor"}}

func TestALesserTokenGets403PastItsRights(t *testing.T) {
	a := listen(t, New(startNode(t, "a"), allTokens, quiet))
	a.answers(200, "POST /v1/topics/t", "a message", asFull)
	a.answers(200, "PUT /v1/values/k", "a value", asFull)
	a.answers(200, "POST /v1/documents", "a document", asFull)

	fill := strings.NewReplacer("{peer}", "a", "{member}", "a", "{service}", "ping", "{service...}", "ping", "{key...}", "k", "{topic...}", "t", "{hash}", hashOf("a document"), "{$}", "")
	for _, r := range a.routes() {
		call := r.method + " " + fill.Replace(r.path)
		isData := strings.HasPrefix(r.path, "/v1/values") || strings.HasPrefix(r.path, "/v1/topics/") || strings.HasPrefix(r.path, "/v1/documents")
		switch {
		case r.method != "GET":
			a.answers(403, call, "", asReader)
			a.answers(403, call, "", asMonitor)
		case isData:
			a.answers(403, call, "", asMonitor)
			a.answers(403, "HEAD "+fill.Replace(r.path), "", asMonitor)
			a.open(fill.Replace(r.path), asReader)
		default:
			Equal(t, a.open(fill.Replace(r.path), asMonitor).header.Get("Muster-Role"), "monitor")
		}
	}
	Equal(t, string(a.open("/v1/topics/t", asReader).next().Data), "a message")
}

func TestAReadTokenCreatesNoTopic(t *testing.T) {
	a := listen(t, New(startNode(t, "a"), allTokens, quiet))
	Contains(t, a.answers(404, "GET /v1/topics/misspelt?from=now", "", asReader), "not-followed")
	a.answers(404, "HEAD /v1/topics/misspelt", "", asReader)
	Equal(t, len(a.node.Status().Topics), 0)
}

func TestWithOnlyAMonitorTokenLoopbackKeepsItsRights(t *testing.T) {
	a := listen(t, New(startNode(t, "a"), Tokens{Monitor: allTokens.Monitor}, quiet))
	a.answers(200, "POST /v1/topics/t", "x")
	a.answers(403, "POST /v1/topics/t", "x", asMonitor)
	a.answers(401, "POST /v1/topics/t", "x", "Authorization: Bearer withdrawn")
	a.answers(401, "GET /metrics", "", "Via: a proxy")
	a.answers(200, "GET /metrics", "", "Via: a proxy", asMonitor)
}

func TestATokenThatIsWithdrawnLosesItsStreams(t *testing.T) {
	a := listen(t, New(startNode(t, "a"), allTokens, quiet))
	stays := a.open("/v1/topics/t", asFull)
	var withdrawn []lines
	for _, path := range []string{"/v1/topics/t", "/v1/values?watch=true", "/v1/events"} {
		withdrawn = append(withdrawn, a.open(path, asReader))
	}
	a.SetTokens(Tokens{Full: []string{"another", "to-change"}, Monitor: allTokens.Read})
	for _, stream := range withdrawn {
		Must(io.ReadAll(stream))
	}
	a.answers(200, "POST /v1/topics/t", "x", asFull)
	Equal(t, string(stays.next().Data), "x")
}
