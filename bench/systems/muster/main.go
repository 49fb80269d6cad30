// Muster runs with its defaults: QUIC, signed, and logged to disk. It is given a
// DNS name and no IDs.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/muster/muster"
	w "github.com/muster/muster/bench/worker"
)

type system struct {
	node   *muster.Node
	topics []string
	turn   atomic.Uint64
}

func main() { w.Main(start) }

func start(spec w.Spec, deliver func([]byte)) w.System {
	s := new(system)
	for i := range spec.Topics {
		s.topics = append(s.topics, fmt.Sprint("t", i))
	}
	s.node = w.Must(muster.Start(context.Background(), muster.Config{
		DataDir: spec.Dir, Listen: []string{fmt.Sprint(w.IP(spec.Index), ":", spec.Port)}, Topics: s.topics,
		Seeds: []string{fmt.Sprint("peers.test:", spec.Port)}, DNSServer: spec.DNS,
		Secrets: [][]byte{[]byte("the secret of the benchmark")}, Logger: slog.New(slog.DiscardHandler),
	}))
	if spec.Variant == "http" {
		readOverHTTP(s, spec, deliver)
	} else {
		s.read(spec, deliver)
	}
	if spec.Variant != "" {
		return publishOverHTTP(s, spec)
	}
	return s
}

func (s *system) read(spec w.Spec, deliver func([]byte)) {
	for _, topic := range s.topics {
		for range spec.Readers {
			go func() {
				for m, err := range s.node.Subscribe(context.Background(), topic) {
					if err == nil && m.Gap == nil {
						deliver(m.Data)
					}
				}
			}()
		}
	}
}

func (s *system) Publish(messages [][]byte) (err error) {
	topic := s.topics[s.turn.Add(1)%uint64(len(s.topics))]
	if len(messages) == 1 {
		_, err = s.node.Publish(context.Background(), topic, messages[0])
	} else {
		_, err = s.node.PublishBatch(context.Background(), topic, messages)
	}
	return err
}

func (s *system) Close() { w.Check(s.node.Close()) }
