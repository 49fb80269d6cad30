package muster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func asQUIC(address string) string {
	return "/ip4/" + strings.Replace(address, ":", "/udp/", 1) + "/quic-v1"
}

// settleOn waits until two nodes have one connection, on the transport that both have chosen.
func settleOn(transport string, a, b *node) {
	a.t.Helper()
	Eventually(a.t, func() error {
		ab, ba := a.peer(b.id()), b.peer(a.id())
		got := fmt.Sprint([]string{ab.Transport, ab.ChosenTransport, ba.Transport, ba.ChosenTransport}, len(a.Host().Network().Conns()))
		return Expect(got == fmt.Sprint([]string{transport, transport, transport, transport}, 1), "they have %s", got)
	})
}

func TestTheTransportOnAShortPath(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*muster.Config)
		want   string
	}{
		"by default":               {func(*muster.Config) {}, "tcp"},
		"one prefers QUIC":         {func(c *muster.Config) { c.Transport = "quic" }, "quic"},
		"one is a relay":           {func(c *muster.Config) { c.Relay = true }, "quic"},
		"a relay prefers TCP":      {func(c *muster.Config) { c.Relay, c.Transport = true, "tcp" }, "tcp"},
		"one listens on QUIC only": {func(c *muster.Config) { c.Listen = []string{asQUIC(c.Listen[0])} }, "quic"},
	} {
		for _, changed := range []int{0, 1} {
			t.Run(fmt.Sprint(name, changed), func(t *testing.T) {
				t.Parallel()
				a := plan(t, "a")
				nodes := []*node{a, plan(t, "b", a.address())}
				nodes[changed].with(c.change)
				whole(t, a.start(), nodes[1].start())
				settleOn(c.want, a, nodes[1])
				Equal(t, fmt.Sprint(a.Status().Warnings), "[]")
			})
		}
	}
}

func TestMovingToTCPLosesNoMessage(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(following("t")).start()
	b := plan(t, "b", asQUIC(a.address())).with(following("t")).start()
	r := b.read("t")
	sent := 0
	Eventually(t, func() error {
		bodies := numbered(sent+1, sent+50, 100)
		sent += 50
		a.publish("t", bodies...)
		r.expect(bodies...)
		conns := b.Host().Network().Conns()
		return Expect(len(conns) == 1 && conns[0].ConnState().Security == "/muster/tls/1", "the connections are %v", conns)
	})
	Lacks(t, a.log.String()+b.log.String(), "peer lost")
}

func TestAnUnknownTransportIsRefused(t *testing.T) {
	t.Parallel()
	cfg := plan(t, "a").cfg
	cfg.Transport = "udp"
	_, err := muster.Start(t.Context(), cfg)
	Contains(t, fmt.Sprint(err), "Transport", "write auto, quic or tcp")
}
