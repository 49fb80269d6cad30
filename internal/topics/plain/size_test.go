package plain

import (
	"bufio"
	"bytes"
	"io"
	"testing"
	"time"

	pb "github.com/libp2p/go-libp2p-pubsub/pb"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/wire"
)

func bundle() *pb.RPC {
	message := &pb.Message{Topic: new("t"), Data: make([]byte, 60)}
	return &pb.RPC{Publish: []*pb.Message{message, message, message}}
}

func inboundOf(data []byte) *inbound {
	return &inbound{host: &routerHost{limit: 100}, source: bufio.NewReader(bytes.NewReader(data))}
}

func TestAnOversizeBundleIsReadAsItsMessages(t *testing.T) {
	in := inboundOf(Must(wire.Append(nil, bundle())))
	for range 3 {
		rpc := new(pb.RPC)
		Check(t, wire.Read(in, rpc, 100))
		Equal(t, len(rpc.GetPublish()), 1)
	}
}

func TestAFieldLongerThanItsFrameEndsTheStream(t *testing.T) {
	const frameSize, publishTag, fieldSize = 101, 0x12, 127
	_, err := io.ReadAll(inboundOf([]byte{frameSize, publishTag, fieldSize}))
	Is(t, err, errMalformed)
}

func TestABundleIsSentAsItsMessages(t *testing.T) {
	var s sender
	Check(t, s.enqueue(bundle()))
	Equal(t, len(s.backlog), 3)
}

func TestRecentFramesAreBounded(t *testing.T) {
	kept := func(count, size int, age time.Duration) int {
		var r recent
		for range count {
			r.add(frame{size: size, made: time.Now().Add(-age)})
			r.trim()
		}
		return len(r.take())
	}
	Equal(t, kept(2*maxRecentFrames, 1, 0), maxRecentFrames)
	Equal(t, kept(10, maxRecentBytes/4, 0), 4)
	Equal(t, kept(10, 1, 2*maxRecentAge), 0)
}
