package httpapi

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func TestAnIdleStreamCarriesAHeartbeat(t *testing.T) {
	a := serve(t)
	a.heartbeat = 20 * time.Millisecond
	for _, path := range []string{"/v1/topics/t", "/v1/events?from=now"} {
		for header, want := range map[string]string{"Accept: */*": `{"type":"heartbeat"}`, "Accept: text/event-stream": ": heartbeat"} {
			stream := a.open(path, header)
			for beats := 0; beats < 2; {
				if stream.text() == want {
					beats++
				}
			}
		}
	}

	stream := a.open("/v1/topics/t?encoding=text")
	Equal(t, stream.next().Type, "heartbeat")
	a.answers(200, "POST /v1/topics/t", "still live")
	for l := stream.next(); l.Text != "still live"; l = stream.next() {
		Equal(t, l.Type, "heartbeat")
	}
}

func TestSyncIsAYesOrANo(t *testing.T) {
	a := serve(t)
	Contains(t, a.answers(200, "POST /v1/topics/t?sync=true", "1"), `"seq":1`)
	Contains(t, a.answers(200, "POST /v1/topics/t?sync=false", "2"), `"seq":2`)
	Contains(t, a.answers(400, "POST /v1/topics/t?sync=please", "3"), "sync=true")
}

func TestALargeMessageReadsLikeASmallOne(t *testing.T) {
	a := serve(t)
	text := strings.Repeat("é\"\n😀<", 100_000)
	binary := text + "\xff"
	a.answers(200, "POST /v1/topics/t", text)
	a.answers(200, "POST /v1/topics/t", binary)
	a.answers(200, "POST /v1/topics/t", "small")

	asText := a.open("/v1/topics/t?encoding=text")
	first := asText.next()
	Equal(t, first.Text == text && first.Seq == 1 && first.From == a.node.ID().String(), true)
	Equal(t, string(asText.next().Data) == binary, true)
	Equal(t, asText.next().Text, "small")
	Equal(t, string(a.open("/v1/topics/t?after="+first.Cursor).next().Data) == binary, true)

	m, body, err := Must(a.node.NewReader(Context(t), "t")).NextStream(Context(t))
	Check(t, err)
	Equal(t, m.Data == nil && string(Must(io.ReadAll(body))) == text, true)
}

func TestALateMessageSaysSo(t *testing.T) {
	m := muster.Message{Topic: "t", From: ID("a"), Time: time.Unix(1, 0)}
	Lacks(t, string(new(lineEncoder).append(nil, m)), "late")
	m.Late = true
	Contains(t, string(new(lineEncoder).append(nil, m)), `"late":true,"data":""}`)
}
