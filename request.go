package muster

import (
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/p2p"
	"github.com/muster/muster/internal/mesh/rpc"
	"github.com/muster/muster/internal/wire"
)

// Handler answers a request from a member. Its context ends when the caller
// gives up or the node stops. The text of its error goes to the caller.
type Handler func(ctx context.Context, from peer.ID, request []byte) (reply []byte, err error)

// Handle sets the handler of a service, or removes it if handler is nil. Each
// request runs in a goroutine of its own. Every node serves "ping", which echoes.
func (n *Node) Handle(service string, handler Handler) {
	n.services.Handle(service, rpc.Handler(handler))
}

// Request sends a request to one node, which may be this one, and returns its
// reply. It is sent once, and is not stored. [Node.Lookup] finds an ID by name.
func (n *Node) Request(ctx context.Context, to peer.ID, service string, request []byte) ([]byte, error) {
	if err := n.checkSize(request); err != nil {
		return nil, err
	}
	switch {
	case n.refusing.Load():
		return nil, ErrClosed
	case len(service) > maxLabel || !utf8.ValidString(service):
		return nil, fmt.Errorf("%w service name; use at most %d bytes of UTF-8", ErrInvalid, maxLabel)
	case to == n.id:
		return n.services.CallLocal(ctx, n.id, service, request)
	}
	link, err := n.linkTo(ctx, to)
	if err != nil {
		return nil, err
	}
	stream, err := link.Open(ctx, wire.RequestProtocol)
	if err == nil {
		var reply []byte
		if reply, err = rpc.Call(ctx, stream, service, request, n.cfg.MaxMessageBytes); errors.Is(err, context.DeadlineExceeded) {
			return nil, fmt.Errorf("%s did not answer within the timeout, and may or may not have acted on the request: %w", to, err)
		} else if !errors.Is(err, rpc.ErrBroken) {
			return reply, err
		}
	}
	return nil, fmt.Errorf("%s became %w, and may or may not have acted on the request: %w", to, ErrUnreachable, err)
}

// linkTo returns the connection to a member. In a full mesh every live member is
// known and connected, or about to be, so it gives up quickly.
func (n *Node) linkTo(ctx context.Context, id peer.ID) (*p2p.Link, error) {
	if link := n.net.Link(id); link != nil {
		return link, nil
	}
	patience := 10 * time.Second
	if !n.summary().Sparse {
		patience = 500 * time.Millisecond
		if !n.knows(id) {
			return nil, fmt.Errorf("%w as %s in this cluster", ErrUnknownPeer, id)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, _ = n.Connect(ctx, Target{IDs: []peer.ID{id}}) // the link is what counts
	if link := n.net.Link(id); link != nil {
		return link, nil
	}
	return nil, fmt.Errorf("%s is %w: it is down, cut off, or not a member", id, ErrUnreachable)
}
