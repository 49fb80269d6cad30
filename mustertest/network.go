package mustertest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/muster/muster"
)

// network makes every connection between the nodes, and so can refuse or cut any.
//
// A node listens on a new free port at each start, since its old one may have been taken. The
// network leads each address that it has had to the present one, and refuses all others.
type network struct {
	mu sync.Mutex
	// owners says whose each address is. A node's seed is an address that is never listened on.
	owners map[string]int
	// listening is each node's present address, or empty while it is stopped.
	listening []string
	// Two nodes reach each other if they have the same side.
	sides  []int
	splits int
	links  []link
}

// link is a connection that the network knows the two ends of.
type link struct {
	// conn goes to libp2p as it is, which logs an error for any other type.
	conn     *net.TCPConn
	from, to int
}

// isClosed sets an option that is set already, which fails only on a closed connection.
func (l link) isClosed() bool { return l.conn.SetNoDelay(true) != nil }

func newNetwork(size int) *network {
	n := &network{owners: map[string]int{}, listening: make([]string, size), sides: make([]int, size)}
	for node := range size {
		n.owners[fmt.Sprint("127.0.0.1:", seedPort(node))] = node
	}
	return n
}

func seedPort(node int) int { return node + 1 }

// attach has a node listen on loopback, and dial through the network.
func (n *network) attach(node int, cfg *muster.Config) {
	cfg.Listen = []string{"/ip4/127.0.0.1/tcp/0"}
	cfg.Seeds = nil
	for other := range n.listening {
		if other != node {
			cfg.Seeds = append(cfg.Seeds, fmt.Sprint("/ip4/127.0.0.1/tcp/", seedPort(other)))
		}
	}
	dialerFor := func(multiaddr.Multiaddr) (tcp.ContextDialer, error) { return dialer{n, node}, nil }
	transport := libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport(), tcp.WithDialerForAddr(dialerFor))
	cfg.HostOptions = append(slices.Clip(cfg.HostOptions), transport)
}

// bringUp starts a node. Dials wait meanwhile, so none finds its new address unknown.
func (n *network) bringUp(node int, start func() (address string, err error)) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	announced, err := start()
	if err != nil {
		return err
	}
	parsed, err := multiaddr.NewMultiaddr(announced)
	if err != nil {
		return err
	}
	_, address, err := manet.DialArgs(parsed)
	n.owners[address] = node
	n.listening[node] = address
	return err
}

func (n *network) takeDown(node int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listening[node] = ""
}

func (n *network) split(nodes []int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.splits++
	for _, node := range nodes {
		n.sides[node] = n.splits
	}
	for _, l := range n.links {
		if !n.reaches(l.from, l.to) {
			_ = l.conn.Close() // its node may have closed it already
		}
	}
}

func (n *network) heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.sides)
}

// reaches needs mu.
func (n *network) reaches(from, to int) bool {
	return n.listening[from] != "" && n.listening[to] != "" && n.sides[from] == n.sides[to]
}

// inReachOf includes the node itself, unless it is stopped.
func (n *network) inReachOf(node int) (nodes []int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for other := range n.listening {
		if n.reaches(node, other) {
			nodes = append(nodes, other)
		}
	}
	return nodes
}

// dialer is one node's way into the network.
type dialer struct {
	network *network
	from    int
}

func (d dialer) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	n := d.network
	// On loopback a dial takes no time, and with the lock held no split can slip in between.
	n.mu.Lock()
	defer n.mu.Unlock()
	to, isKnown := n.owners[address]
	if !isKnown || !n.reaches(d.from, to) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.EHOSTUNREACH}
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", n.listening[to])
	if err != nil {
		return nil, err
	}
	n.links = slices.DeleteFunc(n.links, link.isClosed)
	n.links = append(n.links, link{conn: conn.(*net.TCPConn), from: d.from, to: to})
	return conn, nil
}
