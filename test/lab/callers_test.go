//go:build lab && linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/test/lab/promise"
)

// caller publishes one message after another at a node.
type caller struct {
	pause time.Duration
	terms []promise.Terms // taken in turn

	sent int
	// pending is the message to try again, with the same key. It outlasts the node's restarts.
	pending *submission
}

type submission struct {
	number int
	terms  promise.Terms
}

// passing reports whether an error is one that a fault explains.
func passing(err error) bool {
	code := codeOf(err)
	return client.Transient(err) || code == "storage" || code == "unconfirmed" || code == "draining"
}

func codeOf(err error) string {
	reported, ok := errors.AsType[*client.Error](err)
	if !ok {
		return ""
	}
	return reported.Code
}

// rest waits, and reports whether the work goes on.
func rest(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (w *watch) publish(ctx context.Context, lane promise.Lane, c *caller) {
	n := w.nodes[lane.Node]
	for pause := c.pause; rest(ctx, pause); {
		if c.pending == nil {
			next := &submission{terms: c.terms[c.sent%len(c.terms)]}
			w.note(func() { next.number = w.book.Submit(lane, next.terms) })
			c.pending = next
			c.sent++
		}
		body := promise.Body(c.pending.number)
		try, cancel := context.WithTimeout(ctx, 3*time.Second)
		receipt, err := n.API.Publish(try, client.Publication{
			Topic: "t", Body: body, Key: fmt.Sprint(c.pending.number),
			Sync: c.pending.terms.Sync, Acks: c.pending.terms.Acks, Timeout: 2 * time.Second,
		})
		cancel()
		switch {
		case err == nil:
			stream := promise.Stream{From: receipt.From.String(), Epoch: receipt.Epoch.String()}
			w.note(func() { w.book.Confirm(c.pending.number, promise.Place{Stream: stream, Seq: receipt.Seq}) })
			c.pending = nil
			pause = c.pause
		case passing(err):
			pause = 50 * time.Millisecond
		default:
			w.t.Errorf("publishing at %s: %s: %v", n.Name, codeOf(err), err)
			return
		}
	}
}

// bookmark is a reader, and the cursor that it resumes by.
type bookmark struct {
	reader *promise.Reader
	cursor string
	// once ends the reading when it has caught up.
	once bool
}

var errCaughtUp = errors.New("the reader has caught up")

func (w *watch) read(ctx context.Context, n *node, mark *bookmark) {
	opened := func(string) error {
		if mark.cursor != "" {
			w.note(mark.reader.Resumed)
		}
		return nil
	}
	record := func(line client.Line) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		mark.cursor = line.Cursor
		stream := promise.Stream{From: line.From, Epoch: line.Epoch}
		if line.Type == "gap" {
			mark.reader.Gap(promise.Gap{Stream: stream, First: line.First, Last: line.Last})
			return nil
		}
		mark.reader.Message(promise.Place{Stream: stream, Seq: line.Seq}, line.Data, line.Late)
		if mark.once && mark.reader.CaughtUp() {
			return errCaughtUp
		}
		return nil
	}
	for rest(ctx, 20*time.Millisecond) {
		err := n.API.Follow(ctx, client.Subscription{Topic: "t", After: mark.cursor, Live: opened, Line: record})
		switch {
		case errors.Is(err, errCaughtUp):
			return
		case codeOf(err) == "cursor":
			w.t.Logf("%s refused a cursor: %v", n.Name, err)
			w.note(func() { mark.reader = mark.reader.Refused(err.Error()) })
			mark.cursor = ""
		case !passing(err):
			w.t.Errorf("reading at %s: %s: %v", n.Name, codeOf(err), err)
			return
		}
	}
}

// poll notes what a node says of its readiness and its lag.
func (w *watch) poll(ctx context.Context, i int) {
	for rest(ctx, 200*time.Millisecond) {
		asked := time.Now()
		status, err := w.nodes[i].API.Status(ctx)
		if err == nil && len(status.Topics) > 0 {
			w.note(func() { w.book.Reported(i, asked, status.Ready, status.Topics[0].Lag) })
		}
	}
}
