package muster_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/demo/nodeproc"
	. "github.com/muster/muster/internal/testkit"
)

func TestFormsFromOneNameWithNoIDs(t *testing.T) {
	t.Parallel()
	dns := newDNS(t)
	nodes, ips, _ := behindOneName(t, dns, 5)
	Check(t, dns.Set("peers.test", ips...))
	for _, n := range nodes {
		n.start()
	}
	whole(t, nodes...)
	for _, n := range nodes {
		self := n.seedIn("self")
		Equal(t, self.Attempts, 0)
		Equal(t, self.Peer, n.ID())
		Eventually(t, func() error { return Expect(n.Status().RoutingTable == 4, "the table has %d", n.Status().RoutingTable) })
		Eventually(t, func() error { return Expect(len(n.Status().Warnings) == 0, "%v", n.Status().Warnings) })
		Lacks(t, n.log.String(), "level=ERROR")
	}
}

func TestEverySeedSpelling(t *testing.T) {
	t.Parallel()
	dns, port := newDNS(t), Must(nodeproc.FreePort("127.0.0.1"))
	a := plan(t, "a").with(func(c *muster.Config) { c.Listen = []string{fmt.Sprint("127.0.0.1:", port)} })
	spellings := []string{
		"/ip4/127.0.0.1/udp/PORT/quic-v1", "/ip4/127.0.0.1/tcp/PORT", "/ip4/127.0.0.1/tcp/PORT/p2p/ID", "127.0.0.1:PORT",
		"/dns4/a.test/udp/PORT/quic-v1", "/dns/a.test/tcp/PORT", "A.Test:PORT", "ID@a.test:PORT",
		"/dnsaddr/outer.test", "/dnsaddr/outer.test/p2p/ID", "srv://_muster._udp.test",
	}
	if _, err := nodeproc.FreePort("::1"); err == nil {
		a.cfg.Listen = append(a.cfg.Listen, fmt.Sprint("[::1]:", port))
		spellings = append(spellings, "[::1]:PORT", "/ip6/::1/tcp/PORT", "/dns6/six.test/udp/PORT/quic-v1")
	}
	fill := strings.NewReplacer("PORT", fmt.Sprint(port), "ID", a.start().ID().String()).Replace
	for name, record := range map[string]string{
		"a.test": "127.0.0.1", "six.test": "::1", "_muster._udp.test": "SRV 0 0 PORT a.test.",
		"_dnsaddr.outer.test": `TXT "dnsaddr=/dnsaddr/inner.test"`, "_dnsaddr.inner.test": `TXT "dnsaddr=/dns4/a.test/udp/PORT/quic-v1/p2p/ID"`,
	} {
		Check(t, dns.Set(name, fill(record)))
	}
	for _, spelling := range spellings {
		t.Run(spelling, func(t *testing.T) {
			b := plan(t, "b", fill(spelling)).with(func(c *muster.Config) { c.DNSServer = dns.Addr() }).start()
			Equal(t, b.seedIn("connected").Peer, a.ID())
		})
	}
}

func TestANodeThatKnowsOneMemberComesToKnowAll(t *testing.T) {
	t.Parallel()
	nodes := []*node{plan(t, "a").start()}
	for _, name := range []string{"b", "c", "d"} {
		nodes = append(nodes, plan(t, name, nodes[len(nodes)-1].address()).start())
	}
	whole(t, nodes...)
}

// forward is a TCP port forward, and counts its connections.
func forward(t *testing.T, to string) (address string, count *atomic.Int32) {
	listener, count := Must(net.Listen("tcp", "127.0.0.1:0")), new(atomic.Int32)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			count.Add(1)
			out := Must(net.Dial("tcp", to))
			pipe := func(to, from net.Conn) {
				_, _ = io.Copy(to, from)
				_ = to.Close()
			}
			go pipe(in, out)
			go pipe(out, in)
		}
	}()
	return fmt.Sprint("/ip4/127.0.0.1/tcp/", listener.Addr().(*net.TCPAddr).Port), count
}

