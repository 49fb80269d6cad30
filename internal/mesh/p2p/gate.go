package p2p

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/fx"

	"github.com/muster/muster/internal/mesh/link"
)

// decorate replaces a tagged value while libp2p builds its host.
func decorate[T any](f func(T) T, tag string) fx.Option {
	return fx.Decorate(fx.Annotate(f, fx.ParamTags(tag), fx.ResultTags(tag)))
}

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
	if punch, client, _ := network.GetSimultaneousConnect(ctx); punch && !client {
		outcome = l.answer()
	} else {
		outcome = l.greet(ctx, func(peer.ID) error { return nil })
	}
	if !l.accepted {
		if outcome.Cause == link.None {
			// The swarm looks for another connection before it reports a failure.
			g.host.awaitLink(ctx, id, outcome.Nonce)
			return nil, errors.New("already connected")
		}
		return nil, errors.New(outcome.Reason)
	}
	return l, nil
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
		if oldest := h.lobby.enter(l); oldest != nil {
			h.refuse(oldest, "too many connections are waiting to be admitted")
			oldest.close()
		}
		h.wg.Go(func() {
			outcome := l.answer()
			h.lobby.leave(l)
			if l.accepted {
				h.handOver(l)
			} else if outcome.Cause.Rejected() {
				h.refuse(conn, outcome.Reason)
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

func (h *Host) handOver(l *Link) {
	select {
	case h.admitted <- l:
	case <-l.ctx.Done():
	}
}

// lobby holds the inbound connections whose handshake is under way. When it is
// full the oldest goes, so strangers who stay silent cannot keep a member out.
type lobby struct {
	mu    sync.Mutex
	links []*Link
}

func (b *lobby) enter(l *Link) (evicted *Link) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.links = append(b.links, l); len(b.links) > maxGreeting {
		evicted = b.links[0]
		b.links = slices.Delete(b.links, 0, 1)
	}
	return evicted
}

func (b *lobby) leave(l *Link) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.links = slices.DeleteFunc(b.links, func(other *Link) bool { return other == l })
}

// refusalLog keeps strangers, who retry for ever, from filling the log.
type refusalLog struct {
	mu     sync.Mutex
	last   time.Time
	unsaid int
	total  uint64
}

func (h *Host) refuse(conn transport.CapableConn, reason string) {
	r := &h.refused
	r.mu.Lock()
	defer r.mu.Unlock()
	r.total++
	if time.Since(r.last) < time.Minute {
		r.unsaid++
		return
	}
	h.log.Warn("refused a connection", "peer", conn.RemotePeer().String(), "address", conn.RemoteMultiaddr().String(),
		"reason", reason, "others_since_last_report", r.unsaid)
	r.last, r.unsaid = time.Now(), 0
}

// Refused counts the inbound connections that were not admitted.
func (h *Host) Refused() uint64 {
	h.refused.mu.Lock()
	defer h.refused.mu.Unlock()
	return h.refused.total
}
