//go:build lab && linux

package lab

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/marcopolo/simnet"
	"github.com/quic-go/quic-go"
	"go.uber.org/fx"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/mesh/membership"
	. "github.com/muster/muster/internal/testkit"
)

var hosts = flag.Int("hosts", 80, "how many real hosts TestManyHosts runs in one process, in virtual time")

func memory() uint64 {
	debug.FreeOSMemory()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.HeapAlloc + m.StackInuse
}

// wires is a network in memory. With it the hosts can run in virtual time: on a
// few real cores, hundreds of them would miss each other's heartbeats.
type wires struct {
	router  simnet.PerfectRouter
	sockets []*simnet.SimConn
}

func (w *wires) plug() []libp2p.Option {
	listen := quicreuse.OverrideListenUDP(func(_ string, at *net.UDPAddr) (net.PacketConn, error) {
		socket := simnet.NewBlockingSimConn(at)
		socket.SetUpPacketReceiver(&w.router)
		w.router.AddNode(at, socket)
		w.sockets = append(w.sockets, socket)
		return socket, nil
	})
	return []libp2p.Option{libp2p.QUICReuse(func(reset quic.StatelessResetKey, token quic.TokenGeneratorKey, life fx.Lifecycle) *quicreuse.ConnManager {
		sockets := Must(quicreuse.NewConnManager(reset, token, listen, quicreuse.OverrideSourceIPSelector(func() (quicreuse.SourceIPSelector, error) { return w, nil })))
		life.Append(fx.StopHook(sockets.Close))
		return sockets
	})}
}

func (*wires) PreferredSourceIPForDestination(to *net.UDPAddr) (net.IP, error) { return to.IP, nil }

// sent counts bytes, with the IP and UDP headers.
func (w *wires) sent() (bytes int) {
	for _, socket := range w.sockets {
		bytes += socket.Stats().BytesSent + 28*socket.Stats().PacketsSent
	}
	return bytes
}

func hostAddress(i int) string { return fmt.Sprintf("/ip4/127.0.0.1/udp/%d/quic-v1", 5000+i) }

func startHosts(t *testing.T, network *wires) (nodes []*muster.Node) {
	dir := t.TempDir()
	t.Cleanup(func() {
		var wg sync.WaitGroup
		for _, n := range nodes {
			wg.Go(func() { _ = n.Close() })
		}
		wg.Wait()
	})
	for i := range *hosts {
		n := Must(muster.Start(t.Context(), muster.Config{
			DataDir: fmt.Sprint(dir, "/", i), Listen: []string{hostAddress(i)}, Seeds: []string{hostAddress(0)}, HostOptions: network.plug(),
			Secrets: [][]byte{[]byte("the secret of the lab")}, Topics: []string{"all"}, Logger: slog.New(slog.DiscardHandler),
		}))
		if nodes = append(nodes, n); i > 0 {
			Check(t, n.WaitReady(Context(t)))
			time.Sleep(100 * time.Millisecond)
		}
	}
	return nodes
}

func TestManyHosts(t *testing.T) {
	Long(t)
	synctest.Test(t, manyHosts)
}

func manyHosts(t *testing.T) {
	before, network := memory(), new(wires)
	nodes := startHosts(t, network)
	most, total := 0, 0
	settled := func() error {
		last := total
		most, total = 0, 0
		for _, n := range nodes {
			connected := n.Status().Connected
			most, total = max(most, connected), total+connected
		}
		if err := Expect(total == last && most <= membership.FullMesh, "%d links, and %d at one node", total/2, most); err != nil {
			time.Sleep(12 * time.Second) // over the time that a spare link stays
			return err
		}
		return nil
	}
	Within(t, 5*time.Minute, settled)

	const idle = 10
	sent := network.sent()
	time.Sleep(idle * time.Second)
	sent = network.sent() - sent
	t.Logf("each node has %d links (%d at most), sends %d bytes a second when idle, and holds %d KiB",
		total/len(nodes), most, sent/idle/len(nodes), (memory()-before)/uint64(len(nodes))>>10)

	hears := func(n *muster.Node, topic string) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*Patience)
		defer cancel()
		m, err := Must(n.NewReader(ctx, topic)).Next(ctx)
		Check(t, err)
		Equal(t, string(m.Data), "hello")
	}
	last := nodes[len(nodes)-1]
	Must(last.Publish(t.Context(), "all", []byte("hello")))
	for _, n := range nodes {
		hears(n, "all")
	}

	// Two nodes that are no neighbours share a topic that many others have dropped.
	for pair := range 4 {
		topic, publisher := fmt.Sprint("rare", pair), nodes[len(nodes)-1-pair]
		for _, n := range nodes[:len(nodes)/2] {
			Must(n.NewReader(t.Context(), topic))
		}
		time.Sleep(3 * time.Second)
		for _, n := range nodes[:len(nodes)/2] {
			Check(t, n.Unfollow(topic))
		}
		time.Sleep(3 * time.Second)
		Must(publisher.Publish(t.Context(), topic, []byte("hello")))
		isFar := func(n *muster.Node) bool {
			return n != publisher && len(publisher.Host().Network().ConnsToPeer(n.ID())) == 0
		}
		hears(nodes[max(slices.IndexFunc(nodes, isFar), 0)], topic)
	}

	// Far more nodes confirm a message than the publisher has neighbours.
	Must(last.Publish(Context(t), "all", []byte("hello"), muster.Acks(len(nodes)*2/3)))

	// Every node knows all, and can ask all.
	for _, n := range nodes {
		Equal(t, len(n.Members()), len(nodes))
	}
	for _, reply := range Must(nodes[1].CallAll(Context(t), "ping", nil)) {
		Check(t, reply.Err)
	}

	// With the address book emptied, only Kademlia can say where a node is.
	asker := nodes[len(nodes)/2]
	for i := 0; i < len(nodes); i += 1 + len(nodes)/20 {
		if id := nodes[i].ID(); id != asker.ID() && len(asker.Host().Network().ConnsToPeer(id)) == 0 {
			_ = asker.Forget(id) // it may never have heard of it
			_, err := asker.Connect(Context(t), muster.Target{IDs: []peer.ID{id}})
			Check(t, err)
		}
	}
}