func TestSelfBehindAnotherAddressIsDialledOnce(t *testing.T) {
	t.Parallel()
	a := plan(t, "a")
	seed, dials := forward(t, a.address())
	a.cfg.Seeds = []string{seed}
	Equal(t, a.start().seedIn("self").Attempts, 1)
	a.warns("seed-only-self")
	time.Sleep(time.Second) // three retries would fit
	Equal(t, dials.Load(), 1)
	Equal(t, a.Ready(), false)
	Lacks(t, a.log.String(), "level=ERROR", "duplicate-key")
}

func TestANameThatAppearsAndChanges(t *testing.T) {
	t.Parallel()
	dns := newDNS(t)
	nodes, ips, _ := behindOneName(t, dns, 3)
	a, b, c := nodes[0].start(), nodes[1], nodes[2]
	a.warns("seed-unresolved", "no such host")
	Contains(t, a.Status().Seeds[0].Error, "no such host")
	Equal(t, a.Ready(), false)

	Check(t, dns.Set("peers.test", ips[0]))
	a.warns("seed-only-self")

	// The others have no seeds, so only a's look-ups can bring them in.
	b.cfg.Seeds, c.cfg.Seeds = nil, nil
	Check(t, dns.Set("peers.test", ips[0], ips[1], ips[1]))
	whole(t, a, b.start())
	Check(t, dns.Set("peers.test", ips[2]))
	whole(t, a, b, c.start())
	Lacks(t, a.log.String(), "peer lost")
}

func TestADeadSeedIsRetriedQuietlyAndJoined(t *testing.T) {
	t.Parallel()
	a := plan(t, "a")
	b := plan(t, "b", a.address()).start()
	Eventually(t, func() error { return Expect(b.seedIn("waiting").Attempts >= 5, "too few dials") })
	b.warns("port-closed")
	whole(t, a.start(), b)
	Equal(t, strings.Count(b.log.String(), "does not answer"), 1)
}

func TestReformsFromTheAddressBookWithDNSDown(t *testing.T) {
	t.Parallel()
	dns := newDNS(t)
	nodes, ips, _ := behindOneName(t, dns, 3)
	Check(t, dns.Set("peers.test", ips...))
	for _, n := range nodes {
		n.start()
	}
	whole(t, nodes...)
	records := fmt.Sprint(nodes[2].peer(nodes[0].ID()).Addresses)
	Contains(t, records, "/dns/peers.test/", "hostname seed", "loopback")
	for _, n := range nodes {
		n.stop()
	}
	dns.Silence(true)
	for _, n := range nodes {
		n.start()
	}
	whole(t, nodes...)
}

func TestADamagedAddressBookIsSetAside(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2)
	b := nodes[1].stop()
	book := filepath.Join(b.cfg.DataDir, "peers.json")
	Check(t, os.WriteFile(book, []byte(`{"version": 1, "peers": [{"id"`), 0o600))
	whole(t, nodes[0], b.start())
	b.warns("address-book-damaged")
	Contains(t, string(Must(os.ReadFile(book+".damaged"))), `[{"id"`)
}

func TestANewKeyAtTheSameAddress(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2)
	a, old := nodes[0], nodes[1].stop()
	fresh := plan(t, "fresh").with(func(c *muster.Config) { c.Listen = old.cfg.Listen }).start()
	whole(t, a, fresh)
	Eventually(t, func() error { return Expect(len(a.peer(old.id()).Addresses) == 0, "%+v", a.peer(old.id())) })
	Equal(t, strings.Count(a.log.String(), "another node now has"), 1)
}

func TestADeadNodesAddressGoesToAnotherCluster(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2)
	a, old := nodes[0], nodes[1].stop()
	other := plan(t, "other").with(func(c *muster.Config) { c.Listen, c.Cluster = old.cfg.Listen, "other" }).start()
	Eventually(t, func() error { return Expect(len(a.peer(old.id()).Addresses) == 0, "%+v", a.peer(old.id())) })
	Equal(t, len(a.Peers())+len(other.Peers()), 1)
	Equal(t, a.Status().Connected, 0)
}

