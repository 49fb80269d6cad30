//go:build lab && linux

package lab

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/membership"
	. "github.com/muster/muster/internal/testkit"
)

var hosts = flag.Int("hosts", 80, "how many real hosts TestManyHosts runs in one process")

func memory() uint64 {
	debug.FreeOSMemory()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.HeapAlloc + m.StackInuse
}

// loopbackBytes counts all that the hosts have sent: nothing else runs in this namespace.
func loopbackBytes() (bytes uint64) {
	_, counters, _ := strings.Cut(string(Must(os.ReadFile("/proc/self/net/dev"))), "lo:")
	Must(fmt.Sscan(counters, &bytes))
	return bytes
}

func startHosts(t *testing.T) (nodes []*muster.Node) {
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
			DataDir: fmt.Sprint(dir, "/", i), Listen: []string{fmt.Sprint("127.0.0.1:", 5000+i)}, Seeds: []string{"127.0.0.1:5000", "127.0.0.1:5001"},
			Secrets: [][]byte{[]byte("the secret of the lab")}, Topics: []string{"all"}, Logger: slog.New(slog.DiscardHandler),
		}))
		// All the hosts share two cores, so they join one after another.
		if nodes = append(nodes, n); i > 0 {
			Check(t, n.WaitReady(Context(t)))
		}
	}
	return nodes
}

func TestManyHosts(t *testing.T) {
	Long(t)
	before, start := memory(), time.Now()
	nodes := startHosts(t)
	t.Logf("%d hosts joined in %s", len(nodes), time.Since(start).Round(time.Second))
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
	sent := loopbackBytes()
	time.Sleep(idle * time.Second)
	sent = loopbackBytes() - sent
	t.Logf("each node has %d links (%d at most), sends %d bytes a second when idle, and holds %d KiB",
		total/len(nodes), most, sent/idle/uint64(len(nodes)), (memory()-before)/uint64(len(nodes))>>10)

	hears := func(n *muster.Node, topic string) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*Patience)
		defer cancel()
		m, err := Must(n.NewReader(ctx, topic)).Next(ctx)
		Check(t, err)
		Equal(t, string(m.Data), "hello")
	}
	last := nodes[len(nodes)-1]
	start = time.Now()
	Must(last.Publish(t.Context(), "all", []byte("hello")))
	for _, n := range nodes {
		hears(n, "all")
	}
	t.Logf("a message reached all in %s", time.Since(start).Round(time.Millisecond))

	// Two nodes that are no neighbours share a topic that nobody else follows.
	Must(last.Publish(t.Context(), "rare", []byte("hello")))
	for _, n := range nodes[:len(nodes)-1] {
		if len(last.Host().Network().ConnsToPeer(n.ID())) == 0 {
			hears(n, "rare")
			break
		}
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
