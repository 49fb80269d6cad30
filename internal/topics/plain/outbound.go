package plain

import (
	"context"
	"math"
	"time"

	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/network"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// outbound is what the router takes for its stream to a peer. It hands each RPC
// to a sender, and ends only when the sender does.
type outbound struct {
	// The first real stream answers for the connection and the protocol, which
	// its replacements share.
	network.Stream
	rpcs    chan<- *pb.RPC // has no buffer: the queue is the router's
	stop    context.CancelFunc
	stopped <-chan struct{}
	barred  func() bool
}

func startOutbound(h *routerHost, first network.Stream) *outbound {
	ctx, stop := context.WithCancel(h.ctx)
	rpcs := make(chan *pb.RPC)
	s := &sender{
		host: h, peer: first.Conn().RemotePeer(), rpcs: rpcs,
		subscriptions: map[string]*pb.RPC_SubOpts{},
		limit:         peerLimit{bytes: math.MaxInt},
	}
	h.senders.Go(func() {
		defer stop()
		s.run(ctx, first)
	})
	return &outbound{Stream: first, rpcs: rpcs, stop: stop, stopped: ctx.Done(), barred: func() bool { return h.bars(s.peer) }}
}

// Write takes one whole frame, which is how the router writes.
func (o *outbound) Write(p []byte) (int, error) {
	if o.barred() {
		return 0, network.ErrReset
	}
	body, n := protowire.ConsumeBytes(p)
	if n != len(p) {
		return 0, errMalformed
	}
	rpc := new(pb.RPC)
	err := proto.Unmarshal(body, rpc)
	if err != nil {
		return 0, err
	}
	select {
	case o.rpcs <- rpc:
		return len(p), nil
	case <-o.stopped:
		return 0, network.ErrReset
	}
}

// Read waits for the end. The router reads only to learn that a peer is gone.
func (o *outbound) Read([]byte) (int, error) {
	<-o.stopped
	return 0, network.ErrReset
}

func (o *outbound) Close() error {
	o.stop()
	return nil
}

func (o *outbound) Reset() error { return o.Close() }

// SetWriteDeadline does nothing, since the sender times its own writes.
func (o *outbound) SetWriteDeadline(time.Time) error { return nil }
