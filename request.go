package muster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/mesh/p2p"
	"github.com/muster/muster/internal/mesh/rpc"
	"github.com/muster/muster/internal/wire"
)

const pingService = "ping"

// errNotSent marks the error of a request that surely reached no handler.
var errNotSent = errors.New("the request was not sent")

// Handler answers a request from a member. Its context ends when the caller
// gives up or the node stops. The text of its error goes to the caller.
type Handler func(ctx context.Context, from peer.ID, request []byte) (reply []byte, err error)

// Handle sets the handler of a service, or removes it if handler is nil, and tells the cluster.
// Each request runs in a goroutine of its own. Every node serves "ping", which echoes.
// [Config.Handlers] sets handlers before the node is announced at all.
func (n *Node) Handle(service string, handler Handler) {
	n.services.Handle(service, rpc.Handler(handler))
	n.announce()
}

// Request sends a request to one node, which may be this one, and returns its
// reply. It is sent once, and is not stored. [Node.Lookup] finds an ID by name.
func (n *Node) Request(ctx context.Context, to peer.ID, service string, request []byte) ([]byte, error) {
	if err := n.checkRequest(service, request); err != nil {
		return nil, err
	}
	return n.request(ctx, to, service, request, n.patience())
}

func (n *Node) checkRequest(service string, request []byte) error {
	if err := n.checkSize(request); err != nil {
		return err
	}
	switch {
	case n.refusing.Load():
		return ErrClosed
	case !isLabel(service):
		return fmt.Errorf("%w service name; use at most %d bytes of UTF-8", ErrInvalid, maxLabel)
	}
	return nil
}

// patience is how long to try to connect to a member. In a full mesh every live member is
// known and connected, or about to be, so it gives up quickly.
func (n *Node) patience() time.Duration {
	if n.summary().Sparse {
		return 10 * time.Second
	}
	return 500 * time.Millisecond
}

func (n *Node) request(ctx context.Context, to peer.ID, service string, request []byte, patience time.Duration) ([]byte, error) {
	var reply []byte
	var err error
	if to == n.id {
		reply, err = n.requestOfSelf(ctx, service, request)
	} else {
		reply, err = n.requestOfPeer(ctx, to, service, request, patience)
	}
	switch {
	case errors.Is(err, errNotSent):
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("%s did not answer within the timeout, and may or may not have acted on the request: %w", to, err)
	case errors.Is(err, rpc.ErrBroken):
		err = fmt.Errorf("%s became %w, and may or may not have acted on the request: %w", to, ErrUnreachable, err)
	}
	return reply, err
}

// requestOfSelf returns when ctx ends, as a request to a peer does, whatever the handler is doing.
func (n *Node) requestOfSelf(ctx context.Context, service string, request []byte) ([]byte, error) {
	var reply []byte
	answered := make(chan error, 1)
	request = slices.Clone(request)
	go func() {
		var err error
		reply, err = n.services.CallLocal(ctx, n.id, service, request)
		answered <- err
	}()
	select {
	case err := <-answered:
		return reply, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (n *Node) requestOfPeer(ctx context.Context, to peer.ID, service string, request []byte, patience time.Duration) ([]byte, error) {
	link, err := n.linkTo(ctx, to, patience)
	if err != nil {
		return nil, publicError{err, errNotSent}
	}
	stream, err := link.Open(ctx, wire.RequestProtocol)
	if err != nil {
		return nil, fmt.Errorf("%s is %w, and %w: %w", to, ErrUnreachable, errNotSent, err)
	}
	sentAt := time.Now()
	reply, err := rpc.Call(ctx, stream, service, request, n.cfg.MaxMessageBytes)
	// A request can cross the goodbye of a node that is stopping. Had that node taken it, it would
	// have held its goodbye back until the reply was here, or for drainFor. So a request that is
	// younger than that reached no handler. A release without the directory makes no such promise.
	peerLeft := link.HasLeft() && !n.refusing.Load() && link.HasDirectory()
	if errors.Is(err, rpc.ErrBroken) && peerLeft && time.Since(sentAt) < drainFor/2 {
		return nil, publicError{fmt.Errorf("%s is %w: it has stopped, and did not act on the request", to, ErrUnreachable), errNotSent}
	}
	return reply, err
}

// linkTo returns the connection to a member, which it makes if need be.
func (n *Node) linkTo(ctx context.Context, id peer.ID, patience time.Duration) (*p2p.Link, error) {
	if link := n.net.Link(id); link != nil {
		return link, nil
	}
	member, listed := n.directory.Member(id)
	switch {
	case listed && len(member.Addrs) > 0:
		n.members.Send(membership.Learn{Member: dialable(member)})
	case !listed && !n.summary().Sparse && !n.knows(id):
		return nil, fmt.Errorf("%w as %s in this cluster", ErrUnknownPeer, id)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, _ = n.Connect(ctx, Target{IDs: []peer.ID{id}}) // the link is what counts
	if link := n.net.Link(id); link != nil {
		return link, nil
	}
	return nil, fmt.Errorf("%s is %w: it is down, cut off, or not a member", id, ErrUnreachable)
}
