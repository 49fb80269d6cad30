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
	// A service name for each cluster, so that neighbours do not dial each other.
	digest := sha256.Sum256([]byte(h.cfg.Admission.Cluster))
	service := mdns.NewMdnsService(announcing{h.libp2p}, fmt.Sprintf("_muster-%x._udp", digest[:4]), finder{h})
	if err := service.Start(); err != nil {
		return fmt.Errorf("mDNS: %w; it needs an interface with multicast", err)
	}
	h.onClose(service.Close)
	return nil
}

type finder struct{ host *Host }

func (f finder) HandlePeerFound(info peer.AddrInfo) {
	f.host.observer.Discovered(slices.DeleteFunc(addrsOf(info), func(a addr.Addr) bool {
		return a.Host != "" || !a.Portable()
	}))
}

// announcing has mDNS publish the addresses that the node announces, in place
// of all that it listens on.
type announcing struct{ host.Host }

func (a announcing) Network() network.Network { return announced{a.Host.Network(), a.Host} }

type announced struct {
	network.Network
	host host.Host
}

func (a announced) InterfaceListenAddresses() ([]ma.Multiaddr, error) { return a.host.Addrs(), nil }
