//go:build lab && linux

package lab

import (
	"strings"
	"testing"

	"github.com/muster/muster/internal/demo/dnsserver"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/netns"
)

// nameServer starts a DNS server on port 53 of one of the host's loopback addresses.
func nameServer(t *testing.T, host *netns.Host, ip string) (server *dnsserver.Server) {
	Check(t, host.Do(func() (err error) {
		server, err = dnsserver.StartAt(ip, "53")
		return err
	}))
	t.Cleanup(func() { _ = server.Close() })
	return server
}

// withResolvConf gives the node a mount namespace with its own /etc/resolv.conf.
func (n *node) withResolvConf(content string) *node {
	script := `mount --bind "$0" /etc/resolv.conf && exec "$@"`
	n.Command = append([]string{"unshare", "--mount", "sh", "-c", script, File(n.t, content)}, n.Command...)
	return n
}

func TestASeedResolvesPastADeadNameServer(t *testing.T) {
	for _, seed := range []string{"peer.test:4001", "srv://srv.test"} {
		t.Run(strings.NewReplacer(":", "", "/", "").Replace(seed), func(t *testing.T) {
			t.Parallel()
			host := netns.NewHost(t)
			nameServer(t, host, "127.0.0.2").Silence(true)
			second := nameServer(t, host, "127.0.0.3")
			Check(t, second.Set("peer.test", "127.0.0.1"))
			Check(t, second.Set("srv.test", "SRV 0 0 4001 peer.test."))

			newNode(t, host, "a", "--listen", "127.0.0.1:4001").start()
			b := newNode(t, host, "b", "--listen", "127.0.0.1:4002", "--seed", seed)
			b.withResolvConf("nameserver 127.0.0.2\nnameserver 127.0.0.3\n").start()
			Check(t, b.AwaitPeers(Context(t), 1))
		})
	}
}

func TestAnSRVTargetIsNotTriedInTheSearchDomains(t *testing.T) {
	host := netns.NewHost(t)
	server := nameServer(t, host, "127.0.0.2")
	Check(t, server.Set("srv.test", "SRV 0 0 4001 peer.test."))
	Check(t, server.Set("peer.test", "127.0.0.1"))
	Check(t, server.Set("peer.test.corp.test", "127.0.0.9"))

	newNode(t, host, "a", "--listen", "127.0.0.1:4001").start()
	b := newNode(t, host, "b", "--listen", "127.0.0.1:4002", "--seed", "srv://srv.test")
	b.withResolvConf("nameserver 127.0.0.2\nsearch corp.test\noptions ndots:5\n").start()
	Check(t, b.AwaitPeers(Context(t), 1))
	Equal(t, server.Queries("peer.test.corp.test"), 0)
}
