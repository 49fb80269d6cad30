package p2p

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/discovery/mdns"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/muster/muster/internal/mesh/addr"
)

func (h *Host) startMDNS() error {
	// Each cluster has its own service name, so that two clusters on one network do
	// not dial each other.
	digest := sha256.Sum256([]byte(h.cfg.Admission.Cluster))
	name := fmt.Sprintf("_muster-%x._udp", digest[:4])
	service := mdns.NewMdnsService(mdnsHost{h.libp2p}, name, mdnsNotifee{h})
	if err := service.Start(); err != nil {
		return fmt.Errorf("mDNS: %w; it needs an interface with multicast", err)
	}
	h.onClose(service.Close)
	return nil
}

// mdnsNotifee passes what mDNS finds to the observer.
type mdnsNotifee struct{ host *Host }

func (n mdnsNotifee) HandlePeerFound(info peer.AddrInfo) {
	// Anyone on the network can announce, so names and loopback are not believed.
	addrs := slices.DeleteFunc(addrsOf(info), func(a addr.Addr) bool {
		return a.Host != "" || !a.Portable()
	})
	n.host.observer.Discovered(addrs)
}

// mdnsHost has mDNS publish the addresses that the node announces, in place of all
// that it listens on.
type mdnsHost struct{ host.Host }

func (h mdnsHost) Network() network.Network { return mdnsNetwork{h.Host.Network(), h.Host} }

type mdnsNetwork struct {
	network.Network
	host host.Host
}

func (n mdnsNetwork) InterfaceListenAddresses() ([]ma.Multiaddr, error) { return n.host.Addrs(), nil }
