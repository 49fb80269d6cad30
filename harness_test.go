package muster_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/goleak"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/demo/dnsserver"
	"github.com/muster/muster/internal/demo/nodeproc"
	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/documents/keeper"
	. "github.com/muster/muster/internal/testkit"
)

// Every test closes its nodes, so no goroutine may outlive them.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

const secret = "the secret of the test cluster"

// node is a node on loopback that can be restarted.
type node struct {
	*muster.Node
	t      *testing.T
	cfg    muster.Config
	log    *Buffer
	now    func() time.Time
	disk   disk.FS
	timing keeper.Timing
}

// plan returns a node that has a key, a folder and a port, and is not yet started.
func plan(t *testing.T, name string, seeds ...string) *node {
	n := &node{t: t, log: new(Buffer), now: time.Now, disk: disk.OS{}, timing: keeper.DefaultTiming}
	n.cfg = muster.Config{
		Name: name, Key: KeyOf(name), DataDir: t.TempDir(), Listen: []string{freeAddress()}, Seeds: seeds,
		Secrets: [][]byte{[]byte(secret)}, Logger: slog.New(slog.NewTextHandler(n.log, nil)),
	}
	t.Cleanup(func() {
		if n.Node != nil {
			_ = n.Close()
		}
		if t.Failed() {
			t.Logf("the log of %s:\n%s", name, n.log)
		}
	})
	return n
}

func freeAddress() string { return fmt.Sprint("127.0.0.1:", Must(nodeproc.FreePort("127.0.0.1"))) }

func (n *node) with(change func(*muster.Config)) *node {
	change(&n.cfg)
	return n
}

func (n *node) start() *node {
	n.t.Helper()
	started, err := muster.StartOn(Context(n.t), n.cfg, n.now, n.disk, n.timing)
	Check(n.t, err)
	n.Node = started
	return n
}

func (n *node) stop() *node {
	n.t.Helper()
	Check(n.t, n.Close())
	return n
}

func (n *node) address() string { return n.cfg.Listen[0] }
func (n *node) id() peer.ID     { return Must(peer.IDFromPrivateKey(n.cfg.Key)) }

// cluster starts the nodes a, b, c… with the first for a seed, and waits for them.
func cluster(t *testing.T, size int, changes ...func(*muster.Config)) []*node {
	t.Helper()
	var nodes []*node
	for i := range size {
		n := plan(t, string(rune('a'+i)))
		if i > 0 {
			n.cfg.Seeds = []string{nodes[0].address()}
		}
		for _, change := range changes {
			change(&n.cfg)
		}
		nodes = append(nodes, n.start())
	}
	whole(t, nodes...)
	return nodes
}

func following(topics ...string) func(*muster.Config) {
	return func(c *muster.Config) { c.Topics = topics }
}

func open(c *muster.Config) { c.Secrets, c.Open = nil, true }

// whole waits until the nodes are ready, and connected to each other and no one else.
func whole(t *testing.T, nodes ...*node) {
	t.Helper()
	for _, n := range nodes {
		Eventually(t, func() error {
			s := n.Status()
			return Expect(s.Connected == len(nodes)-1 && s.Ready, "%s has %d peers; %s; %v", s.Name, s.Connected, s.NotReady, s.Warnings)
		})
	}
}

func (n *node) peer(id peer.ID) muster.Peer {
	peers := n.Peers()
	if i := slices.IndexFunc(peers, func(p muster.Peer) bool { return p.ID == id }); i >= 0 {
		return peers[i]
	}
	return muster.Peer{}
}

// sees waits until a peer is in a state; "" is "not in the book".
func (n *node) sees(other *node, state string) {
	n.t.Helper()
	Eventually(n.t, func() error {
		got := n.peer(other.id()).State
		return Expect(got == state, "%s sees %s as %q, not %q", n.cfg.Name, other.cfg.Name, got, state)
	})
}

// seedIn waits until some address of a seed is in a state, and returns it.
func (n *node) seedIn(state string) (found muster.SeedAddress) {
	n.t.Helper()
	Eventually(n.t, func() error {
		seeds := n.Status().Seeds
		for _, seed := range seeds {
			for _, found = range seed.Addresses {
				if found.State == state {
					return nil
				}
			}
		}
		return fmt.Errorf("no address is %s: %+v", state, seeds)
	})
	return found
}

