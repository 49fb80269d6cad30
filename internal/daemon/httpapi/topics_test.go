package httpapi

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

func TestPublishAndRead(t *testing.T) {
	a := serve(t)
	Contains(t, a.answers(200, "POST /v1/topics/a/b", "x=1&y=2", "Content-Type: application/x-www-form-urlencoded"), `"seq":1`, a.node.ID().String())
	Contains(t, a.answers(200, "POST /v1/topics/a/b?split=lines", "one\r\n\n\xff\nlast"), `"seq":5`, `"count":4`)
	all := a.open("/v1/topics/a/b")
	first := all.next()
	Equal(t, fmt.Sprint(first.Type, " ", first.Topic, " ", first.Seq, " ", string(first.Data)), "message a/b 1 x=1&y=2")

	rest := a.open("/v1/topics/a%2Fb?encoding=text&after=" + first.Cursor)
	Equal(t, rest.next().Text, "one")
	Contains(t, rest.text(), `"text":""`)
	Equal(t, string(rest.next().Data), "\xff")
	Equal(t, rest.next().Text, "last")

	now := a.open("/v1/topics/a/b?from=now")
	for range 2 {
		Contains(t, a.answers(200, "POST /v1/topics/a/b", "new", "Idempotency-Key: k"), `"seq":6`)
	}
	Equal(t, now.next().Seq, 6)
	Equal(t, a.open("/v1/topics/a/b?after="+now.header.Get("Muster-Cursor")).next().Seq, 6)

	a.answers(200, "DELETE /v1/topics/a/b", "")
	Contains(t, now.text(), `"type":"error"`, "unfollowed")
	Contains(t, a.answers(409, "GET /v1/topics/a/b?after="+first.Cursor, ""), `"code":"cursor"`)
}

func TestServerSentEventsResume(t *testing.T) {
	a := serve(t)
	const sse = "Accept: text/event-stream"
	events := a.open("/v1/topics/t?from=now", sse)
	Equal(t, events.text()+events.text(), "id: "+events.header.Get("Muster-Cursor"))
	a.answers(200, "POST /v1/topics/t?split=lines", "one\ntwo\n")
	Equal(t, events.header.Get("Content-Type"), "text/event-stream")
	id, data := strings.TrimPrefix(events.text(), "id: "), decode(strings.TrimPrefix(events.text(), "data: "))
	Equal(t, id+events.text(), data.Cursor)
	again := a.open("/v1/topics/t?from=now", sse, "Last-Event-ID: "+id)
	again.text()
	Equal(t, string(decode(strings.TrimPrefix(again.text(), "data: ")).Data), "two")
}

func TestEventsStream(t *testing.T) {
	a := serve(t)
	events := a.open("/v1/events")
	b := startNode(t, "b", a.node.Addresses()...)
	Check(t, b.Close())
	for _, want := range []string{"joined b", "left b"} {
		e := events.next()
		for e.Type == "member" {
			e = events.next()
		}
		Equal(t, e.Type+" "+e.Name, want)
	}
	Equal(t, a.open("/v1/events?from=oldest").next().Type, "ready")
}

func TestWhatIsRefused(t *testing.T) {
	a := serve(t)
	for _, c := range []struct {
		status           int
		call, body, says string
	}{
		{413, "POST /v1/topics/t", strings.Repeat("x", 1<<20+1), "too-large"},
		{413, "POST /v1/topics/t?split=lines", "ok\n" + strings.Repeat("x", 1<<20+1), "too-large"},
		{413, "POST /v1/topics/t?split=lines", strings.Repeat("\n", maxMessages+1), "lines"},
		{400, "POST /v1/topics/%2E%2E%2Fx", "", "topic name"},
		{400, "POST /v1/topics/", "", "topic name"},
		{400, "POST /v1/topics/t?acks=some", "", "acks"},
		{400, "POST /v1/topics/t?acks=-1", "", "acks"},
		{400, "POST /v1/topics/t?timeout=1y", "", "timeout"},
		{400, "POST /v1/topics/t?split=words", "", "split=lines"},
		{400, "GET /v1/topics/t?after=nonsense", "", "cursor"},
		{400, "GET /v1/topics/t?from=then", "", "now or oldest"},
		{400, "POST /v1/connect", "{", "must be JSON"},
		{400, "POST /v1/connect", `{"ids": ["a"]}`, "not a node ID"},
		{400, "POST /v1/connect", `{"address": ["a"]}`, "addresses"},
		{400, "POST /v1/topics/t?ack=1", "", "acks"},
		{400, "GET /v1/topics/t?cursor=x", "", "after"},
		{400, "POST /v1/topics/t?Acks=1", "", "acks"},
		{400, "POST /v1/topics/t?acks=1;timeout=1s", "", "join them with"},
		{400, "POST /v1/connect?timeout=1s", "{}", "takes none"},
		{404, "POST /v1/peers/nobody/ping?_=1", "", "unknown-peer"},
		{404, "POST /v1/peers/nobody/ping", "", "unknown-peer"},
		{404, "POST /v1/peers/a/nothing", "", "unknown-service"},
		{404, "GET /v2/status", "", "not-found"},
		{405, "PUT /v1/status", "", "use GET"},
	} {
		Contains(t, a.answers(c.status, c.call, c.body), `{"error":{"code":`, c.says)
	}
	Equal(t, len(a.node.Status().Topics), 0)
	Contains(t, a.answers(504, "POST /v1/topics/t?acks=1&timeout=10ms", "x"), "may still arrive", `"seq":1`)
}

func TestANodeThatIsStoppingRefusesAPublish(t *testing.T) {
	a := serve(t)
	Check(t, a.node.Close())
	Contains(t, a.answers(503, "POST /v1/topics/t", "refused"), `"draining"`, "stopping")
}
