package plain

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/crypto"
	mocknet "github.com/libp2p/go-libp2p/p2p/net/mock"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/sched"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/topic"
	"github.com/muster/muster/internal/wire"
)

func TestARepeatThatGossipSubHasForgottenIsNotDeliveredAgain(t *testing.T) {
	hosts := Must(mocknet.FullMeshConnected(2))
	defer hosts.Close()
	node, other := hosts.Hosts()[0], hosts.Hosts()[1]
	engine := Must(topic.Open(t.Context(), topic.Config{
		Dir: t.TempDir(), Self: node.ID(), Plain: []string{"t"},
		Rule:       func(string) topic.Rule { return topic.Rule{Retention: store.Retention{For: time.Hour, Bytes: 1 << 20}} },
		OnProgress: func() {}, OnStall: func() {}, FS: disk.OS{}, Scheduler: sched.Real{}, Clock: time.Now,
	}))
	defer engine.Close()
	// With a new ID each time that it looks, GossipSub remembers nothing.
	var ids atomic.Int64
	forgetful := pubsub.WithMessageIdFn(func(*pb.Message) string { return fmt.Sprint(ids.Add(1)) })
	options := []pubsub.Option{forgetful, pubsub.WithValidateWorkers(1)}
	gossip := Must(Start(Config{Host: node, Topics: engine.Topics(), MaxMessage: 100, Options: options}))
	defer gossip.Close()

	signed := func(number byte, body string) *pb.Message {
		m := &pb.Message{From: []byte(other.ID()), Topic: new("t"), Seqno: []byte{7: number}, Data: []byte(body)}
		m.Signature = Must(other.Peerstore().PrivKey(other.ID()).Sign(append([]byte(pubsub.SignPrefix), Must(proto.Marshal(m))...)))
		m.Key = Must(crypto.MarshalPublicKey(other.Peerstore().PubKey(other.ID())))
		return m
	}
	old := signed(1, "same")
	stream := Must(other.NewStream(Context(t), node.ID(), pubsub.GossipSubID_v11))
	Check(t, wire.Write(stream, &pb.RPC{Publish: []*pb.Message{old, signed(2, "same"), old, signed(3, "last")}}))
	reader := Must(engine.Topics()[0].ReadOldest(Context(t)))
	for _, want := range []string{"same", "same", "last"} {
		Equal(t, string(Must(reader.Next(Context(t))).Data), want)
	}
}
