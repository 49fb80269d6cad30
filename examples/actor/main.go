// Actor is an application with its own event loop. One goroutine owns all its
// state, and the node is one more source of events: messages, peers and requests
// all arrive on channels, so the state needs no lock.
//
// Each instance publishes a tick every second, counts the ticks of all, and
// answers the request "count". It reads the variables that `muster swarm deploy`
// sets, so it can be deployed and upgraded as it is.
package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	secrets, err := os.ReadFile(os.Getenv("MUSTER_SECRET_FILE"))
	if err != nil {
		return fmt.Errorf("MUSTER_SECRET_FILE: %w", err)
	}
	node, err := muster.Start(ctx, muster.Config{
		Name:      os.Getenv("MUSTER_NAME"),
		Cluster:   os.Getenv("MUSTER_CLUSTER"),
		DataDir:   cmp.Or(os.Getenv("MUSTER_DATA_DIR"), "actor-data"),
		Listen:    strings.Fields(os.Getenv("MUSTER_LISTEN")),
		Advertise: strings.Fields(os.Getenv("MUSTER_ADVERTISE")),
		Seeds:     strings.Fields(os.Getenv("MUSTER_SEEDS")),
		Secrets:   bytes.FieldsFunc(secrets, func(r rune) bool { return r == '\n' || r == '\r' }),
		Topics:    []string{"ticks"}, // so that "ready" includes catching up on it
		StateLog:  os.Stderr,         // what `muster swarm` reads
	})
	if err != nil {
		return err
	}
	defer node.Close() // drains
	return loop(ctx, node)
}

func loop(ctx context.Context, node *muster.Node) error {
	messages, events, failed := make(chan muster.Message), make(chan muster.Event), make(chan error, 1)
	go func() {
		for message, err := range node.Subscribe(ctx, "ticks") {
			if err != nil {
				failed <- err
			} else {
				send(ctx, messages, message)
			}
		}
	}()
	go func() {
		for event := range node.Events(ctx) {
			send(ctx, events, event)
		}
	}()
	questions := make(chan chan int)
	node.Handle("count", func(ctx context.Context, _ peer.ID, _ []byte) ([]byte, error) {
		answer := make(chan int, 1)
		if !send(ctx, questions, answer) {
			return nil, ctx.Err()
		}
		return []byte(strconv.Itoa(<-answer)), nil
	})

	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for count := 0; ; {
		var err error
		select {
		case <-ticker.C:
			// This writes to the local log, and does not wait for any peer.
			_, err = node.Publish(ctx, "ticks", nil)
		case message := <-messages:
			if message.Gap == nil {
				count++
			}
		case event := <-events:
			fmt.Printf("%s %q\n", event.Type, event.Name)
		case answer := <-questions:
			answer <- count
		case err = <-failed:
		}
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func send[T any](ctx context.Context, to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	case <-ctx.Done():
		return false
	}
}
