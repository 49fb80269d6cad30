//go:build lab && linux

package lab

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/client"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/longpath"
	"github.com/muster/muster/test/netns"
)

// internet is a public network with one node on it. Its addresses are those that
// are set aside for documentation.
type internet struct {
	netns.LAN
	t      *testing.T
	public *node
	homes  int
}

func newInternet(t *testing.T, args ...string) *internet {
	i := &internet{LAN: netns.NewLAN(t, "203.0.113.254/24"), t: t, public: newNode(t, netns.NewHost(t), "public", args...)}
	i.Plug(i.public.Host, "eth0", "203.0.113.1/24")
	i.public.start()
	return i
}

// home is a private network behind a NAT.
type home struct {
	netns.LAN
	t      *testing.T
	prefix string
	hosts  int
}

func (i *internet) newHome(masquerade string) *home {
	i.homes++
	h := &home{t: i.t, prefix: fmt.Sprintf("192.168.%d.", i.homes)}
	h.LAN = netns.NewLAN(i.t, h.prefix+"254/24")
	i.Plug(h.Host, "wan", fmt.Sprintf("203.0.113.%d/24", 100+i.homes))
	h.Shell("sysctl -qw net.ipv4.ip_forward=1")
	h.Rules(`table ip nat {
		chain out { type nat hook postrouting priority srcnat; oifname wan %s; }
		chain in { type filter hook input priority 0; iifname wan drop; }
	}`, masquerade)
	return h
}

func (h *home) newHost() *netns.Host {
	host := netns.NewHost(h.t)
	h.hosts++
	h.Plug(host, "eth0", fmt.Sprint(h.prefix, h.hosts, "/24"))
	host.Shell("ip route add default via %s254", h.prefix)
	return host
}

func (h *home) newNode(name string) *node {
	return newNode(h.t, h.newHost(), name, "--seed", "203.0.113.1").start()
}

func TestTheBestPathAndHolePunching(t *testing.T) {
	t.Parallel()
	net := newInternet(t, "--relay")
	one, other := net.newHome("masquerade"), net.newHome("masquerade")
	a, b, c := one.newNode("a"), one.newNode("b"), other.newNode("c")
	whole(t, net.public, a, b, c)
	a.reaches(b, "/192.168.1.2/", "/tcp/")
	a.reaches(net.public, "/203.0.113.1/")
	a.reaches(c, "/ip4/203.0.113.102/")
	c.reaches(b, "/ip4/203.0.113.101/")
	for _, n := range []*node{net.public, a, b, c} {
		Lacks(t, fmt.Sprint(Must(n.API.Peers(t.Context()))), "127.0.0.1", "/::1/", "fe80")
	}
	Contains(t, a.muster("peers").Run(t), "private", "public", "in use")
}

func TestARelayCarriesWhatCannotBePunched(t *testing.T) {
	t.Parallel()
	net := newInternet(t, "--relay")
	a, b := net.newHome("masquerade fully-random").newNode("a"), net.newHome("masquerade fully-random").newNode("b")
	a.reaches(b, "p2p-circuit")
	// The relay follows no such topic, so all of it crosses the circuit: far
	// more than the 128 KiB at which libp2p's relays cut off.
	big := strings.Repeat("x", 1<<20)
	sub := b.muster("sub", "big", "--count", "8").Start(t)
	for range 8 {
		Must(a.API.Publish(t.Context(), client.Publication{Topic: "big", Body: []byte(big), Acks: 1}))
	}
	Equal(t, len(sub.Exits(t, 0)), 8*(len(big)+1))
	Equal(t, a.muster("request", "b", "ping", "hello").Run(t), "hello")
	Equal(t, a.peer("b").Path, "relay")
	Lacks(t, a.Log(), "peer lost")

	t.Log("a ban closes the circuit too")
	a.muster("ban", "b").Run(t)
	whole(t, net.public, a)
	b.diagnoses("banned")
}

