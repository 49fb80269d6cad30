package p2p

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/wire"
)

var admission = Admission{Cluster: "c", Secrets: [][]byte{[]byte("a secret of some length")}}

func TestAProofIsGoodForOneUseOnly(t *testing.T) {
	a, b, c := ID("a"), ID("b"), ID("c")
	hello := &wire.Hello{Cluster: "c", Proofs: admission.proofs(roleDialer, a, b)}
	Equal(t, admission.judge(hello, roleDialer, a, b), accepted)
	for _, verdict := range []wire.Verdict{
		admission.judge(hello, roleDialer, c, b),   // from another
		admission.judge(hello, roleDialer, a, c),   // to another
		admission.judge(hello, roleListener, b, a), // reflected
		admission.judge(hello, roleListener, a, b),
		admission.judge(&wire.Hello{Cluster: "c", Proofs: [][]byte{{}}}, roleDialer, a, b),
	} {
		Equal(t, verdict, wire.Verdict_VERDICT_WRONG_SECRET)
	}
}

type indifferent struct{}

func (indifferent) Vet(peer.ID, addr.Addr) error { return nil }
func (indifferent) Linked(link.Info)             {}
func (indifferent) Unlinked(peer.ID, link.End)   {}
func (indifferent) Sees(peer.ID, []link.Member)  {}
func (indifferent) Discovered([]addr.Addr)       {}
func (indifferent) Listening([]addr.Addr)        {}

func newHost(t testing.TB, name string) *Host {
	h := Must(New(Config{
		Key: KeyOf(name), Admission: admission, Listen: Must(addr.ParseLoose("127.0.0.1:0", 0)),
		DNS: net.DefaultResolver, Now: time.Now, Logger: slog.New(slog.DiscardHandler),
	}))
	t.Cleanup(func() { _ = h.Close() })
	Check(t, h.Start(indifferent{}, func(l *Link) { <-l.ctx.Done() }))
	return h
}

func anybody(peer.ID) error { return nil }

func TestConnectionsThatNeverProveTheSecretAreBoundedAndClosed(t *testing.T) {
	h, member := newHost(t, "host"), newHost(t, "member")
	var silent []transport.CapableConn
	for i := range 24 {
		stranger := newHost(t, fmt.Sprint("stranger", i))
		for range 12 {
			conn, _, err := stranger.dialTransport(Context(t), h.Addrs()[1], false)
			Check(t, err)
			silent = append(silent, conn)
		}
	}
	// A member gets in even while they hold every place.
	Equal(t, member.Dial(Context(t), h.Addrs()[0], false, anybody).Cause, link.None)
	h.pending.mu.Lock()
	waiting := len(h.pending.links) // on a slow machine, the first have timed out by now
	h.pending.mu.Unlock()
	Equal(t, waiting <= maxPending, true)
	for _, conn := range silent {
		Eventually(t, func() error { return Expect(conn.IsClosed(), "a silent connection is still open") })
		_ = conn.Close()
	}
	Equal(t, len(h.libp2p.Network().Peers()), 1)
}

func TestTheOldestPendingConnectionIsEvictedAndCounted(t *testing.T) {
	h, member, elsewhere := newHost(t, "host"), newHost(t, "member"), newHost(t, "elsewhere")
	conn, _, err := h.dialTransport(Context(t), elsewhere.Addrs()[1], false)
	Check(t, err)
	defer conn.Close()
	// Nobody answers these, so they hold their places however slow the machine is.
	var waiting []*Link
	for i := range maxPending {
		waiting = append(waiting, h.newLink(conn, conn.RemotePeer(), false))
		h.pending.add(waiting[i])
	}
	Equal(t, member.Dial(Context(t), h.Addrs()[0], false, anybody).Cause, link.None)
	Equal(t, h.Refused(), 1)
	Equal(t, waiting[0].ctx.Err(), context.Canceled)
}

func TestOneAddressThatOpensSocketsAndSaysNothingKeepsNobodyOut(t *testing.T) {
	h, member := newHost(t, "host"), newHost(t, "member")
	for range maxConnsPerIP {
		conn := Must(net.Dial("tcp", fmt.Sprint("127.0.0.1:", h.Addrs()[0].Port)))
		defer conn.Close()
		Must(conn.Read(make([]byte, 1))) // the host has taken it
	}
	Equal(t, member.Dial(Context(t), h.Addrs()[0], false, anybody).Reason, "")
}

