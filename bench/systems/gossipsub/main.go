// GossipSub is go-libp2p-pubsub, signed as it is by default. The variant "tuned"
// has TCP, deep queues and flood publishing, and packs each call's messages into
// one of GossipSub's, as an application that needs the speed would.
package main

import (
	"context"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/muster/muster/bench/systems/internal/stock"
	w "github.com/muster/muster/bench/worker"
)

type system struct {
	host  host.Host
	topic *pubsub.Topic
	tuned bool
}

func main() { w.Main(start) }

func start(spec w.Spec, deliver func([]byte)) w.System {
	s, transport, buffer := &system{tuned: spec.Variant == "tuned"}, stock.QUIC, 32
	var options []pubsub.Option
	if s.tuned {
		// With flood publishing, a mesh among five nodes only sends each message again.
		params := pubsub.DefaultGossipSubParams()
		params.D, params.Dlo, params.Dhi, params.Dscore, params.Dout = 0, 0, 0, 0, 0
		params.HeartbeatInterval = 200 * time.Millisecond
		transport, buffer = stock.TCP, 1<<14
		options = []pubsub.Option{
			pubsub.WithPeerOutboundQueueSize(buffer), pubsub.WithValidateQueueSize(buffer),
			pubsub.WithFloodPublish(true), pubsub.WithGossipSubParams(params),
		}
	}
	s.host = stock.Host(spec, transport)
	s.topic = w.Must(w.Must(pubsub.NewGossipSub(context.Background(), s.host, options...)).Join("t"))
	sub := w.Must(s.topic.Subscribe(pubsub.WithBufferSize(buffer)))
	go func() {
		for {
			for data := w.Must(sub.Next(context.Background())).Data; len(data) > 0; {
				message, n := protowire.ConsumeBytes(data)
				deliver(message)
				data = data[n:]
			}
		}
	}()
	stock.KeepConnected(s.host, spec, transport)
	return s
}

func (s *system) Publish(messages [][]byte) error {
	var packed []byte
	for i, m := range messages {
		if packed = protowire.AppendBytes(packed, m); !s.tuned || i == len(messages)-1 {
			if err := s.topic.Publish(context.Background(), packed); err != nil {
				return err
			}
			packed = nil
		}
	}
	return nil
}

func (s *system) Close() {
	time.Sleep(50 * time.Millisecond) // for its queues
	w.Check(s.host.Close())
}
