package membership

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/demo/dnsserver"
	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/seed"
	. "github.com/muster/muster/internal/testkit"
)

// blackHole is a network in which every dial times out.
type blackHole struct {
	Network
	open, all atomic.Int32
	found     []addr.Addr
}

func (n *blackHole) Find(context.Context, peer.ID) ([]addr.Addr, error) { return n.found, nil }

func (n *blackHole) Dial(context.Context, addr.Addr, bool, func(peer.ID) error) link.Outcome {
	n.all.Add(1)
	n.open.Add(1)
	defer n.open.Add(-1)
	time.Sleep(4 * time.Second)
	return link.Outcome{Cause: link.Unreachable, Reason: "no answer"}
}

func startActor(t *testing.T, network Network, dns string) *Actor {
	a := NewActor(Config{Self: ID("self"), ForgetAfter: time.Hour}, Environment{
		Network: network, Resolver: seed.NewResolver(dns), Book: new(addrbook.Book), BookPath: filepath.Join(t.TempDir(), "book"),
		Logger: slog.New(slog.DiscardHandler), OnSummary: func(Summary, []link.Neighbour) {},
	})
	a.Start()
	t.Cleanup(func() { Check(t, a.Close()) })
	return a
}

func manyPorts(count int) Goal {
	goal := Goal{Need: 1}
	for port := range count {
		goal.Seeds = append(goal.Seeds, Must(seed.Parse(fmt.Sprint("10.0.0.1:", port+1))))
	}
	return goal
}

func TestALongConnectLeavesRoomForOthersAndSaysWhatItLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := new(blackHole)
		a := startActor(t, network, "")
		go func() {
			time.Sleep(time.Second)
			Equal(t, network.open.Load(), maxTasksPerCall)
			a.Connect(t.Context(), manyPorts(1))
		}()
		time.AfterFunc(2*time.Second, func() { Equal(t, network.open.Load(), maxTasksPerCall+2) })
		_, attempts := a.Connect(t.Context(), manyPorts(maxProbes/2+1))
		Equal(t, network.all.Load(), maxProbes+2)
		Contains(t, attempts[0].Err, "too many addresses")
	})
}

func TestConnectsTakeTurnsAndNameWhatTheyDidNotComeTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := new(blackHole)
		a := startActor(t, network, "")
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() { a.Connect(t.Context(), manyPorts(maxTasksPerCall)) })
		}
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, attempts := a.Connect(ctx, manyPorts(1))
		Contains(t, fmt.Sprint(attempts), "before its turn")
		Equal(t, network.open.Load(), maxTasks)
		wg.Wait()
	})
}

func TestConnectDialsNoLoopbackThatAPeersNameLeadsTo(t *testing.T) {
	dns := Must(dnsserver.Start("127.0.0.1"))
	defer dns.Close()
	Check(t, dns.Set("b.test", "127.0.1.1"))
	network := &blackHole{found: []addr.Addr{parseAddr("b.test")}}
	a := startActor(t, network, dns.Addr())
	a.Send(Listening{[]addr.Addr{parseAddr("10.0.0.1")}})
	_, attempts := a.Connect(t.Context(), Goal{IDs: []peer.ID{ID("b")}, Need: 1})
	Contains(t, fmt.Sprint(attempts), "resolves to loopback")
	Equal(t, network.all.Load(), 0)
}
