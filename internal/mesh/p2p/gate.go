package p2p

import (
	"context"
	"errors"
	"io"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/muster/muster/internal/mesh/link"
)

// gateAll gates every transport, the application's too.
func (h *Host) gateAll(transports []transport.Transport) []transport.Transport {
	gated := make([]transport.Transport, len(transports))
	for i, t := range transports {
		gated[i] = &gate{t, h}
	}
	return gated
}

// gate is a transport that yields only admitted connections.
type gate struct {
	transport.Transport
	host *Host
}

// Dial serves the swarm's own dials: Kademlia's, a hole punch, a circuit.
func (g *gate) Dial(ctx context.Context, to ma.Multiaddr, id peer.ID) (transport.CapableConn, error) {
	conn, err := g.Transport.Dial(ctx, to, id)
	if err != nil {
		return nil, err
	}
	l := g.host.newLink(conn, id, true)
	var outcome link.Outcome
	// In a hole punch both sides dial, and one plays the listener.
	holePunch, isClient, _ := network.GetSimultaneousConnect(ctx)
	if holePunch && !isClient {
		outcome = l.answer()
	} else {
		outcome = l.greet(ctx, func(peer.ID) error { return nil })
	}
	if l.accepted {
		return l, nil
	}
	if outcome.Cause == link.None {
		// The link was redundant, so another connection exists or is about to. The
		// swarm looks for one before it reports a failure. Wait until it can find it.
		g.host.awaitLink(ctx, id, outcome.Nonce)
		return nil, errors.New("already connected")
	}
	return nil, errors.New(outcome.Reason)
}

func (g *gate) Listen(at ma.Multiaddr) (transport.Listener, error) {
	inner, err := g.Transport.Listen(at)
	if err != nil {
		return nil, err
	}
	l := &gateListener{Listener: inner, host: g.host, closed: make(chan struct{})}
	g.host.wg.Go(l.run)
	return l, nil
}

func (g *gate) Resolve(ctx context.Context, m ma.Multiaddr) ([]ma.Multiaddr, error) {
	if r, ok := g.Transport.(transport.Resolver); ok {
		return r.Resolve(ctx, m)
	}
	return []ma.Multiaddr{m}, nil
}

func (g *gate) Close() error {
	if c, ok := g.Transport.(io.Closer); ok {
		return c.Close()
	}
	return nil
}

// gateListener runs the handshake on each inbound connection before the swarm sees it.
type gateListener struct {
	transport.Listener
	host   *Host
	closed chan struct{}
}

func (g *gateListener) run() {
	defer close(g.closed)
	h := g.host
	for {
		conn, err := g.Listener.Accept()
		if err != nil {
			return
		}
		l := h.newLink(conn, conn.RemotePeer(), false)
		if oldest := h.pending.add(l); oldest != nil {
			h.noteRefusal(oldest, "too many connections are waiting to be admitted")
			oldest.close()
		}
		h.wg.Go(func() {
			outcome := l.answer()
			h.pending.remove(l)
			if l.accepted {
				h.handOver(l)
			} else if outcome.Cause.Rejected() {
				h.noteRefusal(conn, outcome.Reason)
			}
		})
	}
}

// Accept returns the next admitted connection, from any listener or from
// Host.Dial: the swarm has no other way to take one that it did not dial.
func (g *gateListener) Accept() (transport.CapableConn, error) {
	select {
	case l := <-g.host.admitted:
		return l, nil
	case <-g.closed:
		return nil, transport.ErrListenerClosed
	}
}

// handOver passes an admitted link to the swarm, through gateListener.Accept.
func (h *Host) handOver(l *Link) {
	select {
	case h.admitted <- l:
	case <-l.ctx.Done():
	}
}
