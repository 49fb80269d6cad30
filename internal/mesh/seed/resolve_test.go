package seed

import (
	"context"
	"fmt"
	"testing"

	"github.com/miekg/dns"

	"github.com/muster/muster/internal/demo/dnsserver"
	. "github.com/muster/muster/internal/testkit"
)

// test/lab has the cases that need a resolv.conf of their own.

func startDNS(t *testing.T) (*dnsserver.Server, *Resolver) {
	server := Must(dnsserver.Start("127.0.0.1"))
	t.Cleanup(func() { _ = server.Close() })
	return server, NewResolver(server.Addr())
}

func ignoreProgress([]Target, error) {}

func TestAServerThatIgnoresAAAAStillGivesIPv4(t *testing.T) {
	t.Parallel()
	server, resolver := startDNS(t)
	Check(t, server.Set("peer.test", "10.0.0.1"))
	server.Ignore(func(_ string, kind uint16) bool { return kind == dns.TypeAAAA })

	// Left to itself, Go waits out two queries for AAAA, which is three slow rounds.
	slowRounds := 0
	targets, err := resolver.Resolve(Context(t), Must(Parse("peer.test")), func([]Target, error) { slowRounds++ })
	Check(t, err)
	Equal(t, slowRounds < 2, true)
	Equal(t, targets[0].Addr.IP.String(), "10.0.0.1")
}

func TestAQueryThatHangsIsPutAgainAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	server, resolver := startDNS(t)
	Check(t, server.Set("srv.test", "SRV 0 0 7 late.test.", "SRV 0 0 7 prompt.test."))
	Check(t, server.Set("prompt.test", "10.0.0.1"))
	Check(t, server.Set("late.test", "10.0.0.2"))
	server.Ignore(func(name string, _ uint16) bool { return name == "late.test." })

	var early []Target
	targets, err := resolver.Resolve(Context(t), Must(Parse("srv://srv.test")), func(found []Target, err error) {
		Contains(t, fmt.Sprint(err), "has not answered")
		early = found
		server.Ignore(nil)
	})
	Check(t, err)
	Equal(t, len(early), 2) // QUIC and TCP
	Equal(t, len(targets), 4)
}

func TestALookUpEndsWithItsContext(t *testing.T) {
	t.Parallel()
	server, resolver := startDNS(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	server.Ignore(func(string, uint16) bool {
		cancel()
		return true
	})
	_, err := resolver.Resolve(ctx, Must(Parse("srv://srv.test.")), func([]Target, error) { t.Error("it went on") })
	Contains(t, fmt.Sprint(err), "did not answer")
}
