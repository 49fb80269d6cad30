// Package logqueue stands between a node and whatever reads its log, so that a
// reader that stalls or goes away costs lines and never holds the node up. It
// imports nothing else of Muster's.
package logqueue

import (
	"bytes"
	"io"
	"sync"
	"time"
)

const (
	// MaxBytes bounds the lines that wait. As much again may be on its way out.
	MaxBytes = 1 << 20
	// retryAfter is how often an output that fails is tried when nothing new is logged.
	retryAfter = time.Second
	// closeWithin leaves a whole drain inside Docker's 10 s.
	closeWithin = time.Second
)

// line is the bytes of one Write.
type line struct {
	text    []byte
	isState bool
}

// loss is what the reader has missed.
type loss struct {
	lines int
	state []byte // the newest state line among them, if any
}

func (l *loss) add(missed line) {
	l.lines++
	if missed.isState {
		l.state = missed.text
	}
}

// Queue is an [io.Writer] that never blocks and never fails. Each Write must be
// whole lines.
type Queue struct {
	wake    chan struct{}
	closing chan struct{}
	done    chan struct{}

	mu       sync.Mutex
	lines    []line
	size     int
	overflow loss // what came after lines, and did not fit
}

// New starts a queue that writes to out. Where lines have been dropped, it writes
// the line that notice returns for their number.
func New(out io.Writer, notice func(dropped int) []byte) *Queue {
	q := &Queue{wake: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{})}
	go q.run(&output{to: out, notice: notice})
	return q
}

func (q *Queue) Write(p []byte) (int, error) {
	q.add(line{text: bytes.Clone(p)})
	return len(p), nil
}

// States returns a writer for lines that each replace the one before. If they have
// to be dropped, the newest is kept, and written as soon as the reader is back.
func (q *Queue) States() io.Writer { return stateWriter{q} }

type stateWriter struct{ queue *Queue }

func (w stateWriter) Write(p []byte) (int, error) {
	w.queue.add(line{text: bytes.Clone(p), isState: true})
	return len(p), nil
}

func (q *Queue) add(l line) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// After one line is dropped, so are shorter ones that would fit. The lost lines
	// are then all in one place, which is where the notice goes.
	if q.overflow.lines > 0 || q.size+len(l.text) > MaxBytes {
		q.overflow.add(l)
	} else {
		q.lines = append(q.lines, l)
		q.size += len(l.text)
	}
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *Queue) take() ([]line, loss) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines, overflow := q.lines, q.overflow
	q.lines = nil
	q.size = 0
	q.overflow = loss{}
	return lines, overflow
}

func (q *Queue) run(out *output) {
	defer close(q.done)
	for {
		var retry <-chan time.Time
		if out.owes() {
			retry = time.After(retryAfter)
		}
		select {
		case <-q.wake:
		case <-retry:
		case <-q.closing:
			out.deliver(q.take())
			return
		}
		out.deliver(q.take())
	}
}

// Close writes what is waiting. If the reader does not take it within a second, Close
// returns all the same, and leaves the write behind for the process's exit to end.
func (q *Queue) Close() {
	close(q.closing)
	select {
	case <-q.done:
	case <-time.After(closeWithin):
	}
}
