package httpapi

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

// upstream is a request whose body is still being sent.
type upstream struct {
	*net.TCPConn
	t testing.TB
}

func (a api) startStream(query, headers string) upstream {
	conn := Must(new(net.Dialer).DialContext(a.t.Context(), "tcp", a.address))
	a.t.Cleanup(func() { _ = conn.Close() })
	Must(fmt.Fprintf(conn, "POST /v1/topics/t?stream=true&%s HTTP/1.1\r\nHost: localhost\r\n%sTransfer-Encoding: chunked\r\n\r\n", query, headers))
	return upstream{conn.(*net.TCPConn), a.t}
}

func (u upstream) send(chunk string) { Must(fmt.Fprintf(u, "%x\r\n%s\r\n", len(chunk), chunk)) }

func (u upstream) answer(status int, parts ...string) {
	u.t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(u), nil)
	Check(u.t, err)
	defer response.Body.Close()
	Contains(u.t, fmt.Sprint(response.StatusCode, " ", string(Must(io.ReadAll(response.Body)))), append(parts, fmt.Sprint(status, " {"))...)
}

func TestBinaryMessagesInOneBody(t *testing.T) {
	t.Parallel()
	a := serve(t)
	messages := a.open("/v1/topics/t")
	for _, how := range []string{"", "&stream=true"} {
		for split, body := range map[string]string{"length": "\x00\x00\x00\x02\xff\n\x00\x00\x00\x00", "base64": "/wo=\n\n"} {
			Contains(t, a.answers(200, "POST /v1/topics/t?split="+split+how, body), `"count":2`)
			Equal(t, fmt.Sprintf("%q %q", messages.next().Data, messages.next().Data), `"\xff\n" ""`)
		}
	}
	Contains(t, a.answers(400, "POST /v1/topics/t?split=base64", "YQ==\n?\n"), "none is published", "message 2")
	Contains(t, a.answers(400, "POST /v1/topics/t?split=length", "\x00\x00\x00\x09short"), "message 1", "big-endian")
	Contains(t, a.answers(400, "POST /v1/topics/t?stream=true", "a"), "split=lines")
	Contains(t, a.answers(400, "POST /v1/topics/t?stream=true&split=lines", "a", "Idempotency-Key: k"), "idempotency key")
	a.answers(200, "POST /v1/topics/t", "next")
	Equal(t, string(messages.next().Data), "next")
}

func TestAStreamPublishesEachMessageAsItArrives(t *testing.T) {
	t.Parallel()
	a := serve(t)
	messages := a.open("/v1/topics/t?encoding=text")
	u := a.startStream("split=lines&sync=true", "")
	u.send("one\ntw")
	Equal(t, messages.next().Text, "one")
	u.send("o\nthree")
	Equal(t, messages.next().Text, "two")
	u.send("")
	u.answer(200, `"count":3`)
	Equal(t, messages.next().Text, "three")
}

func TestAStreamThatFailsSaysHowFarItGot(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fail   func(api, upstream)
		status int
	}{
		"it breaks off":     {func(_ api, u upstream) { Check(t, u.CloseWrite()) }, 408},
		"a bad message":     {func(_ api, u upstream) { u.send("?\nYQ==\n") }, 400},
		"a large message":   {func(a api, u upstream) { u.send(strings.Repeat("AAAA", a.maxBody/3) + "\n") }, 413},
		"the token is gone": {func(a api, _ upstream) { a.SetTokens(Tokens{Full: []string{"another token"}}) }, 408},
		"the node stops":    {func(a api, _ upstream) { Check(t, a.Close()) }, 503},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := serve(t, "the token")
			reader := Must(a.node.NewReader(t.Context(), "t"))
			u := a.startStream("split=base64", "Authorization: Bearer the token\r\n")
			u.send("b25l\nY3V0")
			Equal(t, string(Must(reader.Next(Context(t))).Data), "one")
			c.fail(a, u)
			u.answer(c.status, `"count":1`)
			Equal(t, Must(a.node.Publish(t.Context(), "t", nil)).Seq, 2)
		})
	}
}

func TestStreamsAreBounded(t *testing.T) {
	t.Parallel()
	a := serve(t)
	Check(t, a.streams.Acquire(t.Context(), streamsBudget))
	Contains(t, a.answers(503, "POST /v1/topics/t?split=lines&stream=true", "a"), "too many streams")
}

func TestMissingAcksDoNotHideWhyAStreamEnded(t *testing.T) {
	t.Parallel()
	u := serve(t).startStream("split=base64&acks=1&timeout=1ms", "")
	u.send("b25l\n?\n")
	u.answer(400, "message 2", "as to those before it", `"count":1`)
}

func TestTheCountOfAStreamDoesNotDependOnItsTimeout(t *testing.T) {
	t.Parallel()
	body := strings.Repeat(strings.Repeat("x", 1000)+"\n", 5000)
	Contains(t, serve(t).answers(200, "POST /v1/topics/t?stream=true&split=lines&timeout=1us", body), `"count":5000`)
}

func TestAClientThatSendsAllBeforeItReadsGetsTheReason(t *testing.T) {
	t.Parallel()
	u := serve(t).startStream("split=base64", "")
	u.send("?\n")
	u.send(strings.Repeat("YQ==\n", 4<<20))
	u.send("")
	u.answer(400, `"count":0`)
}

func TestAQuietStreamHearsOfAFailedWrite(t *testing.T) {
	t.Parallel()
	a := serve(t)
	reader := Must(a.node.NewReader(t.Context(), "t"))
	u := a.startStream("split=lines&acks=1", "")
	u.send("one\n")
	Must(reader.Next(Context(t)))
	Check(t, a.node.Unfollow("t"))
	u.send("two\n")
	u.answer(409, "unfollowed", `"count":1`)
}
