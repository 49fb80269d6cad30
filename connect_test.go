package muster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

// apart puts a dead address and four nodes that do not know each other behind
// one name, and returns those four and a node that has no seed.
func apart(t *testing.T) (others []*node, n *node, name string) {
	dns := newDNS(t)
	nodes, ips, name := behindOneName(t, dns, 5)
	Check(t, dns.Set("peers.test", ips...))
	for _, other := range nodes[1:] {
		other.cfg.Seeds = nil
		other.start()
	}
	return nodes[1:], plan(t, "n").with(func(c *muster.Config) { c.DNSServer = dns.Addr() }).start(), name
}

func TestConnectEndsOnTheAddressThatProvesTheID(t *testing.T) {
	t.Parallel()
	others, n, name := apart(t)
	outcome, err := n.Connect(Context(t), muster.Target{IDs: []peer.ID{others[3].ID()}, Addresses: []string{name}})
	Check(t, err)
	Equal(t, outcome.Connected[0].ID, others[3].ID())
	Contains(t, outcome.Connected[0].Address, "/127.0.0.5/")
	whole(t, n, others[3])
	Contains(t, fmt.Sprint(n.peer(others[3].ID()).Addresses), "/dns/peers.test/")
}

func TestConnectReachesNOfASet(t *testing.T) {
	t.Parallel()
	others, n, name := apart(t)
	target := muster.Target{IDs: []peer.ID{others[0].ID(), ID("absent"), others[2].ID()}, Addresses: []string{name, name}, Need: 3}
	outcome, err := n.Connect(Context(t), target)
	Is(t, err, muster.ErrUnreachable)
	Equal(t, len(outcome.Connected), 2)
	probes := map[string]int{}
	for _, a := range outcome.Attempts {
		if probes[a.Address]++; probes[a.Address] > 1 {
			t.Errorf("%s was probed twice", a.Address)
		}
	}
	Contains(t, fmt.Sprint(outcome.Attempts), others[1].ID().String()+" not one of the wanted IDs", "connection refused")

	target.Need = 2
	Equal(t, len(Must(n.Connect(Context(t), target)).Connected), 2)
	target.Need = 4
	_, err = n.Connect(Context(t), target)
	Is(t, err, muster.ErrInvalid)
	_, err = n.Connect(Context(t), muster.Target{Addresses: slices.Repeat([]string{name}, 1025)})
	Contains(t, fmt.Sprint(err), "at most 1024")
}

func TestConnectReachesTwoNamedNodesAtOneName(t *testing.T) {
	t.Parallel()
	others, n, name := apart(t)
	target := muster.Target{Addresses: []string{others[0].ID().String() + "@" + name, others[2].ID().String() + "@" + name}, Need: 2}
	_, err := n.Connect(Context(t), target)
	Check(t, err)
	Equal(t, n.peer(others[1].ID()).State, "")
}

func TestALargeRequestIsRefusedAtOnceOverTCP(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(func(c *muster.Config) { c.Listen, c.MaxMessageBytes = []string{"/ip4/127.0.0.1/tcp/0"}, 100 }).start()
	b := plan(t, "b", a.Addresses()...).start()
	whole(t, a, b)
	_, err := b.Request(Context(t), a.ID(), "ping", make([]byte, 1<<20))
	Is(t, err, muster.ErrTooLarge)
}

func TestKademliaFindsANodeThatMoved(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	b, c := nodes[1], nodes[2].stop()
	c.cfg.Listen = []string{freeAddress()}
	c.start()
	Equal(t, Must(b.Connect(Context(t), muster.Target{IDs: []peer.ID{c.ID()}})).Connected[0].ID, c.ID())
	Eventually(t, func() error {
		found, err := b.Routing().FindPeer(Context(t), c.ID())
		return Expect(strings.Contains(found.String(), c.Addresses()[0]), "%v %v", found, err)
	})
	_, err := b.Connect(Context(t), muster.Target{IDs: []peer.ID{ID("absent")}})
	Is(t, err, muster.ErrUnreachable)
}

func TestRequestsBeingAnsweredAreBounded(t *testing.T) {
	t.Parallel()
	a, entered := plan(t, "a").start(), make(chan struct{})
	a.Handle("hang", func(ctx context.Context, _ peer.ID, _ []byte) ([]byte, error) {
		entered <- struct{}{}
		<-ctx.Done()
		return nil, nil
	})
	b := plan(t, "b", a.address()).start()
	whole(t, a, b)
	for range 256 {
		go func() { _, _ = a.Request(t.Context(), a.ID(), "hang", nil) }()
		<-entered
	}
	_, err := b.Request(Context(t), a.ID(), "ping", nil)
	Is(t, err, muster.ErrBusy)
}

func TestRequests(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 4, func(c *muster.Config) {
		if c.Name >= "c" {
			c.Name = "twin"
		}
		if c.Name == "b" {
			c.MaxMessageBytes = 100
		}
	})
	a, b, ctx := nodes[0], nodes[1], Context(t)
	cancelled := make(chan struct{})
	b.Handle("work", func(ctx context.Context, from peer.ID, request []byte) ([]byte, error) {
		switch string(request) {
		case "fail":
			return nil, errors.New("out of \x1b[31mstock")
		case "panic":
			panic("oops")
		case "big":
			return make([]byte, 101), nil
		case "hang":
			<-ctx.Done()
			close(cancelled)
		}
		return []byte(from.String()), nil
	})
	ask := func(to peer.ID, service, body string) error {
		_, err := a.Request(ctx, to, service, []byte(body))
		return err
	}

	Equal(t, string(Must(a.Request(ctx, Must(a.Lookup("b")), "work", nil))), a.ID().String())
	Equal(t, string(Must(a.Request(ctx, a.ID(), "ping", []byte("echo")))), "echo")
	Is(t, ask(b.ID(), "work", "panic"), muster.ErrServiceFailed)
	Contains(t, ask(b.ID(), "work", "fail").Error(), `out of \x1b[31mstock`)
	Is(t, ask(b.ID(), "work", "big"), muster.ErrTooLarge)
	Is(t, ask(b.ID(), "ping", strings.Repeat("x", 1<<20)), muster.ErrTooLarge)
	Is(t, ask(b.ID(), "none", ""), muster.ErrUnknownService)
	for _, size := range []int{101, 1 << 20} {
		a.Handle("big", func(context.Context, peer.ID, []byte) ([]byte, error) { return make([]byte, size), nil })
		_, err := b.Request(ctx, a.ID(), "big", nil)
		Contains(t, fmt.Sprint(err), "this node's limit of 100")
	}
	Is(t, ask(ID("absent"), "ping", ""), muster.ErrUnknownPeer)
	_, err := a.Lookup("nobody")
	Is(t, err, muster.ErrUnknownPeer)
	_, err = a.Lookup("twin")
	Is(t, err, muster.ErrAmbiguousName)

	short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	_, err = a.Request(short, b.ID(), "work", []byte("hang"))
	Is(t, err, context.DeadlineExceeded)
	<-cancelled

	a.sees(nodes[3].stop(), "left")
	Is(t, ask(nodes[3].id(), "ping", ""), muster.ErrUnreachable)
	Eventually(t, func() error { id, err := a.Lookup("twin"); return Expect(id == nodes[2].ID(), "%v", err) })
}
