package httpapi

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

var quiet = slog.New(slog.DiscardHandler)

// api is a real node with its API on loopback.
type api struct {
	*Server
	t       testing.TB
	address string
	client  *http.Transport
}

// startNode returns a node that is ready. Even one that is alone takes a moment for that.
func startNode(t testing.TB, name string, seeds ...string) *muster.Node {
	node := Must(muster.Start(t.Context(), muster.Config{
		Name: name, Key: KeyOf(name), DataDir: t.TempDir(), Listen: []string{"127.0.0.1:0"}, Seeds: seeds,
		Secrets: [][]byte{[]byte("the secret of the API tests")}, Logger: quiet, RetainBytes: 64 << 20,
	}))
	t.Cleanup(func() { _ = node.Close() })
	Check(t, node.WaitReady(Context(t)))
	return node
}

func serve(t testing.TB, tokens ...string) api { return serveNode(t, startNode(t, "a"), tokens...) }

func serveNode(t testing.TB, node *muster.Node, tokens ...string) api {
	return listen(t, New(node, Tokens{Full: tokens}, quiet))
}

func listen(t testing.TB, server *Server) api {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	a := api{server, t, listener.Addr().String(), new(http.Transport)}
	go func() { _ = a.Serve(listener) }()
	t.Cleanup(func() {
		a.client.CloseIdleConnections()
		_ = a.Close()
	})
	return a
}

// request takes "METHOD /path", and headers as "Name: value".
func (a api) request(call, body string, headers ...string) *http.Request {
	method, path, _ := strings.Cut(call, " ")
	r := Must(http.NewRequestWithContext(Context(a.t), method, "http://"+a.address+path, strings.NewReader(body)))
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			r.Host = value
		} else {
			r.Header.Set(name, value)
		}
	}
	return r
}

// answers ends the test unless the reply has the status, and returns its body.
func (a api) answers(status int, call, body string, headers ...string) string {
	a.t.Helper()
	response, err := a.client.RoundTrip(a.request(call, body, headers...))
	Check(a.t, err)
	defer response.Body.Close()
	reply := string(Must(io.ReadAll(response.Body)))
	if response.StatusCode != status {
		a.t.Fatalf("%s %q: got %d, want %d: %s", call, headers, response.StatusCode, status, reply)
	}
	return reply
}

// lines is a stream that is live.
type lines struct {
	*bufio.Reader
	header http.Header
}

func (a api) open(path string, headers ...string) lines {
	a.t.Helper()
	ctx, cancel := context.WithCancel(Context(a.t))
	a.t.Cleanup(cancel)
	response := Must(a.client.RoundTrip(a.request("GET "+path, "", headers...).WithContext(ctx))) //nolint:bodyclose // cancel does
	Equal(a.t, response.StatusCode, http.StatusOK)
	return lines{bufio.NewReader(response.Body), response.Header}
}

func (l lines) text() string { return strings.TrimSuffix(Must(l.ReadString('\n')), "\n") }

type line struct {
	Type, Cursor, Topic, From, Text, Name string
	Seq                                   uint64
	Data                                  []byte
}

func decode(text string) (l line) {
	if err := json.Unmarshal([]byte(text), &l); err != nil {
		panic(text + ": " + err.Error())
	}
	return l
}

func (l lines) next() line { return decode(l.text()) }