func (n *node) warns(code string, parts ...string) (found muster.Warning) {
	n.t.Helper()
	Eventually(n.t, func() error {
		warnings := n.Status().Warnings
		for _, found = range warnings {
			if found.Code == code && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(found.Message, part) }) {
				return nil
			}
		}
		return fmt.Errorf("no warning %s with %q among %+v", code, parts, warnings)
	})
	return found
}

func (n *node) publish(topic string, bodies ...string) (last muster.Receipt) {
	n.t.Helper()
	for _, body := range bodies {
		var err error
		last, err = n.Publish(n.t.Context(), topic, []byte(body))
		Check(n.t, err)
	}
	return last
}

func (n *node) topic(name string) muster.TopicStatus {
	topics := n.Status().Topics
	return topics[slices.IndexFunc(topics, func(t muster.TopicStatus) bool { return t.Name == name })]
}

func (n *node) hasFollowers(topic string, count int) {
	n.t.Helper()
	Eventually(n.t, func() error { return Expect(len(n.topic(topic).Followers) == count, "%+v", n.topic(topic)) })
}

type reader struct {
	*muster.Reader
	t *testing.T
}

func (n *node) read(topic string, options ...muster.ReadOption) reader {
	n.t.Helper()
	r, err := n.NewReader(Context(n.t), topic, options...)
	Check(n.t, err)
	return reader{r, n.t}
}

func (r reader) next() muster.Message {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), Patience)
	defer cancel()
	m, err := r.Next(ctx)
	Check(r.t, err)
	return m
}

// expect reads just these bodies, with no gap, and returns the last cursor.
func (r reader) expect(bodies ...string) (cursor muster.Cursor) {
	r.t.Helper()
	for _, want := range bodies {
		m := r.next()
		if cursor = m.Cursor; m.Gap != nil || string(m.Data) != want {
			r.t.Fatalf("got %.40q (gap %v), want %.40q", m.Data, m.Gap, want)
		}
	}
	return cursor
}

// numbered returns the bodies from to to, each padded to size.
func numbered(from, to, size int) (bodies []string) {
	for i := from; i <= to; i++ {
		bodies = append(bodies, fmt.Sprintf("%-*d", size, i))
	}
	return bodies
}

func newDNS(t *testing.T) *dnsserver.Server {
	dns := Must(dnsserver.Start("127.0.0.1"))
	t.Cleanup(func() { _ = dns.Close() })
	return dns
}

// behindOneName plans nodes that share a port, each on a loopback address of its
// own, and returns them with those addresses and the seed.
func behindOneName(t *testing.T, dns *dnsserver.Server, size int) (nodes []*node, ips []string, seed string) {
	for i := range size {
		ips = append(ips, fmt.Sprint("127.0.0.", i+1))
	}
	port, err := nodeproc.FreePort(ips...)
	if err != nil {
		t.Skip("this system's loopback has one address:", err)
	}
	seed = fmt.Sprint("peers.test:", port)
	for i, ip := range ips {
		n := plan(t, string(rune('a'+i)), seed)
		n.cfg.Listen, n.cfg.DNSServer = []string{fmt.Sprint(ip, ":", port)}, dns.Addr()
		nodes = append(nodes, n)
	}
	return nodes, ips, seed
}

// stockHost is a libp2p host that knows nothing of Muster.
func stockHost(t *testing.T, name string, options ...libp2p.Option) host.Host {
	h := Must(libp2p.New(append(options, libp2p.Identity(KeyOf(name)), libp2p.DisableMetrics(),
		libp2p.Transport(libp2pquic.NewTransport), libp2p.Transport(tcp.NewTCPTransport),
		libp2p.ListenAddrStrings("/ip4/127.0.0.1/udp/0/quic-v1", "/ip4/127.0.0.1/tcp/0"))...))
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func (n *node) addrInfo() peer.AddrInfo {
	return peer.AddrInfo{ID: n.ID(), Addrs: []ma.Multiaddr{ma.StringCast(n.Addresses()[0])}}
}
