package plain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"time"

	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multistream"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/wire"
)

const (
	writeTimeout  = 30 * time.Second // the same as GossipSub's own
	reopenTimeout = 10 * time.Second
	// endTimeout is how long a stream that is known to be ending may take.
	endTimeout = time.Second
)

// sender writes the router's RPCs to one peer, over as many streams as it takes.
// Only the goroutine in run touches its fields.
type sender struct {
	host *routerHost
	peer peer.ID
	rpcs <-chan *pb.RPC

	subscriptions map[string]*pb.RPC_SubOpts // one for each plain topic at most
	limit         peerLimit
	largest       frame   // of those written to the current stream
	recent        recent  // messages that the peer may not have read
	backlog       []frame // to write before the next RPC: one RPC, and what was recent
}

// run returns when ctx ends, or when a stream ends for a reason other than size.
// The router then deals with the peer as it would with any broken stream.
func (s *sender) run(ctx context.Context, stream network.Stream) {
	for {
		closed, err := s.carry(ctx, stream)
		var netErr net.Error
		peerIsStuck := errors.As(err, &netErr) && netErr.Timeout()
		if ctx.Err() != nil || peerIsStuck || !mayExplain(s.largest) {
			return
		}
		// A lost connection ends its streams too. Only a new stream on the same
		// connection shows that this was not the cause.
		stream, err = reopen(ctx, stream)
		if err != nil {
			return
		}
		s.limit.learn(s.largest, closed)
		err = s.rewind()
		if err != nil {
			_ = stream.Reset()
			return
		}
	}
}

// carry writes to a stream until it ends. It reports whether the peer closed the
// stream rather than reset it, and the error of a write that failed.
func (s *sender) carry(ctx context.Context, stream network.Stream) (closed bool, err error) {
	cancelHurry := context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now().Add(endTimeout)) })
	defer cancelHurry()

	// A peer never writes on this stream, so a read returns only at its end.
	var readErr error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, readErr = stream.Read(make([]byte, 1))
		_ = stream.Reset() // frees a write that waits for the peer to read
	}()

	err = s.pump(ctx, stream, ended)
	_ = stream.SetReadDeadline(time.Now().Add(endTimeout))
	if ctx.Err() != nil {
		_ = stream.Close()
	}
	<-ended
	return errors.Is(readErr, io.EOF), err
}

func (s *sender) pump(ctx context.Context, stream network.Stream, ended <-chan struct{}) error {
	for {
		for len(s.backlog) > 0 {
			next := s.backlog[0]
			s.backlog = s.backlog[1:]
			err := s.write(ctx, stream, next)
			if err != nil {
				return err
			}
		}
		s.backlog = nil // lets go of the frames

		select {
		case rpc := <-s.rpcs:
			err := s.enqueue(rpc)
			if err != nil {
				return err
			}
		case <-ended:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

// enqueue adds an RPC to the backlog. The router may bundle messages that each
// fit a peer's limit into an RPC that does not, so each gets a frame of its own.
func (s *sender) enqueue(rpc *pb.RPC) error {
	for _, subscription := range rpc.GetSubscriptions() {
		s.subscriptions[subscription.GetTopicid()] = subscription
	}
	messages := rpc.GetPublish()
	rpc.Publish = nil
	if !wire.Empty(rpc) {
		err := s.enqueueFrame(rpc, "")
		if err != nil {
			return err
		}
	}
	for _, m := range messages {
		err := s.enqueueFrame(&pb.RPC{Publish: []*pb.Message{m}}, m.GetTopic())
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) enqueueFrame(rpc *pb.RPC, topic string) error {
	encoded, err := wire.Append(nil, rpc)
	if err != nil {
		return err
	}
	s.backlog = append(s.backlog, frame{encoded: encoded, size: proto.Size(rpc), topic: topic, made: time.Now()})
	return nil
}

// write sends a frame, or leaves it out if the peer would refuse it.
func (s *sender) write(ctx context.Context, stream network.Stream, f frame) error {
	if f.size > s.limit.bytes {
		s.host.drops.miss(f.topic)
		s.host.warn(fmt.Sprintf("%s did not get %s: it ends the stream at large ones, so it is sent none over %d bytes until it reconnects",
			s.peer, describe(f.topic, f.size), s.limit.bytes))
		return nil
	}
	if f.size >= s.largest.size {
		s.largest = f
	}
	// Only messages are sent again. Talk about the mesh is soon out of date,
	// and a peer may penalise a repeat of it.
	if f.topic != "" {
		s.recent.add(f)
	}

	// In this order, the long deadline cannot replace the short one of a stop.
	_ = stream.SetWriteDeadline(time.Now().Add(writeTimeout))
	if ctx.Err() != nil {
		return ctx.Err()
	}
	_, err := stream.Write(f.encoded)
	if err != nil {
		// Do not trim: a huge frame that never left would push out the small
		// ones before it, which the peer may not have read either.
		return err
	}
	s.recent.trim()
	return nil
}

// rewind fills the backlog with what a new stream must begin with.
func (s *sender) rewind() error {
	again := slices.DeleteFunc(s.recent.take(), frame.stale)
	// The largest frame must be tried again or reported, even if it was not kept.
	isLargest := func(f frame) bool { return f.size == s.largest.size }
	if !slices.ContainsFunc(again, isLargest) {
		again = slices.Insert(again, 0, s.largest)
	}
	s.largest = frame{}
	unsent := s.backlog
	s.backlog = nil

	// A Go peer forgets this node's subscriptions with the stream that told of them.
	err := s.enqueue(&pb.RPC{Subscriptions: slices.Collect(maps.Values(s.subscriptions))})
	s.backlog = slices.Concat(s.backlog, again, unsent)
	return err
}

// reopen opens a stream like old on the same connection, and waits until the
// peer has accepted it.
func reopen(ctx context.Context, old network.Stream) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, reopenTimeout)
	defer cancel()
	stream, err := old.Conn().NewStream(ctx)
	if err != nil {
		return nil, err
	}
	cancelReset := context.AfterFunc(ctx, func() { _ = stream.Reset() })
	defer cancelReset()

	err = stream.SetProtocol(old.Protocol())
	if err == nil {
		err = multistream.SelectProtoOrFail(old.Protocol(), stream)
	}
	if err != nil {
		_ = stream.Reset()
		return nil, err
	}
	return stream, nil
}
