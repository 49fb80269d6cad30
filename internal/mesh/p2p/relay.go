package p2p

import (
	"errors"
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/muster/muster/internal/mesh/addr"
)

// maxCircuits bounds the relayed connections of one member through one relay.
const maxCircuits = 128

// startCircuits lets this node use a member's relay, and be one if it is told to.
func (h *Host) startCircuits() error {
	circuits, err := client.New(h.libp2p, h.upgrader)
	if err != nil {
		return err
	}
	transportErr := h.swarm.AddTransport(&gate{circuits, h})
	listenErr := h.swarm.AddListenAddr(ma.StringCast("/p2p-circuit"))
	if err := errors.Join(transportErr, listenErr); err != nil {
		return err
	}
	circuits.Start()
	if !h.cfg.Relay {
		return nil
	}
	return h.startRelay()
}

func (h *Host) startRelay() error {
	resources := relay.DefaultResources()
	resources.Limit = nil // no cut-off by time or size
	resources.MaxReservations = maxConns
	resources.MaxCircuits = maxCircuits
	resources.MaxReservationsPerIP = maxConnsPerIP
	resources.MaxReservationsPerASN = math.MaxInt32
	resources.BufferSize = 16 << 10
	service, err := relay.New(h.libp2p, relay.WithResources(resources), relay.WithACL(membersOnly{h}))
	if err != nil {
		return err
	}
	h.onClose(service.Close)
	return nil
}

// membersOnly keeps plain peers off the relay. Strangers never get this far.
type membersOnly struct{ host *Host }

func (m membersOnly) AllowReserve(id peer.ID, _ ma.Multiaddr) bool { return m.host.Link(id) != nil }

func (m membersOnly) AllowConnect(from peer.ID, _ ma.Multiaddr, to peer.ID) bool {
	return m.host.Link(from) != nil && m.host.Link(to) != nil
}

// keepReservation makes this node reachable through the peer, for as long as
// the link lasts. A reservation costs nothing until it is used.
func (l *Link) keepReservation() {
	l.host.holePunching.Do(l.host.startHolePunching)
	var wait time.Duration
	backoff := 100 * time.Millisecond
	for l.sleep(wait) {
		reservation, err := client.Reserve(l.ctx, l.host.libp2p, peer.AddrInfo{ID: l.id})
		if err != nil {
			l.host.log.Debug("no reservation at a relay", "peer", l.id.String(), "reason", err)
			wait = backoff
			backoff = min(2*backoff, time.Minute)
			continue
		}
		// Renew it halfway. The expiry is by the relay's clock, which may be wrong, so
		// the wait is bounded both ways.
		halfway := time.Until(reservation.Expiration) / 2
		wait = min(max(halfway, time.Minute), 20*time.Minute)
	}
}

func (h *Host) startHolePunching() {
	identified, ok := h.libp2p.(interface{ IDService() identify.IDService })
	if !ok {
		return
	}
	service, err := holepunch.NewService(h.libp2p, identified.IDService(), h.observedAddrs)
	if err != nil {
		h.log.Warn("hole punching is off", "reason", err)
		return
	}
	h.onClose(service.Close)
}

// observedAddrs returns where relays see this node's QUIC socket: the outside of
// its NAT, if it has one.
func (h *Host) observedAddrs() []ma.Multiaddr {
	links := h.links()
	h.mu.Lock()
	defer h.mu.Unlock()
	var addrs []ma.Multiaddr
	for _, l := range links {
		a := l.observed
		usable := a.Transport == addr.QUIC && a.Scope() != addr.Hostname
		if usable && l.info.Relay && len(addrs) < maxAddrs {
			addrs = append(addrs, a.Multiaddr())
		}
	}
	return ma.Unique(addrs)
}
