// Musterhttp publishes through the daemon's HTTP API. The variant "both" reads
// through it too.
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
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
	go func() { w.Check(httpapi.New(s.Node, nil, slog.Default()).Serve(listener)) }()
	return client.New(listener.Addr().String(), "")
}

type httpSystem struct {
	*library.System
	api *client.Client
}

func main() {
	w.Main(func(spec w.Spec, deliver func([]byte)) w.System {
		s := library.Start(spec)
		if spec.Variant == "both" {
			readOverHTTP(s, spec, deliver)
		} else {
			s.Read(spec, deliver)
		}
		return httpSystem{s, serve(s, spec)}
	})
}

func (s httpSystem) Publish(messages [][]byte) error {
	_, err := s.api.Publish(context.Background(), client.Publication{Topic: s.Topics[0], Lines: true, Body: bytes.Join(messages, []byte("\n"))})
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
