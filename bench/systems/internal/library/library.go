// Package library is Muster with its defaults: encrypted, signed, and logged to disk.
// It is given a DNS name and no IDs.
package library

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/muster/muster"
	w "github.com/muster/muster/bench/worker"
)

// System is one node.
type System struct {
	Node    *muster.Node
	Topics  []string
	options []muster.PublishOption
	turn    atomic.Uint64
	stream  *muster.Publisher
}

// Start starts a node, with no readers.
func Start(spec w.Spec) *System {
	s := new(System)
	if spec.Synced {
		s.options = []muster.PublishOption{muster.Synced(), muster.Acks(spec.Acks)}
	}
	for i := range spec.Topics {
		s.Topics = append(s.Topics, fmt.Sprint("t", i))
	}
	s.Node = w.Must(muster.Start(context.Background(), muster.Config{
		DataDir: spec.Dir, Listen: []string{fmt.Sprint(w.IP(spec.Index), ":", spec.Port)}, Topics: s.Topics,
		Seeds: []string{fmt.Sprint("peers.test:", spec.Port)}, DNSServer: spec.DNS,
		Secrets: [][]byte{[]byte("the secret of the benchmark")}, Logger: slog.New(slog.DiscardHandler),
	}))
	s.stream = w.Must(s.Node.NewPublisher(s.Topics[0]))
	return s
}

// Read starts the readers.
func (s *System) Read(spec w.Spec, deliver func([]byte)) {
	for _, topic := range s.Topics {
		for range spec.Readers {
			go func() {
				for m, err := range s.Node.Subscribe(context.Background(), topic) {
					if err == nil && m.Gap == nil {
						deliver(m.Data)
					}
				}
			}()
		}
	}
}

// Publish gives each topic a call in turn.
func (s *System) Publish(messages [][]byte) (err error) {
	topic := s.Topics[s.turn.Add(1)%uint64(len(s.Topics))]
	if len(messages) == 1 {
		_, err = s.Node.Publish(context.Background(), topic, messages[0], s.options...)
	} else {
		_, err = s.Node.PublishBatch(context.Background(), topic, messages, s.options...)
	}
	return err
}

// Send implements worker.Streamer.
func (s *System) Send(message []byte) error { return s.stream.Send(context.Background(), message) }

// Flush implements worker.Streamer.
func (s *System) Flush() error { return s.stream.Flush(context.Background()) }

// Close drains the node.
func (s *System) Close() { w.Check(s.Node.Close()) }
