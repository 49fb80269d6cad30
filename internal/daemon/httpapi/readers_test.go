package httpapi

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

// toEnd returns each message's topic and text, and the type of any other line.
func (a api) toEnd(path string, headers ...string) (all string) {
	a.t.Helper()
	for text := range strings.Lines(a.answers(200, "GET "+path+"&until=end&encoding=text", "", headers...)) {
		if l := decode(text); l.Type == "message" {
			all += l.Topic + ":" + l.Text + " "
		} else {
			all += l.Type
		}
	}
	return all
}

func TestWhereAStreamStartsAndEnds(t *testing.T) {
	t.Parallel()
	a := serve(t)
	a.answers(200, "POST /v1/topics/t?split=lines", "1\n2")
	since := time.Now().In(time.FixedZone("", 3600)).Format(time.RFC3339Nano)
	a.answers(200, "POST /v1/topics/t", "3")
	first := a.open("/v1/topics/t").next().Cursor
	for query, want := range map[string]string{
		"last=1": "t:3 end", "since=" + since: "t:3 end", "since=1d": "t:1 t:2 t:3 end", "from=now": "end",
		"last=1&after=" + first: "t:2 t:3 end",
	} {
		Equal(t, a.toEnd("/v1/topics/t?"+query), want)
	}
	for _, query := range []string{"last=-1", "last=", "since=5", "since=2026-01-01", "since=5m&last=1", "from=now&last=1", "until=now", "reader="} {
		Contains(t, a.answers(400, "GET /v1/topics/t?"+query, ""), strings.Split(query, "=")[0])
	}
}

func TestAStreamThatIsCutShortDoesNotLookWhole(t *testing.T) {
	t.Parallel()
	a := serve(t)
	Must(a.node.PublishBatch(t.Context(), "t", slices.Repeat([][]byte{make([]byte, 200<<10)}, 200)))
	stream := a.open("/v1/topics/t?until=end")
	Check(t, a.node.Unfollow("t"))
	rest, err := io.ReadAll(stream)
	Is(t, err, io.ErrUnexpectedEOF)
	Equal(t, strings.Contains(string(rest), `{"type":"end"}`), false)
}

func TestOnlyAPutMovesANamedReader(t *testing.T) {
	t.Parallel()
	a := serve(t)
	a.answers(200, "POST /v1/topics/jobs.1?split=lines", "1\n2")
	older := a.open("/v1/topics/jobs.*?reader=team/a")
	first := older.next()
	older.next()
	Contains(t, a.answers(200, "GET /v1/readers", ""), `"name":"team/a","topic":"jobs.1"`, `"lag":2`)
	a.answers(200, "PUT /v1/readers/team/a", fmt.Sprintf(`{"topic": %q, "cursor": %q}`, first.Topic, first.Cursor))
	a.answers(200, "POST /v1/topics/jobs.2", "3")
	Equal(t, older.next().Topic, "jobs.2")
	Contains(t, a.answers(200, "GET /metrics", ""), `muster_reader_lag_messages{reader="team/a",topic="jobs.*"} 2`)

	Equal(t, a.toEnd("/v1/topics/jobs.1?reader=team/a"), "jobs.1:2 end")
	Contains(t, older.text(), `"reader-taken"`)
	a.answers(409, "PUT /v1/readers/"+older.header.Get("Muster-Lease"), `{"topic": "jobs.1", "cursor": ""}`)
	a.answers(400, "PUT /v1/readers/team/a", `{"topic": "jobs.1", "cursur": "x"}`)
	a.answers(400, "HEAD /v1/topics/jobs.1?reader=team/a", "")
	a.answers(200, "DELETE /v1/readers/team/a", "")
	a.answers(404, "DELETE /v1/readers/team/a", "")
}

func TestAReadTokenCannotUseANamedReader(t *testing.T) {
	t.Parallel()
	a := serve(t)
	a.answers(200, "POST /v1/topics/t", "1")
	a.SetTokens(Tokens{Full: []string{"full"}, Read: []string{"read"}})
	a.answers(403, "GET /v1/topics/t?reader=r", "", "Authorization: Bearer read")
	Equal(t, a.toEnd("/v1/topics/t?last=1", "Authorization: Bearer read"), "t:1 end")
}

func TestEachLineNamesItsOwnTopic(t *testing.T) {
	var encoder lineEncoder
	for _, topic := range []string{"a", "b"} {
		Equal(t, decode(string(encoder.append(nil, muster.Message{Topic: topic, Gap: new(muster.Gap)}))).Topic, topic)
	}
}

func TestAnEndThatMayNotBeTheTopicsSaysSo(t *testing.T) {
	t.Parallel()
	a := serve(t)
	b := startNode(t, "b", a.node.Addresses()...)
	Must(b.Publish(t.Context(), "t", nil))
	a.open("/v1/topics/t").next()
	doubt := func() string { return a.open("/v1/topics/t?until=end").header.Get("Muster-Incomplete") }
	Equal(t, doubt(), "")
	Check(t, b.Close())
	Eventually(t, func() error { return Expect(strings.Contains(doubt(), "out of reach"), "it says nothing") })
}
