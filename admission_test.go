package muster_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/net/conngater"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/wire"
)

func secrets(texts ...string) func(*muster.Config) {
	return func(c *muster.Config) {
		c.Secrets = nil
		for _, text := range texts {
			c.Secrets = append(c.Secrets, []byte(text))
		}
	}
}

func allowOnly(names ...string) func(*muster.Config) {
	return func(c *muster.Config) {
		c.Secrets = nil
		for _, name := range names {
			c.Allow = append(c.Allow, ID(name))
		}
	}
}

func TestAStrangerIsRejectedAndToldWhy(t *testing.T) {
	t.Parallel()
	const other = "some other secret entirely"
	for name, c := range map[string]struct {
		member, stranger func(*muster.Config)
		code             string
	}{
		"wrong secret":     {secrets(secret), secrets(other), "wrong-secret"},
		"no secret":        {secrets(secret), open, "not-allowed"},
		"we want a secret": {open, secrets(secret), "wrong-secret"},
		"other cluster":    {secrets(secret), func(c *muster.Config) { c.Cluster = "other" }, "wrong-cluster"},
		"open, other name": {open, func(c *muster.Config) { open(c); c.Cluster = "other" }, "wrong-cluster"},
		"not on its list":  {allowOnly("friend"), allowOnly("member"), "not-allowed"},
		"not on our list":  {allowOnly("stranger"), allowOnly("friend"), "not-allowed"},
	} {
		t.Run(name, func(t *testing.T) {
			member := plan(t, "member").with(c.member).start()
			member.publish("t", "for members")
			stranger := plan(t, "stranger", member.address()).with(c.stranger).start()
			stranger.publish("t", "from outside")
			rejected := stranger.seedIn("rejected")
			Equal(t, rejected.Peer, member.ID())
			Contains(t, stranger.warns(c.code).Message, rejected.Error)
			for _, n := range []*node{member, stranger} {
				s := n.Status()
				Equal(t, s.Connected+s.RoutingTable+len(n.Peers())+int(n.topic("t").Received), 0)
				Lacks(t, n.log.String()+fmt.Sprint(s), secret, other)
			}
		})
	}
}

func TestEachWayIn(t *testing.T) {
	t.Parallel()
	const next = "the secret that comes next"
	a := plan(t, "a").with(secrets(next, secret)).with(func(c *muster.Config) { c.Allow = []peer.ID{ID("listed")} }).start()
	for name, change := range map[string]func(*muster.Config){"old": secrets(secret), "new": secrets(next), "listed": allowOnly("a")} {
		n := plan(t, name, a.address()).with(change).start()
		Equal(t, n.seedIn("connected").Peer, a.ID())
		n.stop()
	}
}

func TestAStockHostGetsNothing(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(func(c *muster.Config) { c.PlainTopics = []string{"plain"} }).start()
	a.Host().SetStreamHandler("/app/1", func(s network.Stream) { t.Error("a stranger reached the application"); _ = s.Close() })
	for _, address := range a.Addresses() {
		stock := stockHost(t, "stock")
		_ = stock.Connect(Context(t), peer.AddrInfo{ID: a.ID(), Addrs: []ma.Multiaddr{ma.StringCast(address)}})
		for _, p := range []protocol.ID{"/ipfs/id/1.0.0", "/muster/kad/1.0.0", pubsub.GossipSubID_v11, wire.SyncProtocol, wire.DirectoryProtocol, wire.RequestProtocol, "/app/1"} {
			if _, err := stock.NewStream(Context(t), a.ID(), p); err == nil {
				t.Errorf("a stranger opened %s", p)
			}
		}
		Equal(t, len(Must(stock.Peerstore().GetProtocols(a.ID()))), 0)
	}
	s := a.Status()
	Equal(t, s.Connected+s.RoutingTable+len(a.Host().Network().Peers()), 0)
	Equal(t, s.Counters.Refused > 0, true)
}

func TestTheApplicationsTransportIsGatedToo(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(func(c *muster.Config) {
		c.Listen = []string{"/ip4/127.0.0.1/tcp/0"}
		c.HostOptions = []libp2p.Option{libp2p.Transport(tcp.NewTCPTransport), libp2p.Transport(websocket.New)}
	}).start()
	ws := ma.StringCast("/ip4/127.0.0.1/tcp/" + freeAddress()[len("127.0.0.1:"):] + "/ws")
	Check(t, a.Host().Network().Listen(ws))
	stock := stockHost(t, "stock", libp2p.Transport(websocket.New))
	_ = stock.Connect(Context(t), peer.AddrInfo{ID: a.ID(), Addrs: []ma.Multiaddr{ws}})
	Eventually(t, func() error { return Expect(a.Status().Counters.Refused == 1, "it was not refused") })
	Equal(t, len(a.Host().Network().Peers()), 0)

	// A member gets through, and with more than a stranger may send.
	b := plan(t, "b").with(func(c *muster.Config) { c.Listen, c.HostOptions = a.cfg.Listen, a.cfg.HostOptions }).start()
	Check(t, b.Host().Connect(Context(t), peer.AddrInfo{ID: a.ID(), Addrs: []ma.Multiaddr{ws}}))
	b.sees(a, "connected")
	Equal(t, len(Must(b.Request(Context(t), a.ID(), "ping", make([]byte, 1<<20)))), 1<<20)
}

