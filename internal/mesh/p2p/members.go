package p2p

import (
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
		if l := linkOf(stream.Conn()); l == nil || l.plain {
			_ = stream.ResetWithError(network.StreamGated)
			return
		}
		handler(stream)
	}
}
