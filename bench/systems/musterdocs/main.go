// Musterdocs moves files as documents, with the library's defaults.
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster"
	"github.com/muster/muster/bench/mover"
	w "github.com/muster/muster/bench/worker"
)

type system struct {
	node *muster.Node

	mu        sync.Mutex
	latencies []time.Duration
	heartbeat time.Duration
}

func main() { mover.Main(start) }

func start(spec mover.Spec) mover.System {
	ctx := context.Background()
	s := &system{node: w.Must(muster.Start(ctx, muster.Config{
		DataDir: filepath.Join(spec.Dir, "node"), Listen: []string{fmt.Sprint(spec.IPs[spec.Index], ":", spec.Port)},
		Seeds: []string{fmt.Sprint(spec.IPs[0], ":", spec.Port)}, MinPeers: len(spec.IPs) - 1, Transport: spec.Transport,
		Secrets: [][]byte{[]byte("the secret of the benchmark")}, Logger: slog.New(slog.DiscardHandler),
	}))}
	reader := w.Must(s.node.NewReader(ctx, "probe"))
	w.Check(s.node.WaitReady(ctx))
	go func() {
		for {
			sent := binary.BigEndian.Uint64(w.Must(reader.Next(ctx)).Data)
			s.note(time.Since(time.Unix(0, int64(sent))))
		}
	}()
	return s
}

func (s *system) note(latency time.Duration) {
	peers := s.node.Peers()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latencies = append(s.latencies, latency)
	for _, p := range peers {
		if p.State != "connected" {
			w.Check(fmt.Errorf("%s missed its heartbeats", p.ID))
		}
		s.heartbeat = max(s.heartbeat, p.RTT)
	}
}

func (s *system) Put(file *os.File, copies int) string {
	return w.Must(s.node.PutDocument(context.Background(), file, muster.Copies(copies))).Hash
}

func (s *system) Get(hash string, out io.Writer) {
	r := w.Must(s.node.OpenDocument(context.Background(), hash))
	defer r.Close()
	w.Must(io.Copy(out, r))
}

func (s *system) Holds(hash string) bool {
	return slices.ContainsFunc(w.Must(s.node.Documents(context.Background())), func(d muster.Document) bool {
		return d.Hash == hash && slices.Contains(d.Holders, s.node.ID())
	})
}

func (s *system) Probe() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		message := make([]byte, 256)
		for range time.Tick(5 * time.Millisecond) {
			binary.BigEndian.PutUint64(message, uint64(time.Now().UnixNano()))
			if _, err := s.node.Publish(ctx, "probe", message); ctx.Err() == nil {
				w.Check(err)
			} else {
				return
			}
		}
	}()
	return cancel
}

func (s *system) Heard() ([]time.Duration, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latencies, s.heartbeat
}