func TestWithNoRelayDoctorNamesTheHiddenPeer(t *testing.T) {
	t.Parallel()
	net := newInternet(t)
	a, b := net.newHome("masquerade fully-random").newNode("a"), net.newHome("masquerade fully-random").newNode("b")
	a.diagnoses("peer-unreachable", `"b"`, "--relay")
	// Messages take the way round.
	check := flow(t, a, b)
	time.Sleep(time.Second)
	check()
}

func TestTwentyNodesShareOneIP(t *testing.T) {
	net := newInternet(t)
	host, nodes := net.newHome("masquerade").newHost(), []*node{net.public}
	for i := range 20 {
		nodes = append(nodes, newNode(t, host, fmt.Sprint("n", i), "--seed", "203.0.113.1", "--listen", fmt.Sprint(":", 5000+i)).start())
	}
	whole(t, nodes...)
}

func TestMDNS(t *testing.T) {
	t.Parallel()
	s := newSite(t, 4, "--mdns")
	stranger := s.nodes[3]
	stranger.Command = append(stranger.Command, "--secret-file", File(t, "the secret of somebody else"))
	for _, n := range s.nodes {
		n.start()
	}
	whole(t, s.nodes[:3]...)
	Equal(t, len(Must(stranger.API.Peers(t.Context()))), 0)
}

func TestABridgeAddressThatIsTheSameOnEveryHost(t *testing.T) {
	t.Parallel()
	s := newSite(t, 3)
	for _, n := range s.nodes {
		n.Shell("ip link add gw type bridge; ip address add 172.18.0.2/16 dev gw; ip link set gw up")
	}
	byName, byCIDR, neither := s.nodes[0], s.nodes[1], s.nodes[2]
	byName.Command = append(byName.Command, "--advertise", "eth0")
	byCIDR.Command = append(byCIDR.Command, "--advertise", "10.1.0.0/16")
	s.start()
	Contains(t, fmt.Sprint(neither.status().Addresses), "172.18.0.2")
	for _, n := range []*node{byName, byCIDR} {
		Lacks(t, fmt.Sprint(n.status().Addresses), "172.18.0.2", "127.0.0.1")
		n.reaches(neither, neither.ip)
	}
}

func TestAVirtualIP(t *testing.T) {
	t.Parallel()
	for _, seed := range []string{"10.9.9.9", "/ip4/10.9.9.9/udp/4001/quic-v1"} {
		s := newSite(t, 4, "--seed", seed)
		var turns []string
		for i, n := range s.nodes {
			turns = append(turns, fmt.Sprintf("%d : %s", i, n.ip))
			n.Shell("ip route add 10.9.9.9 via 10.1.0.1")
		}
		s.lan.Shell("sysctl -qw net.ipv4.ip_forward=1; sysctl -qew net.bridge.bridge-nf-call-iptables=0")
		s.lan.Rules(`table ip nat {
			chain in { type nat hook prerouting priority dstnat; ip daddr 10.9.9.9 dnat to numgen inc mod 4 map { %s }; }
			chain out { type nat hook postrouting priority srcnat; ct status dnat masquerade; }
		}`, strings.Join(turns, ", "))
		// The first node's first dial lands on itself.
		first := s.nodes[0].start()
		Eventually(t, func() error {
			return Expect(first.status().Seeds[0].Addresses[0].State == "self", "%+v", first.status().Seeds)
		})
		for _, n := range []*node{s.nodes[3], s.nodes[1], s.nodes[2]} {
			n.start()
		}
		for _, n := range s.nodes {
			Within(t, 3*Patience, func() error { return Expect(n.status().Connected == 3, "%+v", n.status().Seeds) })
		}
	}
}

