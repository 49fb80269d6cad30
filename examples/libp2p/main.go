// Libp2p is an existing libp2p application that has moved onto Muster. It keeps
// its key, its host options, its stream protocol and its use of Kademlia, and
// drops its bootstrap and reconnect code.
//
// To show that in one command, it runs two nodes in one process:
//
//	go run ./examples/libp2p
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multihash"

	"github.com/muster/muster"
)

const blobProtocol = "/example/blob/1"

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	dir, err := os.MkdirTemp("", "muster-example-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	secret := rand.Text()

	server, err := start(ctx, filepath.Join(dir, "server"), secret, nil)
	if err != nil {
		return err
	}
	defer server.Close()
	blob := []byte("a blob, found through Kademlia and sent on our own protocol")
	// Only members can open this stream; the handler need not check.
	server.Host().SetStreamHandler(blobProtocol, func(stream network.Stream) {
		defer stream.Close()
		_, _ = stream.Write(blob)
	})

	client, err := start(ctx, filepath.Join(dir, "client"), secret, server.Addresses())
	if err != nil {
		return err
	}
	defer client.Close()
	// Kademlia takes a peer in a moment after it connects.
	for ctx.Err() == nil && min(server.Status().RoutingTable, client.Status().RoutingTable) == 0 {
		time.Sleep(10 * time.Millisecond)
	}

	name, err := cid.V1Builder{Codec: cid.Raw, MhType: multihash.SHA2_256}.Sum(blob)
	if err != nil {
		return err
	}
	if err := server.Routing().Provide(ctx, name, true); err != nil {
		return err
	}
	return fetch(ctx, client, (<-client.Routing().FindProvidersAsync(ctx, name, 1)).ID)
}

func start(ctx context.Context, dir, secret string, seeds []string) (*muster.Node, error) {
	// A real application loads the key that it has always had. Any kind will do.
	key, _, err := crypto.GenerateSecp256k1Key(rand.Reader)
	if err != nil {
		return nil, err
	}
	return muster.Start(ctx, muster.Config{
		DataDir: dir, Listen: []string{"127.0.0.1:0"}, Seeds: seeds, Secrets: [][]byte{[]byte(secret)},
		Key:         key,
		HostOptions: []libp2p.Option{libp2p.UserAgent("example/1.0")},
		Logger:      slog.New(slog.DiscardHandler),
	})
}

func fetch(ctx context.Context, node *muster.Node, from peer.ID) error {
	stream, err := node.Host().NewStream(ctx, from, blobProtocol)
	if err != nil {
		return err
	}
	defer stream.Close()
	blob, err := io.ReadAll(io.LimitReader(stream, 1<<20))
	fmt.Printf("%q\n", blob)
	return err
}
