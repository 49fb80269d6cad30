package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/client"
)

const (
	// maxInput is the largest message that any node takes.
	maxInput = 16 << 20
	// retryFor covers a restart of the node.
	retryFor = 30 * time.Second
)

func pubCommand() *cobra.Command {
	var p client.Publication
	var whole bool
	timeout := durationFlag(10 * time.Second)
	cmd := &cobra.Command{
		SuggestFor: []string{"publish"},
		Use:        "pub TOPIC [MESSAGE]", Short: "Publish a message, or each line of standard input", Args: takes(1, 2),
		Long:    "Publish a message, or each line of standard input. If the node restarts meanwhile,\npub carries on when it is back, and no line is lost or sent twice.",
		Example: "  muster pub orders hello\n  tail -f app.log | muster pub logs",
	}
	withNode(cmd, func(ctx context.Context, node remote, args []string) (err error) {
		p.Topic, p.Timeout = args[0], time.Duration(timeout)
		switch {
		case len(args) == 2:
			p.Body = []byte(args[1])
		case whole:
			if p.Body, err = readInput(ctx, cmd.InOrStdin()); err != nil {
				return err
			}
		case p.Key != "":
			return usagef("--key covers one message; give the message, or add --whole")
		default:
			return publishLines(ctx, node, p, cmd.InOrStdin())
		}
		return publish(ctx, node, p)
	})
	cmd.Flags().IntVar(&p.Acks, "acks", 0, "wait until this many other nodes hold it")
	cmd.Flags().BoolVar(&p.Sync, "sync", false, "wait until it is flushed to disk, at this node and at those of --acks")
	cmd.Flags().Var(&timeout, "timeout", "how long to wait for acks and flushes")
	cmd.Flags().StringVar(&p.Key, "key", "", "an idempotency key: a second pub with it publishes nothing")
	cmd.Flags().BoolVar(&whole, "whole", false, "publish all of standard input as one message")
	return cmd
}

func publish(ctx context.Context, node remote, p client.Publication) error {
	receipt, err := node.Publish(ctx, p)
	if err == nil && node.json {
		raw, _ := json.Marshal(receipt) // never fails
		node.out.JSON(raw)
		return node.out.Flush()
	}
	return err
}

// publishLines sends whatever whole lines have arrived while the last were sent.
func publishLines(ctx context.Context, node remote, p client.Publication, in io.Reader) error {
	status, err := node.Status(ctx)
	if err != nil {
		return err
	}
	// A plain topic has no keys, so a retry there could repeat a line.
	durable := !slices.ContainsFunc(status.Topics, func(t muster.TopicStatus) bool { return t.Name == p.Topic && t.Plain })
	buf, sent := make([]byte, 0, 1<<20), 0
	for p.Lines = true; err == nil; {
		if len(buf) == cap(buf) {
			buf = slices.Grow(buf, len(buf))
		}
		var n int
		n, err = interruptible(ctx, func() (int, error) { return in.Read(buf[len(buf):cap(buf)]) })
		buf = buf[:len(buf)+n]
		end := bytes.LastIndexByte(buf, '\n') + 1
		if errors.Is(err, io.EOF) || len(buf) > maxInput {
			end = len(buf)
		}
		p.Body = buf[:end]
		if end == 0 {
			continue
		}
		var patience time.Duration
		if durable {
			p.Key, patience = rand.Text(), retryFor
		}
		if failure := persist(ctx, patience, func() error { return publish(ctx, node, p) }); failure != nil {
			if refusal, ok := errors.AsType[*client.Error](failure); ok {
				receipt, _ := client.Decode[muster.Receipt](refusal.Body, nil) // with none, nothing was published
				sent += receipt.Count
			}
			return fmt.Errorf("after publishing %s: %w", count(sent, "line"), failure)
		}
		sent += bytes.Count(p.Body, []byte("\n"))
		buf = buf[:copy(buf, buf[end:])]
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("after publishing %s: %w", count(sent, "line"), err)
}

// persist tries again, for a time, while the node is away or not ready.
func persist(ctx context.Context, patience time.Duration, try func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		if err := try(); !client.Transient(err) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

// interruptible lets Ctrl-C end a read of standard input, which nothing can
// cancel. The read is left behind, so the process must then exit.
func interruptible[T any](ctx context.Context, read func() (T, error)) (none T, err error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, errors.New("interrupted")
	}
}

func readInput(ctx context.Context, in io.Reader) ([]byte, error) {
	body, err := interruptible(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(in, maxInput+1)) })
	if len(body) > maxInput {
		err = cmp.Or(err, errors.New("standard input has over 16 MiB, which no node takes; split it"))
	}
	return body, err
}
