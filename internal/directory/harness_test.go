package directory

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/sched"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/memdisk"
)

// node is a directory on a disk in memory. Its tests run in virtual time, with synctest.
type node struct {
	*Directory
	t        testing.TB
	name     string
	disk     *memdisk.Disk
	limits   Limits
	skew     time.Duration
	troubles *Buffer
	peers    map[*node]func()
	sent     atomic.Int64
	// unsettled is set if it lacks the peers that it needs.
	unsettled bool
	// breaksAfter, if set, is the bytes sent at which its connections break.
	breaksAfter int64
}

func plan(t testing.TB, name string) *node {
	n := &node{t: t, name: name, disk: memdisk.New(time.Now), limits: DefaultLimits, troubles: new(Buffer), peers: map[*node]func(){}}
	t.Cleanup(n.stop)
	return n
}

func (n *node) start() *node {
	n.Directory = Open(n.t.Context(), Config{
		Dir: "/data", Cluster: "c", Key: KeyOf(n.name), Self: ID(n.name), ForgetAfter: 72 * time.Hour, Limits: n.limits,
		OnProgress: func() {}, OnMembers: func([]roster.Member) {},
		OnTrouble: func(code, message string) { fmt.Fprintln(n.troubles, code, message) },
		FS:        n.disk.Mount(), Scheduler: sched.Real{}, Clock: func() time.Time { return time.Now().Add(n.skew) },
	})
	n.SetProfile(record.Profile{Name: n.name})
	n.SetNeighbours(nil, !n.unsettled)
	return n
}

func (n *node) stop() {
	for _, disconnect := range n.peers {
		disconnect()
	}
	if n.Directory != nil {
		Check(n.t, n.Close())
	}
	n.Directory = nil
}

func (n *node) tellNeighbours() {
	var neighbours []link.Neighbour
	for other := range n.peers {
		neighbours = append(neighbours, link.Neighbour{ID: ID(other.name), Name: other.name, Wanted: true})
	}
	slices.SortFunc(neighbours, func(a, b link.Neighbour) int { return cmp.Compare(a.ID, b.ID) })
	n.SetNeighbours(neighbours, !n.unsettled)
}

type pipe struct {
	net.Conn
	sent        *atomic.Int64
	breaksAfter int64
}

func (p pipe) Reset() error { return p.Close() }

func (p pipe) Write(data []byte) (int, error) {
	if sent := p.sent.Add(int64(len(data))); p.breaksAfter > 0 && sent > p.breaksAfter {
		return 0, net.ErrClosed
	}
	return p.Conn.Write(data)
}

func connect(a, b *node) {
	here, there := net.Pipe()
	var wg sync.WaitGroup
	disconnect := func() {
		_ = here.Close()
		wg.Wait()
		delete(a.peers, b)
		delete(b.peers, a)
		a.tellNeighbours()
		b.tellNeighbours()
	}
	a.peers[b], b.peers[a] = disconnect, disconnect
	a.tellNeighbours()
	b.tellNeighbours()
	fromA, fromB := pipe{here, &a.sent, a.breaksAfter}, pipe{there, &b.sent, b.breaksAfter}
	wg.Go(func() { _ = a.Serve(context.Background(), ID(b.name), fromA, func() {}) })
	wg.Go(func() { _ = b.Serve(context.Background(), ID(a.name), fromB, func() {}) })
}

func (n *node) set(key, data string) {
	n.t.Helper()
	Check(n.t, n.Set(n.t.Context(), key, []byte(data), 0))
}

// fill sets many values side by side, so that they share flushes.
func (n *node) fill(count int) {
	const writers = 100
	var wg sync.WaitGroup
	for first := range writers {
		wg.Go(func() {
			for i := first; i < count; i += writers {
				n.set(fmt.Sprint("key/", i), "a value")
			}
		})
	}
	wg.Wait()
}

// get returns a key's value, or "none".
func (n *node) get(key string) string {
	if r := Must(n.Get(n.t.Context(), key)); r != nil {
		return string(valueOf(r).Data)
	}
	return "none"
}

func (n *node) state(name string) roster.State {
	m, _ := n.Member(ID(name))
	return m.State
}
