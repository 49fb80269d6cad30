package muster_test

import (
	"bufio"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/wire"
)

const (
	news      = "news"
	tooLarge  = "plain-message-too-large"
	rustLimit = 64 << 10
)

func plainNode(t *testing.T) *node {
	return plan(t, "a").with(func(c *muster.Config) {
		c.Allow = []peer.ID{ID("small"), ID("large")}
		c.PlainTopics = []string{news}
	})
}

func overEachTransport(t *testing.T, test func(t *testing.T, transport string)) {
	t.Parallel()
	for _, transport := range []string{"tcp", "udp"} {
		t.Run(transport, func(t *testing.T) { test(t, transport) })
	}
}

func connectOver(h host.Host, n *node, transport string) {
	n.t.Helper()
	info := peer.AddrInfo{ID: n.ID()}
	for _, address := range n.Addresses() {
		if strings.Contains(address, "/"+transport+"/") {
			info.Addrs = append(info.Addrs, ma.StringCast(address))
		}
	}
	Check(n.t, h.Connect(Context(n.t), info))
}

// gossipPeer is a stock go-libp2p-pubsub program that follows the topic news.
type gossipPeer struct {
	host.Host
	t     *testing.T
	topic *pubsub.Topic
	sub   *pubsub.Subscription
}

func joinNews(n *node, name, transport string, limit int) gossipPeer {
	t := n.t
	h := stockHost(t, name)
	// Its default queues would drop part of a burst, whatever the sizes.
	router := Must(pubsub.NewGossipSub(t.Context(), h, pubsub.WithMaxMessageSize(limit), pubsub.WithFloodPublish(true),
		pubsub.WithValidateQueueSize(1024), pubsub.WithPeerOutboundQueueSize(1024)))
	topic := Must(router.Join(news))
	p := gossipPeer{Host: h, t: t, topic: topic, sub: Must(topic.Subscribe(pubsub.WithBufferSize(1024)))}
	followers := len(n.topic(news).Followers)
	connectOver(h, n, transport)
	n.hasFollowers(news, followers+1)
	p.knowsTheNode()
	return p
}

func (p gossipPeer) knowsTheNode() {
	p.t.Helper()
	Eventually(p.t, func() error { return Expect(len(p.topic.ListPeers()) == 1, "the peer does not know the node's topics") })
}

func (p gossipPeer) publish(bodies ...string) {
	p.t.Helper()
	for _, body := range bodies {
		Check(p.t, p.topic.Publish(p.t.Context(), []byte(body)))
	}
}

// receives waits for these bodies, in any order, and lets no other come first.
func (p gossipPeer) receives(bodies ...string) {
	p.t.Helper()
	awaitBodies(p.t, bodies, func(ctx context.Context) string {
		m, err := p.sub.Next(ctx)
		Check(p.t, err)
		return string(m.Data)
	})
}

func awaitBodies(t *testing.T, bodies []string, next func(context.Context) string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	missing := map[string]bool{}
	for _, body := range bodies {
		missing[body] = true
	}
	for len(missing) > 0 {
		body := next(ctx)
		if !missing[body] {
			t.Fatalf("got %.20q of %d bytes, which is not expected", body, len(body))
		}
		delete(missing, body)
	}
}

func (n *node) hasMissed(count int) {
	n.t.Helper()
	Eventually(n.t, func() error {
		missed := int(n.topic(news).Missed)
		return Expect(missed == count, "%d messages are missed, not %d", missed, count)
	})
}

func sized(size int) string { return strings.Repeat("x", size) }

func TestMessagesStraightAfterAnOversizeOneArrive(t *testing.T) {
	overEachTransport(t, func(t *testing.T, transport string) {
		a := plainNode(t).start()
		small := joinNews(a, "small", transport, rustLimit)
		a.publish(news, "before")
		small.receives("before")

		later := numbered(1, 100, 100)
		a.publish(news, sized(100_000))
		a.publish(news, later...)
		small.receives(later...)
		// The envelope adds 126 bytes and the topic's name.
		a.warns(tooLarge, small.ID().String(), `"news"`, "100130 bytes")
		a.hasMissed(1)

		small.knowsTheNode()
		reader := a.read(news)
		reader.expect("before", sized(100_000))
		reader.expect(later...)
		small.publish("reply")
		reader.expect("reply")
	})
}

func TestMessagesAfterManyOversizeOnesArrive(t *testing.T) {
	overEachTransport(t, func(t *testing.T, transport string) {
		a := plainNode(t).start()
		small := joinNews(a, "small", transport, 2*rustLimit)
		// Each is smaller than the last, so no limit learnt so far holds it back.
		for i, fits := range numbered(1, 12, 100_000) {
			a.publish(news, sized(300_000-i*10_000), fits)
			small.receives(fits)
		}
		a.hasMissed(12)

		burst := numbered(1, 12, 10)
		for i, fits := range burst {
			a.publish(news, sized(150_000-i*1000), fits)
		}
		small.receives(burst...)
		a.hasMissed(24)
	})
}

