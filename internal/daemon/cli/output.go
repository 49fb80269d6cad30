package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"time"
)

// errOutputClosed is the cause with which the context of untilOutputCloses ends.
var errOutputClosed = errors.New("nothing reads standard output any more")

// untilOutputCloses returns a context that also ends when standard output is a pipe
// whose reader has gone. A command that follows something would otherwise learn of
// that only at its next write, so `muster sub t | head -1` would hang on a quiet topic.
// Treat the end as Ctrl-C is treated: print nothing, and exit 0.
func untilOutputCloses(ctx context.Context) (context.Context, context.CancelFunc) {
	return untilReaderLeaves(ctx, os.Stdout)
}

func untilReaderLeaves(ctx context.Context, out *os.File) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if awaitHangUp(ctx, out) {
			cancel(errOutputClosed)
		}
	}()
	return ctx, func() {
		cancel(nil)
		<-done
	}
}

// watchedWriter keeps the error of a write, and calls failed. It is for a command
// that prints as it goes, and should stop once its output is being lost.
type watchedWriter struct {
	to     io.Writer
	failed func()
	err    error
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	if err != nil {
		w.err = err
		w.failed()
	}
	return n, err
}

// lastWriteFor is how long an interrupted command waits for its reader.
const lastWriteFor = time.Second

// interruptibleWriter lets Ctrl-C end a write to a pipe that nobody empties, which
// nothing can cancel. The write is left behind, so the process must then exit.
type interruptibleWriter struct {
	ctx context.Context
	to  io.Writer
}

func (w interruptibleWriter) Write(p []byte) (int, error) {
	var n int
	done := make(chan error, 1)
	go func() {
		var err error
		n, err = w.to.Write(p)
		done <- err
	}()
	select {
	case err := <-done:
		return n, err
	case <-w.ctx.Done():
	}
	select {
	case err := <-done:
		return n, err
	case <-time.After(lastWriteFor):
		return 0, errors.New("interrupted while waiting for the reader of standard output")
	}
}
