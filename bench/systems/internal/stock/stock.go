// Package stock is a plain go-libp2p host that is given every ID and address.
package stock

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"

	w "github.com/muster/muster/bench/worker"
)

// The transports, as the end of a multiaddr.
const (
	QUIC = "/udp/%d/quic-v1"
	TCP  = "/tcp/%d"
)

func key(i int) crypto.PrivKey { return w.Must(crypto.UnmarshalEd25519PrivateKey(w.Key(i))) }

// Peer says who and where node i is.
func Peer(spec w.Spec, transport string, i int) peer.AddrInfo {
	at := ma.StringCast("/ip4/" + w.IP(i) + fmt.Sprintf(transport, spec.Port))
	return peer.AddrInfo{ID: w.Must(peer.IDFromPrivateKey(key(i))), Addrs: []ma.Multiaddr{at}}
}

// Host returns this node's host.
func Host(spec w.Spec, transport string) host.Host {
	return w.Must(libp2p.New(libp2p.Identity(key(spec.Index)), libp2p.ListenAddrs(Peer(spec, transport, spec.Index).Addrs...)))
}

// KeepConnected is the usual glue: dial each peer, and again if it is lost.
func KeepConnected(h host.Host, spec w.Spec, transport string) {
	for i := range w.Size {
		if i == spec.Index {
			continue
		}
		go func() {
			for to := Peer(spec, transport, i); ; time.Sleep(100 * time.Millisecond) {
				h.Network().(*swarm.Swarm).Backoff().Clear(to.ID)
				_ = h.Connect(context.Background(), to)
			}
		}()
	}
}
