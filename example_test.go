package muster_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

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

func ExampleNode_CallAny() {
	ctx := context.Background()
	server, stop := exampleNode("server")
	defer stop()
	_ = server.SetTag("role", "api")
	server.Handle("price", func(_ context.Context, _ peer.ID, item []byte) ([]byte, error) {
		return fmt.Appendf(nil, "%s costs 3", item), nil
	})

	caller, stop := exampleNode("caller", server.Addresses()...)
	defer stop()
	if err := caller.WaitReady(ctx); err != nil {
		panic(err)
	}
	reply, err := caller.CallAny(ctx, "price", []byte("tea"), muster.WithTag("role", "api"))
	fmt.Println(reply.Name, "says:", string(reply.Data), err)
	// Output: server says: tea costs 3 <nil>
}

func ExampleNode_NewPublisher() {
	ctx := context.Background()
	node, stop := exampleNode("a")
	defer stop()

	publisher, err := node.NewPublisher("readings")
	if err != nil {
		panic(err)
	}
	for i := range 1000 {
		if err := publisher.Send(ctx, fmt.Append(nil, i)); err != nil {
			panic(err)
		}
	}
	// Only now is it certain that they are all in the log.
	if err := publisher.Close(); err != nil {
		panic(err)
	}
	fmt.Println(publisher.Receipt().Count)
	// Output: 1000
}

func ExampleNode_PutDocument() {
	ctx := context.Background()
	sender, stop := exampleNode("sender")
	defer stop()
	receiver, stop := exampleNode("receiver", sender.Addresses()...)
	defer stop()
	if err := receiver.WaitReady(ctx); err != nil {
		panic(err)
	}

	document, err := sender.PutDocument(ctx, strings.NewReader("a key share"), muster.For(receiver.ID()))
	if err != nil {
		panic(err)
	}
	// An application would publish the hash.
	reader, err := receiver.OpenDocument(ctx, document.Hash)
	if err != nil {
		panic(err)
	}
	defer reader.Close()
	content, err := io.ReadAll(reader)
	fmt.Println(string(content), err)
	// Output: a key share <nil>
}

func ExampleNode_WatchValues() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	node, stop := exampleNode("a")
	defer stop()
	_ = node.SetValue(ctx, "config/limit", []byte("10"))

	current, changes, err := node.WatchValues(ctx, "config/")
	if err != nil {
		panic(err)
	}
	for value := range current {
		fmt.Println(value.Key, "is", string(value.Data))
	}
	_ = node.DeleteValue(ctx, "config/limit")
	for value, err := range changes {
		fmt.Println(value.Key, "is deleted:", value.Deleted, err)
		break
	}
	// Output:
	// config/limit is 10
	// config/limit is deleted: true <nil>
}

func ExampleNamed() {
	ctx := context.Background()
	node, stop := exampleNode("a")
	defer stop()

	// Each run goes on where the last one ended, also in topics that are new.
	for _, topic := range []string{"jobs.1", "jobs.2"} {
		_, _ = node.Publish(ctx, topic, []byte("start"))
		for message, err := range node.Subscribe(ctx, "jobs.*", muster.Named("worker"), muster.UntilEnd()) {
			fmt.Printf("%s: %s %v\n", message.Topic, message.Data, err)
		}
	}
	// Output:
	// jobs.1: start <nil>
	// jobs.2: start <nil>
}
