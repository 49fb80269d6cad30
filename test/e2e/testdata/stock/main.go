// Stock is a go-libp2p program that knows nothing of Muster. It prints its ID,
// dials the multiaddr on its command line, and answers each GossipSub message on
// the topic "news". Its message IDs are hashes, and its Kademlia is its own.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/libp2p/go-libp2p"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx := context.Background()
	host := must(libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/udp/0/quic-v1")))
	kad := must(dht.New(host, dht.Mode(dht.ModeServer), dht.ProtocolPrefix("/stock")))
	router := must(pubsub.NewGossipSub(ctx, host, pubsub.WithMessageIdFn(func(m *pb.Message) string {
		digest := sha256.Sum256(m.GetData())
		return string(digest[:])
	})))
	topic := must(router.Join("news"))
	news := must(topic.Subscribe())
	check(host.Connect(ctx, *must(peer.AddrInfoFromString(os.Args[1]))))
	for kad.RoutingTable().Size() == 0 || len(topic.ListPeers()) == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	node := kad.RoutingTable().ListPeers()[0]
	fmt.Println("the node's protocol version is", must(host.Peerstore().Get(node, "ProtocolVersion")))
	fmt.Println("joined as", host.ID())
	for {
		if m := must(news.Next(ctx)); !bytes.HasPrefix(m.Data, []byte("heard ")) {
			check(topic.Publish(ctx, append([]byte("heard "), m.Data...)))
		}
	}
}
