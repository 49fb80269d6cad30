package logqueue

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func notice(dropped int) []byte { return fmt.Appendf(nil, "dropped %d\n", dropped) }

func TestAStalledReaderIsToldWhatItMissedAndGetsTheNewestState(t *testing.T) {
	var got Buffer
	stalled, resume := make(chan struct{}), make(chan struct{})
	noteStall := sync.OnceFunc(func() { close(stalled) })
	q := New(writerFunc(func(p []byte) (int, error) {
		noteStall()
		<-resume
		return got.Write(p)
	}), notice)
	defer q.Close()
	fmt.Fprintln(q, "first")
	<-stalled

	kilobyte := strings.Repeat("x", 1023) + "\n"
	for range MaxBytes/1024 + 5 {
		fmt.Fprint(q, kilobyte)
	}
	fmt.Fprintln(q.States(), "old state")
	fmt.Fprintln(q.States(), "new state")
	fmt.Fprintln(q, "chatter")
	close(resume)
	got.Await(t, "state\n")
	fmt.Fprintln(q, "last")
	got.Await(t, "last\n")

	Equal(t, strings.Count(got.String(), kilobyte), MaxBytes/1024)
	Equal(t, strings.ReplaceAll(got.String(), kilobyte, ""), "first\ndropped 8\nnew state\nlast\n")
}

func TestAnOutputThatFailedCatchesUpWithNothingNewToLog(t *testing.T) {
	var got Buffer
	var mended atomic.Bool
	q := New(writerFunc(func(p []byte) (int, error) {
		if mended.Load() {
			return got.Write(p)
		}
		n := 0
		if got.String() == "" {
			n, _ = got.Write(p[:2])
		}
		return n, errors.New("no space left")
	}), notice)
	defer q.Close()
	fmt.Fprintln(q.States(), "state")
	got.Await(t, "st")
	mended.Store(true)
	got.Await(t, "st\ndropped 1\nstate\n")
}

func TestCloseWritesTheLastLinesButDoesNotWaitForEver(t *testing.T) {
	var got Buffer
	q := New(&got, notice)
	fmt.Fprintln(q, "last")
	q.Close()
	Equal(t, got.String(), "last\n")

	unread, stalled := io.Pipe()
	defer unread.Close()
	q = New(stalled, notice)
	fmt.Fprintln(q, "last")
	q.Close()
}