func TestMessagesAfterAForwardedOversizeOneArrive(t *testing.T) {
	t.Parallel()
	mesh := new(grafts)
	a := plainNode(t)
	a.cfg.GossipSubOptions = []pubsub.Option{pubsub.WithEventTracer(mesh)}
	a.start()
	small := joinNews(a, "small", "tcp", rustLimit)
	large := joinNews(a, "large", "tcp", 1<<20)
	Eventually(t, func() error { return Expect(mesh.small.Load(), "the node does not forward to the peer yet") })

	large.publish(sized(100_000), "straight after")
	small.receives("straight after")
	a.warns(tooLarge, small.ID().String(), `"news"`, "100130 bytes")
	large.publish("later")
	small.receives("later")
}

// grafts notes when the peer "small" joins the node's mesh.
type grafts struct{ small atomic.Bool }

func (g *grafts) Trace(event *pb.TraceEvent) {
	if peer.ID(event.GetGraft().GetPeerID()) == ID("small") {
		g.small.Store(true)
	}
}

func TestMessagesAfterOneOverTheNodesOwnLimitArrive(t *testing.T) {
	overEachTransport(t, func(t *testing.T, transport string) {
		a := plainNode(t)
		a.cfg.MaxMessageBytes = 10_000
		a.start()
		large := joinNews(a, "large", transport, 1<<20)
		reader := a.read(news)
		for _, fits := range numbered(1, 8, 10_000) {
			large.publish(sized(500_000), fits)
			reader.expect(fits)
		}
		a.warns(tooLarge, large.ID().String(), `"news"`, "500130 bytes")
		a.hasMissed(8)
	})
}

func TestThePlainLimitRefusesWhatAPeerCouldNotTake(t *testing.T) {
	t.Parallel()
	const largest = rustLimit - 126 - len(news)
	a := plainNode(t)
	a.cfg.PlainMaxMessageBytes = largest
	a.cfg.Topics = []string{"ordinary"}
	a.start()
	small := joinNews(a, "small", "tcp", rustLimit)

	_, err := a.Publish(t.Context(), news, []byte(sized(largest+1)))
	Is(t, err, muster.ErrTooLarge)
	a.publish("ordinary", sized(largest+1))
	a.publish(news, sized(largest))
	small.receives(sized(largest))
	a.hasMissed(0)
}

// scriptedPeer follows news, and reads each stream from the node with read. It
// returns the bodies that read delivers, without repeats.
func scriptedPeer(n *node, transport string, read func(s network.Stream, deliver func(*pb.RPC))) func(context.Context) string {
	t := n.t
	h := stockHost(t, "small")
	bodies := make(chan string, 4096)
	h.SetStreamHandler(pubsub.GossipSubID_v11, func(s network.Stream) {
		read(s, func(rpc *pb.RPC) {
			for _, m := range rpc.GetPublish() {
				bodies <- string(m.GetData())
			}
		})
	})
	connectOver(h, n, transport)
	stream := Must(h.NewStream(Context(t), n.ID(), pubsub.GossipSubID_v11))
	Check(t, wire.Write(stream, &pb.RPC{Subscriptions: []*pb.RPC_SubOpts{{Topicid: new(news), Subscribe: new(true)}}}))
	n.hasFollowers(news, 1)

	seen := map[string]bool{}
	return func(ctx context.Context) string {
		for {
			select {
			case body := <-bodies:
				if !seen[body] {
					seen[body] = true
					return body
				}
			case <-ctx.Done():
				t.Fatal("no further message arrived")
			}
		}
	}
}

// rust-libp2p closes its side of the stream, reads no more, and takes only four.
func TestAPeerThatActsLikeRustNeedsNoFifthStream(t *testing.T) {
	overEachTransport(t, func(t *testing.T, transport string) {
		a := plainNode(t).start()
		var streams atomic.Int32
		next := scriptedPeer(a, transport, func(s network.Stream, deliver func(*pb.RPC)) {
			defer func() { _ = s.CloseWrite() }()
			if streams.Add(1) > 4 {
				return
			}
			source := bufio.NewReader(s)
			rpc := new(pb.RPC)
			for wire.Read(source, rpc, rustLimit) == nil {
				deliver(rpc)
			}
		})
		for i, fits := range numbered(1, 8, 60<<10) {
			a.publish(news, sized(900_000-i*100_000), fits)
			awaitBodies(t, []string{fits}, next)
		}
		a.hasMissed(8)
	})
}

func TestOneResetIsNotTakenForASizeLimit(t *testing.T) {
	t.Parallel()
	a := plainNode(t).start()
	var hasReset atomic.Bool
	next := scriptedPeer(a, "tcp", func(s network.Stream, deliver func(*pb.RPC)) {
		defer func() { _ = s.Reset() }()
		rpc := new(pb.RPC)
		for wire.Read(s, rpc, 1<<20) == nil {
			if len(rpc.GetPublish()) > 0 && !hasReset.Swap(true) {
				return
			}
			deliver(rpc)
		}
	})
	bodies := numbered(1, 3, 5000)
	a.publish(news, bodies...)
	awaitBodies(t, bodies, next)
	a.hasMissed(0)
	Lacks(t, fmt.Sprint(a.Status().Warnings), tooLarge)
}
