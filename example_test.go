package muster_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
)

// exampleNode starts a node on loopback, in a folder that stop removes.
func exampleNode(name string, seeds ...string) (node *muster.Node, stop func()) {
	dir, err := os.MkdirTemp("", "muster-example-")
	if err != nil {
		panic(err)
	}
	node, err = muster.Start(context.Background(), muster.Config{
		Name: name, DataDir: dir, Listen: []string{"127.0.0.1:0"}, Seeds: seeds,
		Secrets: [][]byte{[]byte("use what `muster secret` prints")}, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		panic(err)
	}
	return node, func() { _ = errors.Join(node.Close(), os.RemoveAll(dir)) }
}

func ExampleStart() {
	dir, _ := os.MkdirTemp("", "muster-example-")
	defer os.RemoveAll(dir)

	ctx := context.Background()
	node, err := muster.Start(ctx, muster.Config{
		DataDir: dir,
		Listen:  []string{"127.0.0.1:0"},
		Secrets: [][]byte{[]byte("use what `muster secret` prints")},
		// Seeds: []string{"tasks.app:4001"},
	})
	if err != nil {
		panic(err)
	}
	defer node.Close()
	fmt.Println(node.WaitReady(ctx))
	// Output: <nil>
}

func ExampleConfig_Validate() {
	err := muster.Config{DataDir: "data", Open: true, Seeds: []string{"/dns4/peer/udp/4001/quic"}}.Validate()
	if bad, ok := errors.AsType[*muster.ConfigError](err); ok {
		fmt.Println(bad.Field, bad.Err)
	}
	// Output: Seeds libp2p no longer speaks draft QUIC; write /dns4/peer/udp/4001/quic-v1
}

func ExampleNode_Publish() {
	node, stop := exampleNode("a")
	defer stop()

	// The second call is a retry, and publishes nothing.
	for range 2 {
		receipt, err := node.Publish(context.Background(), "orders", []byte("two teas"), muster.IdempotencyKey("order-17"))
		fmt.Println(receipt.Seq, err)
	}
	// Output:
	// 1 <nil>
	// 1 <nil>
}

func ExampleNode_PublishBatch() {
	node, stop := exampleNode("a")
	defer stop()

	receipt, err := node.PublishBatch(context.Background(), "words", bytes.Fields([]byte("one two three")))
	fmt.Println(receipt.Count, err)
	// Output: 3 <nil>
}

func ExampleNode_Subscribe() {
	ctx := context.Background()
	a, stopA := exampleNode("a")
	defer stopA()
	_, _ = a.PublishBatch(ctx, "orders", bytes.Fields([]byte("tea cake")))
	b, stopB := exampleNode("b", a.Addresses()...)
	defer stopB()

	var cursor muster.Cursor // an application stores this with its own state
	for range 2 {
		for message, err := range b.Subscribe(ctx, "orders", muster.After(cursor)) {
			if err != nil {
				panic(err)
			}
			if cursor = message.Cursor; message.Gap == nil {
				fmt.Printf("%s\n", message.Data)
				break
			}
		}
	}
	// Output:
	// tea
	// cake
}

func ExampleNode_NewReader() {
	ctx := context.Background()
	node, stop := exampleNode("a")
	defer stop()
	reader, _ := node.NewReader(ctx, "words", muster.FromNow())
	_, _ = node.PublishBatch(ctx, "words", bytes.Fields([]byte("one two three")))

	// Take all that is there, and commit once.
	var batch []string
	for len(batch) == 0 || reader.Buffered() {
		message, err := reader.Next(ctx)
		if err != nil {
			panic(err)
		}
		batch = append(batch, string(message.Data))
	}
	fmt.Println(batch)
	// Output: [one two three]
}

func ExampleNode_Request() {
	ctx := context.Background()
	shop, stopShop := exampleNode("shop")
	defer stopShop()
	shop.Handle("price", func(_ context.Context, _ peer.ID, item []byte) ([]byte, error) {
		return fmt.Appendf(nil, "%s costs 3", item), nil
	})

	node, stop := exampleNode("customer", shop.Addresses()...)
	defer stop()
	_ = node.WaitReady(ctx)
	id, _ := node.Lookup("shop")
	reply, err := node.Request(ctx, id, "price", []byte("tea"))
	fmt.Println(string(reply), err)
	// Output: tea costs 3 <nil>
}

func ExampleNode_Connect() {
	a, stopA := exampleNode("a")
	defer stopA()
	b, stopB := exampleNode("b")
	defer stopB()
	node, stop := exampleNode("c")
	defer stop()

	// It need not know which ID is at which address.
	outcome, err := node.Connect(context.Background(), muster.Target{
		IDs: []peer.ID{a.ID(), b.ID()}, Addresses: append(b.Addresses(), a.Addresses()...), Need: 2,
	})
	fmt.Println(len(outcome.Connected), err)
	// Output: 2 <nil>
}

func ExampleNode_Events() {
	a, stopA := exampleNode("a")
	defer stopA()
	_, stopB := exampleNode("b", a.Addresses()...)
	defer stopB()

	for event := range a.Events(context.Background()) {
		if event.Type == muster.EventJoined {
			fmt.Printf("%q joined\n", event.Name)
			break
		}
	}
	// Output: "b" joined
}

func ExampleNode_Status() {
	node, stop := exampleNode("a")
	defer stop()

	status := node.Status()
	fmt.Println(status.Name, status.Connected)
	// Output: a 0
}