func TestASmallMTU(t *testing.T) {
	t.Parallel()
	s := newSite(t, 3)
	small, alsoSmall, usual := s.nodes[0], s.nodes[1], s.nodes[2]
	for _, n := range s.nodes[:2] {
		n.Shell("ip link set eth0 mtu 1230")
	}
	s.start()
	usual.diagnoses("small-mtu", "1230", "use TCP")
	usual.reaches(small, "/tcp/")
	small.diagnoses("small-mtu", alsoSmall.Name, usual.Name)
	small.muster("pub", "t", strings.Repeat("x", 100<<10), "--acks", "2").Run(t)
}

func TestBlockedUDP(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2, "--seed", "peers.test", "--transport", "quic")
	a, b := s.nodes[0], s.nodes[1]
	b.Drop("meta l4proto udp " + from(a))
	s.start()
	a.reaches(b, "/tcp/")
	a.diagnoses("udp-blocked")
	b.diagnoses("udp-blocked")
	heal(b)
	Within(t, 2*Patience, func() error { return Expect(a.peer(b.Name).Transport == "quic", "it stays on TCP") })
	Lacks(t, a.Log()+b.Log(), "peer lost")
}

func TestQUICCarriesWhatTCPCannot(t *testing.T) {
	t.Parallel()
	// The second is an overlay whose MTU is too large for the network under it.
	for name, rule := range map[string]string{"blocked": "meta l4proto tcp ", "large packets vanish": "meta length > 1400 "} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, 2)
			a, b := s.nodes[0], s.nodes[1]
			a.Drop(rule + from(b))
			b.Drop(rule + from(a))
			s.start()
			Eventually(t, func() error {
				out := a.muster("doctor").Run(t)
				return Expect(strings.Contains(out, "tcp-blocked"), "%s", out)
			})
			a.muster("pub", "t", strings.Repeat("x", 100<<10), "--acks", "1").Run(t)
			a.reaches(b, "/quic-v1")
			heal(a)
			heal(b)
			Within(t, 2*Patience, func() error { return Expect(a.peer(b.Name).Transport == "tcp", "it stays on QUIC") })
			Lacks(t, a.Log()+b.Log(), "peer lost")
		})
	}
}

func TestALongPathMovesToQUIC(t *testing.T) {
	t.Parallel()
	var nodes []*node
	var ends []*os.File
	for i, name := range []string{"a", "b"} {
		n := newNode(t, netns.NewHost(t), name, "--seed", "10.2.0.1")
		Check(t, n.Do(func() error {
			end, err := longpath.End("vpn")
			ends = append(ends, end)
			return err
		}))
		n.Shell("ip address add 10.2.0.%d/24 dev vpn; ip link set vpn up", i+1)
		nodes = append(nodes, n)
	}
	// A node does not believe round trips that scatter. On a busy machine they do, by tens of
	// milliseconds, so the path must be long beside that.
	stop := longpath.Path{RoundTrip: 300 * time.Millisecond}.Join(ends[0], ends[1])
	t.Cleanup(func() { Check(t, stop()) })
	a, b := nodes[0].start(), nodes[1].start()
	check := flow(t, a, b)
	Within(t, 2*Patience, func() error {
		p := b.peer("a")
		return Expect(p.Transport == "quic" && p.ChosenTransport == "quic", "b has %+v", p)
	})
	check()
	Lacks(t, a.Log()+b.Log(), "peer lost")
}

func TestOneUDPFlowIsSwallowed(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2, "--listen", "/ip4/0.0.0.0/udp/4001/quic-v1", "--seed", "/dns4/peers.test/udp/4001/quic-v1")
	s.nodes[1].Drop("udp sport 4001 udp dport 4001")
	s.start()
}

func TestANodeThatMovedIsFoundByID(t *testing.T) {
	t.Parallel()
	s := newSite(t, 3).start()
	a, moved := s.nodes[0], s.nodes[2]
	s.dns.Silence(true)
	s.readdress(moved)
	a.reaches(moved, moved.ip+"/")
	Contains(t, a.muster("connect", moved.status().ID.String()).Run(t), moved.ip+"/", "connected")
}
