// Package rig gives tests real `muster run` processes on loopback, behind one
// DNS name. The test's TestMain builds the binary, with testkit.Main.
package rig

import (
	"fmt"
	"testing"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/demo/dnsserver"
	"github.com/muster/muster/internal/demo/nodeproc"
	kit "github.com/muster/muster/internal/testkit"
)

// Secret is every node's, unless a test writes another to its file.
const Secret = "the secret of the rig"

// Muster returns the command with the given arguments.
func Muster(args ...string) kit.Command { return kit.Cmd(kit.Binary("muster")).With(args...) }

// FreeAddress returns a loopback address that nothing listens on.
func FreeAddress() string { return fmt.Sprint("127.0.0.1:", kit.Must(nodeproc.FreePort("127.0.0.1"))) }

// Node is a process that is killed when the test ends.
type Node struct {
	*nodeproc.Node
	Listen, Dir, SecretFile string
	t                       testing.TB
}

// New returns a node that is not yet started. Of two flags, the later counts.
func New(t testing.TB, name string, args ...string) *Node { return at(t, name, FreeAddress(), args) }

func at(t testing.TB, name, listen string, args []string) *Node {
	n, api := &Node{Listen: listen, Dir: t.TempDir(), SecretFile: kit.File(t, Secret), t: t}, FreeAddress()
	n.Node = &nodeproc.Node{
		Name: name, API: client.New(api, ""), Env: []string{"MUSTER_SECRET_FILE=" + n.SecretFile},
		Command: Muster("run", "--name", name, "--data-dir", n.Dir, "--listen", listen, "--api", api).With(args...).Args,
	}
	t.Cleanup(func() {
		if n.Kill(); t.Failed() {
			log := n.Log()
			t.Logf("%q:\n%s", name, log[max(len(log)-2000, 0):])
		}
	})
	return n
}

// Up starts the node, and waits for its API.
func (n *Node) Up() *Node {
	n.t.Helper()
	kit.Check(n.t, n.Start(kit.Context(n.t)))
	return n
}

// Do returns a command that talks to the node.
func (n *Node) Do(args ...string) kit.Command { return Muster(args...).With("--api", n.API.Address) }

// Status asks the node.
func (n *Node) Status() muster.Status { return kit.Must(n.API.Status(n.t.Context())) }

// DNS starts a server that ends with the test.
func DNS(t testing.TB) *dnsserver.Server {
	dns := kit.Must(dnsserver.Start("127.0.0.1"))
	t.Cleanup(func() { _ = dns.Close() })
	return dns
}

// Cluster starts the nodes node1, node2… with one name for a seed and no IDs,
// and waits until it is whole.
func Cluster(t testing.TB, size int, args ...string) []*Node {
	t.Helper()
	return ClusterOf(t, kit.Binary("muster"), size, args...)
}

// ClusterOf is Cluster for another binary than this checkout's.
func ClusterOf(t testing.TB, binary string, size int, args ...string) (nodes []*Node) {
	t.Helper()
	var ips []string
	for i := range size {
		ips = append(ips, fmt.Sprint("127.0.0.", i+1))
	}
	port, err := nodeproc.FreePort(ips...)
	if err != nil {
		t.Skip("this system's loopback has one address:", err)
	}
	dns := DNS(t)
	kit.Check(t, dns.Set("peers.test", ips...))
	args = append([]string{"--seed", fmt.Sprintf("/dns4/peers.test/udp/%d/quic-v1", port), "--dns-server", dns.Addr()}, args...)
	for i, ip := range ips {
		n := at(t, fmt.Sprint("node", i+1), fmt.Sprint(ip, ":", port), args)
		n.Command[0] = binary
		nodes = append(nodes, n.Up())
	}
	Whole(t, nodes...)
	return nodes
}

// Whole waits until the nodes are ready, and connected to each other and no one else.
func Whole(t testing.TB, nodes ...*Node) {
	t.Helper()
	for _, n := range nodes {
		kit.Check(t, n.AwaitPeers(kit.Context(t), len(nodes)-1))
	}
}

// APIs returns the nodes' clients.
func APIs(nodes []*Node) (apis []*client.Client) {
	for _, n := range nodes {
		apis = append(apis, n.API)
	}
	return apis
}
