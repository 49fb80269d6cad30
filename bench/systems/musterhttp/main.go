// Musterhttp publishes through the daemon's HTTP API. The variant "both" reads
// through it too.
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"

	"github.com/muster/muster/bench/systems/internal/library"
	w "github.com/muster/muster/bench/worker"
	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/daemon/httpapi"
)

// serve starts the daemon's API on a socket, and returns a client of it.
func serve(s *library.System, spec w.Spec) *client.Client {
	listener := w.Must(net.Listen("tcp", fmt.Sprint(w.IP(spec.Index), ":0")))
	go func() { w.Check(httpapi.New(s.Node, httpapi.Tokens{}, slog.Default()).Serve(listener)) }()
	return client.New(listener.Addr().String(), "")
}

type httpSystem struct {
	*library.System
	api    *client.Client
	stream *stream
}

func main() {
	w.Main(func(spec w.Spec, deliver func([]byte)) w.System {
		s := library.Start(spec)
		if spec.Variant == "both" {
			readOverHTTP(s, spec, deliver)
		} else {
			s.Read(spec, deliver)
		}
		return &httpSystem{System: s, api: serve(s, spec)}
	})
}

func (s *httpSystem) Publish(messages [][]byte) error {
	_, err := s.api.Publish(context.Background(), client.Publication{Topic: s.Topics[0], Split: "lines", Body: bytes.Join(messages, []byte("\n"))})
	return err
}

// stream is one request whose body goes on.
type stream struct {
	*bufio.Writer
	body     io.Closer
	answered chan struct{}
}

// Send writes through a buffer, as a program does to a socket or a pipe.
func (s *httpSystem) Send(message []byte) error {
	if s.stream == nil {
		s.stream = s.openStream()
	}
	var length [4]byte
	binary.BigEndian.PutUint32(length[:], uint32(len(message)))
	w.Must(s.stream.Write(length[:]))
	_, err := s.stream.Write(message)
	return err
}

func (s *httpSystem) openStream() *stream {
	from, to := io.Pipe()
	url := "http://" + s.api.Address + client.TopicPath(s.Topics[0]) + "?split=length&stream=true"
	request := w.Must(http.NewRequestWithContext(context.Background(), http.MethodPost, url, from))
	opened := &stream{bufio.NewWriterSize(to, 8<<10), to, make(chan struct{})}
	go func() {
		defer close(opened.answered)
		response := w.Must(s.api.Transport.RoundTrip(request)) //nolint:bodyclose // on the next line
		w.Check(response.Body.Close())
		if response.StatusCode != http.StatusOK {
			w.Check(errors.New(response.Status))
		}
	}()
	return opened
}

func (s *httpSystem) Flush() error {
	err := errors.Join(s.stream.Flush(), s.stream.body.Close())
	<-s.stream.answered
	s.stream = nil
	return err
}

// readOverHTTP picks out each line's data by hand. A JSON library would measure itself.
func readOverHTTP(s *library.System, spec w.Spec, deliver func([]byte)) {
	response := w.Must(serve(s, spec).Open(context.Background(), http.MethodGet, client.TopicPath(s.Topics[0]), nil, nil)) //nolint:bodyclose // below
	go func() {
		defer response.Body.Close()
		var data []byte
		lines := bufio.NewScanner(response.Body)
		for lines.Buffer(make([]byte, 256<<10), 1<<20); lines.Scan(); {
			if _, text, ok := bytes.Cut(lines.Bytes(), []byte(`"data":"`)); ok {
				data = w.Must(base64.StdEncoding.AppendDecode(data[:0], bytes.TrimSuffix(text, []byte(`"}`))))
				deliver(data)
			}
		}
	}()
}