func TestNodesThatDialEachOtherAtOnceKeepOneConnection(t *testing.T) {
	a, b := newHost(t, "a"), newHost(t, "b")
	outcomes := make(chan link.Outcome)
	for i := range 2 {
		go func() { outcomes <- a.Dial(Context(t), b.Addrs()[i], false, anybody) }()
		go func() { outcomes <- b.Dial(Context(t), a.Addrs()[i], true, anybody) }()
	}
	for range 4 {
		Equal(t, (<-outcomes).Reason, "")
	}
	Eventually(t, func() error { return Expect(len(a.links())+len(b.links()) == 2, "there are more") })
	// Which transport wins depends on whether a round trip was timed first.
	Equal(t, a.links()[0].via.Transport, b.links()[0].via.Transport)
}

func TestAddressesThatMeanNothingElsewhereAreNeitherSentNorBelieved(t *testing.T) {
	texts := []string{"/ip4/127.0.0.1/tcp/1", "/dns/localhost/tcp/1", "/ip6/fe80::1/tcp/1", "/ip4/169.254.0.1/tcp/1", "/ip4/0.0.0.0/tcp/1", "/ip4/224.0.0.1/tcp/1", "junk", "/ip4/10.0.0.1/tcp/1"}
	far, near := &Link{via: Must(addr.Parse("/ip4/10.0.0.2/tcp/1"))}, &Link{via: Must(addr.Parse(texts[0]))}
	Equal(t, fmt.Sprint(far.decodeAddrs(texts)), "[/ip4/10.0.0.1/tcp/1]")
	Equal(t, len(near.decodeAddrs(texts)), 3)
	Equal(t, fmt.Sprint(far.encodeAddrs(near.decodeAddrs(texts))), "[/ip4/10.0.0.1/tcp/1]")
}

func TestKademliaPassesOnNoLoopbackAddressFromANodeOnANetwork(t *testing.T) {
	h := new(Host)
	h.own.Store(&ownAddrs{announced: []addr.Addr{Must(addr.Parse("/ip4/10.0.0.5/tcp/7"))}})
	told := []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/tcp/1"), ma.StringCast("/ip4/10.0.0.1/tcp/1")}
	Equal(t, fmt.Sprint(h.shareable(told)), "[/ip4/10.0.0.1/tcp/1]")
}

func TestAdvertise(t *testing.T) {
	nics := []nic{{"lo", netip.MustParsePrefix("127.0.0.1/8"), 0}, {"eth0", netip.MustParsePrefix("10.0.0.5/24"), 0}, {"gw", netip.MustParsePrefix("172.18.0.2/16"), 0}}
	announced := func(adv Advertise) string {
		return fmt.Sprint(adv.apply([]addr.Addr{Must(addr.Parse("/ip4/0.0.0.0/tcp/7"))}, nics).announced)
	}
	Equal(t, announced(Advertise{}), "[/ip4/10.0.0.5/tcp/7 /ip4/172.18.0.2/tcp/7 /ip4/127.0.0.1/tcp/7]")
	Equal(t, announced(Advertise{Interfaces: []string{"eth0"}, Extra: Must(addr.ParseLoose("me.test", 0))}), "[/dns/me.test/tcp/7 /ip4/10.0.0.5/tcp/7]")
	Equal(t, announced(Advertise{Networks: []netip.Prefix{netip.MustParsePrefix("172.16.0.0/12")}}), "[/ip4/172.18.0.2/tcp/7]")
}

func FuzzControl(f *testing.F) {
	f.Add(Must(proto.Marshal(&wire.Control{
		Profile: &wire.Profile{Name: "n", Addresses: []string{"/dns4/n/tcp/1"}}, Beat: &wire.Beat{Echo: 1},
		Linked: []*wire.Neighbour{{Id: []byte(ID("c")), Addresses: []string{"/ip4/10.0.0.1/udp/1/quic-v1"}}}, Reach: []*wire.Reach{{Address: "/dns4/n/tcp/1"}},
	})))
	a, b := newHost(f, "a"), newHost(f, "b")
	Equal(f, a.Dial(Context(f), b.Addrs()[0], false, anybody).Reason, "")
	l := a.Link(b.id)
	f.Fuzz(func(t *testing.T, data []byte) {
		var frame wire.Control
		if proto.Unmarshal(data, &frame) == nil {
			l.apply(&frame)
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		Equal(t, len(l.sees) <= maxNeighbours && len(l.info.Addrs) <= maxAddrs && len(l.info.Name) <= maxLabel, true)
	})
}