func TestAHealthyClusterHasNoFault(t *testing.T) {
	t.Parallel()
	dns := newDNS(t)
	nodes, ips, _ := behindOneName(t, dns, 2)
	_, port, _ := strings.Cut(nodes[0].address(), ":")
	Check(t, dns.Set("peers.test", ips...))
	Check(t, dns.Set("both.test", ips[0], "::1")) // where nobody listens
	for _, n := range nodes {
		n.cfg.Seeds = []string{nodes[0].id().String() + "@peers.test:" + port, "both.test:" + port}
		n.start()
	}
	whole(t, nodes...)
	for _, n := range nodes {
		Eventually(t, func() error {
			warnings := n.Status().Warnings
			return Expect(strings.Contains(fmt.Sprint(warnings), "both.test") && !warnings[0].Fault, "%v", warnings)
		})
	}
}

func TestForgetting(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3, func(c *muster.Config) {
		if c.Name == "b" {
			c.ForgetAfter = 300 * time.Millisecond
		}
	})
	a, b, c := nodes[0], nodes[1], nodes[2].stop()
	b.sees(c, "")
	a.sees(c, "left")
	Check(t, a.Forget(c.id()))
	a.sees(c, "")
	Is(t, a.Forget(c.id()), muster.ErrUnknownPeer)
	Equal(t, b.peer(a.ID()).State, "connected")
}

func TestEventsTellOfJoinsAndLeaves(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2)
	b := nodes[1]
	nodes[0].stop()
	b.sees(nodes[0], "left")
	var got []string
	for e := range b.Events(Context(t)) {
		if e.Type != muster.EventWarning && e.Type != muster.EventMember {
			got = append(got, string(e.Type)+" "+e.Name)
		}
		if e.Type == muster.EventUnready {
			break
		}
	}
	Equal(t, strings.Join(got, ","), "joined a,ready ,left a,unready ")
}

func TestTwoNodesWithOneKey(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2)
	a, b := nodes[0], nodes[1]
	clone := plan(t, "b", a.address()).start()
	port := func(n *node) string { return strings.TrimPrefix(n.address(), "127.0.0.1:") }
	for _, n := range []*node{a, b, clone} {
		n.warns("duplicate-key", port(b), port(clone))
	}
	// Neither evicts the other.
	Lacks(t, b.log.String()+clone.log.String(), "peer lost")
}

func TestAClockThatIsOffOrJumps(t *testing.T) {
	t.Parallel()
	var offset atomic.Int64
	offset.Store(int64(10 * time.Minute))
	a := plan(t, "a").start()
	b := plan(t, "b", a.address())
	b.now = func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	whole(t, a, b.start())
	a.warns("clock-skew", "10m0s ahead")
	b.warns("clock-skew", "10m0s behind")

	b.publish("t", "1")
	offset.Store(int64(24 * time.Hour))
	a.warns("clock-skew", "24h0m0s ahead")
	b.publish("t", "2")
	offset.Store(int64(-24 * time.Hour))
	b.publish("t", "3")
	b.read("t").expect("1", "2", "3")
	Lacks(t, a.log.String()+b.log.String(), "peer lost")
	b.stop().start().publish("t", "4")
	a.read("t").expect("1", "2", "3", "4")
	a.warns("clock-skew", "24h0m0s behind")
}

func TestAnAdvertisedAddressIsTriedByPeers(t *testing.T) {
	t.Parallel()
	dns, dead := newDNS(t), freeAddress()
	Check(t, dns.Set("b.test", "127.0.0.1"))
	a := plan(t, "a").with(func(c *muster.Config) { c.DNSServer = dns.Addr() }).start()
	b := plan(t, "b", a.address()).with(func(c *muster.Config) { c.Advertise = []string{"b.test", dead} }).start()
	b.warns("advertise-unreachable", strings.TrimPrefix(dead, "127.0.0.1:"))
	// The name is tried on its own, and may be answered after the dead address has failed.
	Eventually(t, func() error {
		for _, record := range a.peer(b.ID()).Addresses {
			if record.Scope == "hostname" && !record.LastSuccess.IsZero() {
				return nil
			}
		}
		return fmt.Errorf("the name was not seen to work: %+v", a.peer(b.ID()))
	})
	Lacks(t, fmt.Sprint(b.Status().Warnings), "b.test")
}
