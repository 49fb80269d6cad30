package p2p

import (
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/x/rate"
)

// What a peer can make this node hold. docs/limits.md lists them.
const (
	maxConns        = 2048
	maxConnsPerIP   = 512
	maxConnsPerPeer = 16
	maxHandshakes   = 2 * maxConnsPerIP // so that no one address can take them all
	maxPending      = 256               // connections that are encrypted, and await admission
	maxPeerStreams  = 512
	maxHello        = 4 << 10
	maxControl      = 1 << 20
	maxNeighbours   = 256
	maxAddrs        = 12
	maxLabel        = 128
	maxClones       = 16

	// MaxSecrets bounds the proofs in a hello.
	MaxSecrets = 8
)

// resourceLimits replaces libp2p's defaults, which allow 8 connections from one
// IP address and a new one every 5 s: too few for nodes behind one NAT.
func resourceLimits(c *libp2p.Config) error {
	unlimited := rcmgr.InfiniteLimits
	limits := rcmgr.PartialLimitConfig{
		System:      rcmgr.ResourceLimits{Conns: maxConns, Streams: 8 * maxConns},
		Transient:   rcmgr.ResourceLimits{ConnsInbound: maxHandshakes},
		PeerDefault: rcmgr.ResourceLimits{Conns: maxConnsPerPeer, StreamsInbound: maxPeerStreams},
		// Dial does not know whom it will reach, so libp2p counts all of its
		// connections against one of these two IDs.
		Peer: map[peer.ID]rcmgr.ResourceLimits{
			"":     {Conns: maxConns, StreamsInbound: maxPeerStreams},
			anyone: {Conns: maxConns, StreamsInbound: maxPeerStreams},
		},
	}.Build(unlimited)
	manager, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits),
		rcmgr.WithMetricsDisabled(),
		rcmgr.WithConnRateLimiters(&rate.Limiter{GlobalLimit: rate.Limit{RPS: 1000, Burst: maxConns}}),
		rcmgr.WithLimitPerSubnet(
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 32, ConnCount: maxConnsPerIP}},
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 64, ConnCount: maxConnsPerIP}}))
	if err != nil {
		return err
	}
	return c.Apply(libp2p.ResourceManager(manager))
}
