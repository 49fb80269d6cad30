// Https serves a file from the first node where it lies, with net/http over TLS 1.3 and HTTP/1.1.
package main

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/muster/muster/bench/mover"
	w "github.com/muster/muster/bench/worker"
)

type system struct {
	root   string
	client *http.Client
}

func main() { mover.Main(start) }

func start(spec mover.Spec) mover.System {
	address := fmt.Sprint(spec.IPs[0], ":", spec.Port)
	if spec.Index == 0 {
		server := httptest.NewUnstartedServer(http.FileServer(http.Dir(spec.Files)))
		w.Check(server.Listener.Close())
		server.Listener = w.Must(new(net.ListenConfig).Listen(context.Background(), "tcp", address))
		server.StartTLS()
	}
	return system{"https://" + address, &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}}
}

func (system) Put(file *os.File, _ int) string { return "/" + filepath.Base(file.Name()) }

func (s system) Get(path string, out io.Writer) {
	response, err := s.client.Do(w.Must(http.NewRequestWithContext(context.Background(), http.MethodGet, s.root+path, nil)))
	w.Check(err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		w.Check(errors.New(response.Status))
	}
	w.Must(io.Copy(io.MultiWriter(sha256.New(), out), response.Body))
}