func TestAConnectionGaterIsRefusedAndNotIgnored(t *testing.T) {
	t.Parallel()
	cfg := plan(t, "a").cfg
	cfg.HostOptions = []libp2p.Option{libp2p.ConnectionGater(Must(conngater.NewBasicConnectionGater(nil)))}
	_, err := muster.Start(t.Context(), cfg)
	Contains(t, fmt.Sprint(err), "gater", "Allow")
}

func TestTrustedEntry(t *testing.T) {
	t.Parallel()
	dns := newDNS(t)
	nodes, ips, _ := behindOneName(t, dns, 3)
	Check(t, dns.Set("peers.test", ips...))
	trusted, impostor, n := nodes[0].with(open), nodes[1].with(open), nodes[2].with(open)
	n.cfg.Trust, trusted.cfg.Seeds, impostor.cfg.Seeds = []peer.ID{trusted.id()}, nil, []string{n.address()}
	friend := plan(t, "friend of the impostor", impostor.address()).with(open)
	whole(t, impostor.start(), friend.start())

	Equal(t, n.start().seedIn("rejected").Peer, impostor.ID())
	n.warns("unexpected-id", impostor.ID().String())
	impostor.seedIn("rejected") // calling back does not get it in either
	Equal(t, len(n.Peers()), 0)

	member := plan(t, "member", trusted.address()).with(open)
	whole(t, trusted.start(), member.start(), n)
	Equal(t, len(n.Peers()), 2)
}

func TestASeedThatNamesAnotherID(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	b := plan(t, "b", ID("someone else").String()+"@"+a.address()).start()
	Equal(t, b.seedIn("rejected").Peer, a.ID())
	Equal(t, b.warns("unexpected-id").Fault, true)
	Equal(t, a.Status().Connected, 0)
}

func TestAPlainPeerGetsPlainTopicsAndKademliaOnly(t *testing.T) {
	t.Parallel()
	for _, weDial := range []bool{false, true} {
		stock := stockHost(t, "stock")
		long := strings.Repeat("more than a stranger may send ", 5000)
		ctx, cancel := context.WithCancel(Context(t))
		defer cancel()
		kad := Must(dht.New(stock, dht.Mode(dht.ModeServer), dht.ProtocolPrefix("/theirs")))
		defer kad.Close()
		topic := Must(Must(pubsub.NewGossipSub(ctx, stock, pubsub.WithFloodPublish(true))).Join("/their/topic"))
		sub := Must(topic.Subscribe())

		a := plan(t, "a").with(func(c *muster.Config) {
			c.Allow, c.PlainTopics = []peer.ID{stock.ID()}, []string{"/their/topic"}
			c.KademliaOptions = []dht.Option{dht.V1ProtocolOverride("/theirs/kad/1.0.0")}
			c.Validator = func(m muster.Message) error { return Expect(string(m.Data) != "bad", "it is bad") }
			if weDial {
				c.Seeds = []string{stock.Addrs()[0].String()}
			}
		}).start()
		a.Host().SetStreamHandler("/app/1", func(s network.Stream) { _, _ = s.Write([]byte("for members")); _ = s.Close() })
		if !weDial {
			Check(t, stock.Connect(ctx, a.addrInfo()))
		}
		a.hasFollowers("/their/topic", 1)
		Eventually(t, func() error {
			return Expect(len(topic.ListPeers()) == 1 && kad.RoutingTable().Size() == 1 && a.Status().RoutingTable == 1, "they have not met")
		})
		a.publish("/their/topic", "from muster")
		Equal(t, string(Must(sub.Next(ctx)).Data), "from muster")
		Check(t, topic.Publish(ctx, []byte("bad")))
		Check(t, topic.Publish(ctx, []byte(long)))
		r := a.read("/their/topic")
		r.expect("from muster")
		m := r.next()
		Equal(t, string(m.Data) == long && m.From == stock.ID(), true)
		a.warns("message-rejected", "it is bad")

		for _, p := range []protocol.ID{"/app/1", wire.RequestProtocol, wire.SyncProtocol, wire.DirectoryProtocol} {
			if stream, err := stock.NewStream(ctx, a.ID(), p); err == nil {
				if got, err := io.ReadAll(stream); err == nil || len(got) > 0 {
					t.Errorf("a plain peer got %q from %s", got, p)
				}
			}
		}
		if !weDial {
			time.Sleep(4 * time.Second) // longer than a member may be silent
		}
		Equal(t, a.peer(stock.ID()).Plain, true)
		Lacks(t, a.log.String(), "peer lost")
		a.stop()
	}
}
