package cli

import (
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
	"github.com/muster/muster/internal/framing"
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
	var split string
	timeout := durationFlag(10 * time.Second)
	cmd := &cobra.Command{
		SuggestFor: []string{"publish"},
		Use:        "pub TOPIC [MESSAGE]", Short: "Publish a message, or each line of standard input", Args: takes(1, 2),
		Long: "Publish a message, or each line of standard input. If the node restarts meanwhile,\npub carries on when it is back, and no line is lost or sent twice.\n\n" +
			"For binary messages, --split base64 takes a line of base64 for each, and --split length\n4 bytes with its length, big-endian, before each.",
		Example: "  muster pub orders hello\n  tail -f app.log | muster pub logs",
	}
	withNode(cmd, func(ctx context.Context, node remote, args []string) (err error) {
		p.Topic, p.Timeout = args[0], time.Duration(timeout)
		switch {
		case cmd.Flags().Changed("split") && (whole || len(args) == 2):
			return usagef("--split is for many messages on standard input; leave out the message and --whole")
		case len(args) == 2:
			p.Body = []byte(args[1])
		case whole:
			if p.Body, err = readInput(ctx, cmd.InOrStdin()); err != nil {
				return err
			}
			return publishWhole(ctx, node, p)
		case p.Key != "":
			return usagef("--key covers one message; give the message, or add --whole")
		default:
			if p.Split, err = framing.Parse(split); err != nil {
				return usagef("--split %q: %v", split, err)
			}
			return publishEach(ctx, node, p, cmd.InOrStdin())
		}
		return publish(ctx, node, p)
	})
	cmd.Flags().IntVar(&p.Acks, "acks", 0, "wait until this many other nodes hold it")
	cmd.Flags().BoolVar(&p.Sync, "sync", false, "wait until it is flushed to disk, at this node and at those of --acks")
	cmd.Flags().Var(&timeout, "timeout", "how long to wait for acks and flushes")
	cmd.Flags().StringVar(&p.Key, "key", "", "a name for this message; a second pub with the same publishes nothing")
	cmd.Flags().StringVar(&split, "split", "lines", "how standard input is cut into messages: lines, base64 or length")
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

// canRetry reports whether a publish to the topic can safely be tried again. A plain
// topic has no idempotency keys, so a retry there could repeat a message.
func canRetry(ctx context.Context, node remote, topic string) (bool, error) {
	// With nothing at the address, it is more likely wrong than the node restarting.
	// A proxy's answer shows that it is right.
	var status muster.Status
	err := persist(ctx, client.FromGateway, func() (err error) {
		status, err = node.Status(ctx)
		return err
	})
	isPlain := slices.ContainsFunc(status.Topics, func(t muster.TopicStatus) bool { return t.Name == topic && t.Plain })
	return !isPlain, err
}

// publishOnce publishes through a restart of the node, if that is safe. Every try
// has the same key, so one that arrived and lost its answer is not published again.
func publishOnce(ctx context.Context, node remote, p client.Publication, retryable bool) error {
	if !retryable {
		return publish(ctx, node, p)
	}
	p.Key = cmp.Or(p.Key, rand.Text())
	return persist(ctx, client.Transient, func() error { return publish(ctx, node, p) })
}

func publishWhole(ctx context.Context, node remote, p client.Publication) error {
	retryable, err := canRetry(ctx, node, p.Topic)
	if err != nil {
		return err
	}
	return publishOnce(ctx, node, p, retryable)
}

// publishEach sends whatever whole messages have arrived while the last were sent.
func publishEach(ctx context.Context, node remote, p client.Publication, in io.Reader) error {
	retryable, err := canRetry(ctx, node, p.Topic)
	if err != nil {
		return err
	}
	noun := "line"
	if p.Split == framing.Length {
		noun = "message"
	}
	buf, sent := make([]byte, 0, 1<<20), 0
	stop := func(cause error) error { return fmt.Errorf("after publishing %s: %w", count(sent, noun), cause) }
	for err == nil {
		if len(buf) > p.Split.MaxFrame(maxInput) {
			return stop(fmt.Errorf("the next %s has over 16 MiB, which no node takes; split it, or check --split", noun))
		}
		if len(buf) == cap(buf) {
			buf = slices.Grow(buf, len(buf)/4)
		}
		var n int
		n, err = interruptible(ctx, func() (int, error) { return in.Read(buf[len(buf):cap(buf)]) })
		buf = buf[:len(buf)+n]
		whole, size := p.Split.Whole(buf, errors.Is(err, io.EOF))
		whole, size, malformed := wellFormed(p.Split, buf[:size], whole)
		if malformed != nil {
			err = fmt.Errorf("the next %s %w", noun, malformed)
		}
		if whole == 0 {
			continue
		}
		p.Body = buf[:size]
		if failure := publishOnce(ctx, node, p, retryable); failure != nil {
			if refusal, ok := errors.AsType[*client.Error](failure); ok {
				receipt, _ := client.Decode[muster.Receipt](refusal.Body, nil) // with none, nothing was published
				sent += receipt.Count
			}
			return stop(failure)
		}
		sent += whole
		buf = buf[:copy(buf, buf[size:])]
	}
	if !errors.Is(err, io.EOF) {
		return stop(err)
	}
	if _, _, err := p.Split.Next(buf, true); err != nil {
		return stop(fmt.Errorf("the last message %w", err))
	}
	return nil
}

// wellFormed returns how many of some whole messages come before the first that is malformed,
// and their size. The node would refuse them all, and number the bad one within this body alone.
func wellFormed(split framing.Split, body []byte, whole int) (count, size int, err error) {
	if split != framing.Base64 {
		return whole, len(body), nil
	}
	scratch := slices.Clone(body) // they are decoded in place
	for ; count < whole; count++ {
		next, _, err := split.Next(scratch[size:], true)
		if err != nil {
			return count, size, err
		}
		size += next
	}
	return count, size, nil
}

// persist tries again while the error is one that may pass. The time runs from the
// first failure, because a proxy may take a minute to answer 504.
func persist(ctx context.Context, mayPass func(error) bool, try func() error) error {
	err := try()
	deadline := time.Now().Add(retryFor)
	for mayPass(err) && time.Now().Before(deadline) && pause(ctx) {
		err = try()
	}
	return err
}

// pause waits between two tries, and reports whether to go on.
func pause(ctx context.Context) bool {
	select {
	case <-time.After(50 * time.Millisecond):
		return true
	case <-ctx.Done():
		return false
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
