//go:build lab && linux

// Package lab tests real node processes on real networks: namespaces, with
// nftables for the NATs and the faults.
package lab

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/demo/dnsserver"
	"github.com/muster/muster/internal/demo/nodeproc"
	"github.com/muster/muster/internal/demo/traffic"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/netns"
)

func TestMain(m *testing.M) {
	Main(func() int { return netns.Isolate(m, func() error { return nil }) }, "./cmd/muster")
}

// node is a node process on a host.
type node struct {
	*nodeproc.Node
	*netns.Host
	t   *testing.T
	ip  string
	dir string
	// disk is nil unless dir is on a disk of its own.
	disk *netns.Disk
	// launched is set once start has made a process.
	launched bool
	// id is the peer.ID that it had when a watch last started it.
	id atomic.Value
}

func newNode(t *testing.T, host *netns.Host, name string, args ...string) *node {
	n := &node{Host: host, t: t, dir: t.TempDir()}
	api := fmt.Sprint("127.0.0.1:", Must(nodeproc.FreePort("127.0.0.1")))
	n.Node = &nodeproc.Node{Name: name, API: client.New(api, ""), Command: host.Cmd(Binary("muster"), "run",
		"--name", name, "--data-dir", n.dir, "--api", api, "--secret-file", File(t, "the secret of the lab"), "--topic", "t").With(args...).Args}
	n.API.Transport.DialContext = host.Dial
	t.Cleanup(func() {
		if n.Kill(); t.Failed() {
			log := n.Log()
			t.Logf("%s:\n%s", name, log[max(len(log)-2500, 0):])
		}
	})
	return n
}

func (n *node) start() *node {
	n.t.Helper()
	Check(n.t, n.Start(Context(n.t)))
	n.launched = true
	return n
}

func (n *node) status() muster.Status {
	n.t.Helper()
	s, err := n.API.Status(n.t.Context())
	if err != nil {
		// A hang seldom comes twice, so have the node say where it is stuck.
		_ = n.Signal(syscall.SIGQUIT)
		time.Sleep(time.Second)
		n.t.Fatalf("%v\n%s", err, n.Log())
	}
	return s
}

func (n *node) muster(args ...string) Command {
	return n.Cmd(Binary("muster")).With(args...).With("--api", n.API.Address)
}

func (n *node) peer(name string) (p muster.Peer) {
	peers := Must(n.API.Peers(n.t.Context()))
	if i := slices.IndexFunc(peers, func(p muster.Peer) bool { return p.Name == name }); i >= 0 {
		p = peers[i]
	}
	return p
}

// reaches waits until the connection in use to a peer has every part in its address.
func (n *node) reaches(other *node, parts ...string) {
	n.t.Helper()
	Eventually(n.t, func() error {
		p := n.peer(other.Name)
		lacks := func(part string) bool { return !strings.Contains(p.Via, part) }
		return Expect(p.State == "connected" && !slices.ContainsFunc(parts, lacks), "%s has %+v", n.Name, p)
	})
}

// diagnoses waits until `muster doctor` exits 1, and says every part.
func (n *node) diagnoses(parts ...string) {
	n.t.Helper()
	Eventually(n.t, func() error {
		out, err := n.muster("doctor").Try(n.t)
		lacks := func(part string) bool { return !strings.Contains(err.Error(), part) }
		return Expect(err != nil && !slices.ContainsFunc(parts, lacks), "%s%v", out, err)
	})
}

func whole(t *testing.T, nodes ...*node) {
	t.Helper()
	for _, n := range nodes {
		Check(t, n.AwaitPeers(Context(t), len(nodes)-1))
	}
}

// site is one network with a DNS server, and a node on each host, all behind one name.
type site struct {
	t     *testing.T
	lan   netns.LAN
	dns   *dnsserver.Server
	nodes []*node
	used  int
}

func newSite(t *testing.T, size int, args ...string) *site {
	s := &site{t: t, lan: netns.NewLAN(t, "10.1.0.1/16")}
	Check(t, s.lan.Do(func() (err error) {
		s.dns, err = dnsserver.Start("10.1.0.1")
		return err
	}))
	t.Cleanup(func() { _ = s.dns.Close() })
	if args == nil {
		args = []string{"--seed", "peers.test"}
	}
	for i := range size {
		n := newNode(t, netns.NewHost(t), fmt.Sprint("n", i), append([]string{"--dns-server", s.dns.Addr()}, args...)...)
		n.ip = s.freshIP()
		s.lan.Plug(n.Host, "eth0", n.ip+"/16")
		s.nodes = append(s.nodes, n)
	}
	s.publishName()
	return s
}

func (s *site) freshIP() string {
	s.used++
	return fmt.Sprintf("10.1.%d.%d", 1+s.used/250, 1+s.used%250)
}

func ips(nodes []*node) (all []string) {
	for _, n := range nodes {
		all = append(all, n.ip)
	}
	return all
}

func (s *site) publishName() { Check(s.t, s.dns.Set("peers.test", ips(s.nodes)...)) }

func (s *site) start() *site {
	s.t.Helper()
	for _, n := range s.nodes {
		n.start()
	}
	whole(s.t, s.nodes...)
	return s
}

// readdress gives a host a new address, whether or not its node runs.
func (s *site) readdress(n *node) {
	old := n.ip
	n.ip = s.freshIP()
	n.Shell("ip address del %s/16 dev eth0; ip address add %s/16 dev eth0", old, n.ip)
	s.publishName()
}

func from(nodes ...*node) string { return "ip saddr {" + strings.Join(ips(nodes), ",") + "}" }

func split(one, other []*node) {
	for _, n := range one {
		n.Drop(from(other...))
	}
	for _, n := range other {
		n.Drop(from(one...))
	}
}

func heal(nodes ...*node) {
	for _, n := range nodes {
		n.Drop()
	}
}

// flow starts traffic, and returns what ends it and checks it.
func flow(t *testing.T, nodes ...*node) func() {
	var apis []*client.Client
	for _, n := range nodes {
		apis = append(apis, n.API)
	}
	f := traffic.Start("t", 10*time.Millisecond, apis)
	t.Cleanup(f.Stop)
	return func() {
		t.Helper()
		tally, err := f.Finish(t.Context())
		Check(t, err)
		t.Log(tally)
	}
}
