package plain

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/muster/muster/internal/access"
)

// routerHost is the host that GossipSub is given. Its streams outlast a message
// that is too large for their reader.
//
// GossipSub has no way to learn a peer's size limit, and a reader ends the
// stream at the first frame over its own. A Go router whose stream is ended
// forgets what the peer subscribes to, and the peer does not say it again, so
// nothing more is sent for as long as the connection lasts. Hence neither
// router may see such an end: inbound skips what is too large for this node,
// and outbound replaces a stream that the peer has ended.
type routerHost struct {
	host.Host
	ctx   context.Context // ends when the router stops
	limit int             // on a frame that this node reads
	drops drops
	warn  func(message string)

	policy func() *access.Policy

	mu      sync.Mutex // keeps a sender from starting once wait has begun
	senders sync.WaitGroup
}

// NewStream opens the router's one stream to a peer.
func (h *routerHost) NewStream(ctx context.Context, to peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	if h.bars(to) {
		return nil, errors.New("the peer has no right to plain topics")
	}
	first, err := h.Host.NewStream(ctx, to, protocols...)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx.Err() != nil {
		_ = first.Reset()
		return nil, h.ctx.Err()
	}
	return startOutbound(h, first), nil
}

// bars reports whether a node is banned, or restricted.
func (h *routerHost) bars(id peer.ID) bool {
	policy := h.policy()
	return policy.Banned(id) || policy.RightsOf(id).Restricted()
}

// SetStreamHandler has the router read through an inbound.
func (h *routerHost) SetStreamHandler(id protocol.ID, handler network.StreamHandler) {
	h.Host.SetStreamHandler(id, h.filtered(handler))
}

// SetStreamHandlerMatch has the router read through an inbound.
func (h *routerHost) SetStreamHandlerMatch(id protocol.ID, match func(protocol.ID) bool, handler network.StreamHandler) {
	h.Host.SetStreamHandlerMatch(id, match, h.filtered(handler))
}

func (h *routerHost) filtered(handler network.StreamHandler) network.StreamHandler {
	return func(s network.Stream) {
		handler(&inbound{Stream: s, host: h, source: bufio.NewReader(s)})
	}
}

// wait returns when every sender has stopped. Call it after ctx has ended.
func (h *routerHost) wait() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.senders.Wait()
}

// describe names a frame in a warning. One with no topic is GossipSub's own talk.
func describe(topic string, size int) string {
	if topic == "" {
		return fmt.Sprintf("a GossipSub frame of %d bytes", size)
	}
	return fmt.Sprintf("a message on %q of %d bytes with its envelope", topic, size)
}
