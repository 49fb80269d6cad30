package muster_test

import (
	"fmt"
	"net"
	"testing"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func TestANameThatReadsAsAnIDIsAName(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	eleventh := plan(t, "11", a.address()).start()
	whole(t, a, eleventh)
	Equal(t, Must(a.Lookup("11")), eleventh.ID())
}

func TestANamesakeThatHasNotBeenTriedYetIsNotTakenForGone(t *testing.T) {
	t.Parallel()
	twin := func(c *muster.Config) { c.Name = "twin" }
	a := plan(t, "a").with(twin).start()
	b := plan(t, "b", a.address()).with(twin).start()
	whole(t, a, b)
	Eventually(t, func() error {
		addresses := b.peer(a.ID()).Addresses
		return Expect(len(addresses) > 0 && !addresses[0].LastSuccess.IsZero(), "%v", addresses)
	})
	b.stop()
	a.stop()

	// Sockets that say nothing keep b's first dials to a under way.
	udp := Must(net.ListenPacket("udp", a.address()))
	defer udp.Close()
	tcp := Must(net.Listen("tcp", a.address()))
	defer tcp.Close()
	_, err := b.start().Lookup("twin")
	Is(t, err, muster.ErrAmbiguousName)

	Eventually(t, func() error {
		id, err := b.Lookup("twin")
		return Expect(id == b.ID(), "%v", err)
	})
}

func TestTheLibrarysErrorsShowNoPassword(t *testing.T) {
	t.Parallel()
	n := plan(t, "a").start()
	for _, value := range []string{"nats://me:hunter2@host", "me:hunter2@host:4001", "https://host/?token=hunter2"} {
		list := []string{value}
		for _, cfg := range []muster.Config{{Seeds: list}, {Listen: list}, {Advertise: list}, {Topics: list}, {DNSServer: value}} {
			cfg.DataDir = "unused"
			cfg.Open = true
			Lacks(t, cfg.Validate().Error(), "hunter2")
		}
		_, connectErr := n.Connect(Context(t), muster.Target{Addresses: list})
		_, lookupErr := n.Lookup(value)
		Lacks(t, fmt.Sprint(connectErr, lookupErr), "hunter2")
	}
}
