// Package clusterbench is `muster bench`: it measures a running cluster. Each
// daemon serves a small service that reads a scratch topic and counts. It uses
// only what package muster exports, and the HTTP client.
package clusterbench

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
)

const (
	service = "muster.bench.1"
	prefix  = "_bench."
	// lease is how long a scratch topic outlives the last word of its bench.
	lease = time.Minute
)

// order is a request to the service. Any order renews the lease.
type order struct {
	Topic string `json:"topic"`
	Stop  bool   `json:"stop"`
}

// tally is its reply.
type tally struct {
	Read   uint64 `json:"read"`
	Missed uint64 `json:"missed"`
}

type server struct {
	node *muster.Node

	mu           sync.Mutex
	topic        string
	expiry       *time.Timer
	read, missed *atomic.Uint64
}

// Serve lets a node take part in benches, one at a time, and drops the scratch
// topics that a crash left behind.
func Serve(node *muster.Node) {
	for _, t := range node.Status().Topics {
		if strings.HasPrefix(t.Name, prefix) {
			_ = node.Unfollow(t.Name) // the next start tries again
		}
	}
	node.Handle(service, (&server{node: node}).handle)
}

func (s *server) handle(_ context.Context, _ peer.ID, request []byte) ([]byte, error) {
	var o order
	if json.Unmarshal(request, &o) != nil || !strings.HasPrefix(o.Topic, prefix) {
		return nil, errors.New("that is not a scratch topic")
	}
	if o.Stop {
		return nil, s.stop(o.Topic)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topic == "" {
		if err := s.start(o.Topic); err != nil {
			return nil, err
		}
	}
	if s.topic != o.Topic {
		return nil, errors.New("another bench is running; wait for it")
	}
	s.expiry.Reset(lease)
	return json.Marshal(tally{s.read.Load(), s.missed.Load()})
}

func (s *server) start(topic string) error {
	reader, err := s.node.NewReader(context.Background(), topic)
	if err != nil {
		return err
	}
	read, missed := new(atomic.Uint64), new(atomic.Uint64)
	s.topic, s.read, s.missed = topic, read, missed
	s.expiry = time.AfterFunc(lease, func() { _ = s.stop(topic) })
	go func() { // it ends with the topic, or the node
		for m, err := reader.Next(context.Background()); err == nil; m, err = reader.Next(context.Background()) {
			if m.Gap == nil {
				read.Add(1)
			} else {
				missed.Add(m.Gap.Last - m.Gap.First + 1)
			}
		}
	}()
	return nil
}

func (s *server) stop(topic string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topic != topic {
		return nil
	}
	s.topic = ""
	s.expiry.Stop()
	return s.node.Unfollow(topic)
}
