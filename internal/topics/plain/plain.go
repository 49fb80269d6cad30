// Package plain carries topics as bare GossipSub, for other libp2p programs.
// What arrives goes into a local log, so readers work as on any topic; but
// nothing is fetched again. Of Muster's packages it imports access, stream, topic and wire.
package plain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/topics/topic"
)

const (
	// GossipSub's queues hold 32 by default, which any burst overruns.
	queueSize = 1024
	// Its size limit includes the envelope.
	envelope = 8 << 10
)

// Config is what Start needs.
type Config struct {
	Host       host.Host
	Topics     []*topic.Topic
	MaxMessage int
	Validate   func(topic.Message) error
	// Policy, if set, keeps out what a banned node wrote. A restricted member gets no plain
	// topic at all, since GossipSub has no way to keep one from it and not another.
	Policy  func() *access.Policy
	Options []pubsub.Option
	// OnTooLarge is told of each message that is over a peer's size limit or
	// this node's. It may be nil.
	OnTooLarge func(warning string)
}

// Gossip is the GossipSub router and its topics.
type Gossip struct {
	cfg    Config
	host   *routerHost
	topics map[string]joined
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

type joined struct {
	log    *topic.Topic
	gossip *pubsub.Topic
}

// Start joins the topics.
func Start(cfg Config) (*Gossip, error) {
	if cfg.Policy == nil {
		anything := new(access.Policy)
		cfg.Policy = func() *access.Policy { return anything }
	}
	ctx, cancel := context.WithCancel(context.Background())
	g := &Gossip{cfg: cfg, cancel: cancel, topics: map[string]joined{}}
	logs := drops{}
	for _, t := range cfg.Topics {
		logs[t.Name()] = t
	}
	g.host = &routerHost{Host: cfg.Host, ctx: ctx, limit: cfg.MaxMessage + envelope, drops: logs, warn: cfg.OnTooLarge, policy: cfg.Policy}
	if cfg.OnTooLarge == nil {
		g.host.warn = func(string) {}
	}
	router, err := pubsub.NewGossipSub(ctx, g.host, append([]pubsub.Option{
		pubsub.WithMaxMessageSize(g.host.limit),
		pubsub.WithPeerOutboundQueueSize(queueSize),
		pubsub.WithValidateQueueSize(queueSize),
		pubsub.WithFloodPublish(true),
		pubsub.WithRawTracer(logs),
		// Otherwise it keeps every name that a peer announces.
		pubsub.WithSubscriptionFilter(pubsub.NewAllowlistSubscriptionFilter(slices.Collect(maps.Keys(logs))...)),
	}, cfg.Options...)...)
	for _, t := range logs {
		if err == nil {
			err = g.join(ctx, router, t)
		}
	}
	if err != nil {
		g.Close()
		return nil, fmt.Errorf("gossipsub: %w", err)
	}
	return g, nil
}

func (g *Gossip) join(ctx context.Context, router *pubsub.PubSub, log *topic.Topic) error {
	self := g.cfg.Host.ID()
	err := router.RegisterTopicValidator(log.Name(), func(_ context.Context, via peer.ID, m *pubsub.Message) bool {
		// Publish has checked this node's own.
		return via == self || g.passes(log, via, m)
	}, pubsub.WithValidatorInline(true))
	if err != nil {
		return err
	}
	gossip, err := router.Join(log.Name())
	if err != nil {
		return err
	}
	sub, err := gossip.Subscribe(pubsub.WithBufferSize(queueSize))
	if err != nil {
		return err
	}
	g.topics[log.Name()] = joined{log, gossip}
	g.wg.Go(func() {
		seen := newSeen()
		for {
			m, err := sub.Next(ctx)
			if err != nil {
				return
			}
			if m.ReceivedFrom != self && seen.first(m) {
				_, _ = log.Record(ctx, m.GetFrom(), m.GetData()) // it counts and reports a failure
			}
		}
	})
	return nil
}

func (g *Gossip) passes(log *topic.Topic, via peer.ID, m *pubsub.Message) bool {
	if g.host.bars(via) || g.host.bars(m.GetFrom()) {
		return false
	}
	if g.cfg.Validate == nil {
		return true
	}
	err := g.cfg.Validate(topic.Message{Topic: log.Name(), Stream: stream.ID{Publisher: m.GetFrom()}, Time: time.Now(), Data: m.GetData()})
	if err != nil {
		log.Reject(m.GetFrom(), err)
	}
	return err == nil
}

// Carries reports whether name is a plain topic. A nil Gossip has none.
func (g *Gossip) Carries(name string) bool { return g != nil && g.topics[name].log != nil }

// Followers returns the peers that subscribe to a plain topic.
func (g *Gossip) Followers(name string) []peer.ID { return g.topics[name].gossip.ListPeers() }

// Publish sends messages, and returns the local place of the last and how many
// were sent.
func (g *Gossip) Publish(ctx context.Context, name string, messages [][]byte) (place stream.Position, sent int, err error) {
	t := g.topics[name]
	for i, data := range messages {
		// GossipSub keeps the bytes after it returns.
		if err = t.gossip.Publish(ctx, append([]byte(nil), data...)); err == nil {
			place, err = t.log.Record(ctx, g.cfg.Host.ID(), data)
		}
		if errors.Is(err, context.Canceled) && ctx.Err() == nil {
			err = topic.ErrClosed
		}
		if err != nil {
			return place, i, err
		}
	}
	return place, len(messages), nil
}

// Close leaves the topics.
func (g *Gossip) Close() {
	g.cancel()
	g.wg.Wait()
	g.host.wait()
}

// drops counts what GossipSub's queues would drop in silence.
type drops map[string]*topic.Topic

func (d drops) miss(name string) {
	if t := d[name]; t != nil {
		t.Miss()
	}
}

func (d drops) UndeliverableMessage(m *pubsub.Message) { d.miss(m.GetTopic()) }

func (d drops) RejectMessage(m *pubsub.Message, reason string) {
	if reason == pubsub.RejectValidationQueueFull || reason == pubsub.RejectValidationThrottled {
		d.miss(m.GetTopic())
	}
}

func (d drops) DropRPC(rpc *pubsub.RPC, _ peer.ID) {
	for _, m := range rpc.GetPublish() {
		d.miss(m.GetTopic())
	}
}

func (drops) OnNewOutboundStream(peer.ID, protocol.ID)             {}
func (drops) OnClosedOutboundStream(peer.ID)                       {}
func (drops) Join(string)                                          {}
func (drops) Leave(string)                                         {}
func (drops) Graft(peer.ID, string)                                {}
func (drops) Prune(peer.ID, string)                                {}
func (drops) ValidateMessage(*pubsub.Message)                      {}
func (drops) DeliverMessage(*pubsub.Message)                       {}
func (drops) DuplicateMessage(*pubsub.Message)                     {}
func (drops) ThrottlePeer(peer.ID)                                 {}
func (drops) RecvRPC(*pubsub.RPC)                                  {}
func (drops) SendRPC(*pubsub.RPC, peer.ID)                         {}
func (drops) SendRPCCompleted(*pubsub.RPC, peer.ID, time.Duration) {}
