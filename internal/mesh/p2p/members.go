package p2p

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// Members returns the host with its stream handlers closed to plain peers.
func (h *Host) Members() host.Host { return membersHost{h.libp2p} }

type membersHost struct{ host.Host }

func (m membersHost) SetStreamHandler(id protocol.ID, handler network.StreamHandler) {
	m.Host.SetStreamHandler(id, forMembers(handler))
}

func (m membersHost) SetStreamHandlerMatch(id protocol.ID, match func(protocol.ID) bool, handler network.StreamHandler) {
	m.Host.SetStreamHandlerMatch(id, match, forMembers(handler))
}

// Close does nothing: the node owns the host.
func (membersHost) Close() error { return nil }

func forMembers(handler network.StreamHandler) network.StreamHandler {
	return func(stream network.Stream) {
		l := linkOf(stream.Conn())
		// The directory's stream is how a peer gets cleared. The other waits in its server.
		if l == nil || l.plain || !slices.Contains(standing, stream.Protocol()) && !l.AwaitCleared() {
			_ = stream.ResetWithError(network.StreamGated)
			return
		}
		handler(stream)
	}
}
