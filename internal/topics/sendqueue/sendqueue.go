// Package sendqueue lets a caller hand over messages without waiting for each. What gathers while
// one write is under way goes into the next, so a lone message waits for no timer. Of Muster's
// packages it imports batch and sched.
package sendqueue

import (
	"context"
	"errors"

	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/batch"
)

// ErrClosed reports a Send after Close.
var ErrClosed = errors.New("the publisher is closed")

// Config is what a Queue needs.
type Config struct {
	Scheduler sched.Scheduler
	// Begin is called before a run of writes, and may refuse it. End is called after it.
	Begin func() error
	End   func()
	// Write returns how many of the messages it wrote. It must not keep them.
	Write func(messages [][]byte) (int, error)
	// Fail returns the error that every call gets once a write has failed.
	Fail func(written int, unwritten [][]byte, cause error) error
}

// Queue holds one batch that waits and one that is being written. It has a goroutine only meanwhile.
// After a write has failed it writes nothing more, so those that were written are always the first.
type Queue struct {
	cfg Config

	monitor        sched.Monitor
	moved          sched.Signal
	waiting, spare buffer
	taken, written int
	isWriting      bool
	isClosed       bool
	err            error
}

// buffer holds messages end to end.
type buffer struct {
	bytes []byte
	ends  []int
}

func (b *buffer) hasRoomFor(message []byte) bool {
	return len(b.ends) == 0 || len(b.ends) < batch.MaxCount && len(b.bytes)+len(message) <= batch.MaxBytes
}

func (b *buffer) appendMessages(messages [][]byte) [][]byte {
	start := 0
	for _, end := range b.ends {
		messages = append(messages, b.bytes[start:end:end])
		start = end
	}
	return messages
}

// New returns an empty queue.
func New(cfg Config) *Queue {
	q := &Queue{cfg: cfg}
	q.monitor.Scheduler = cfg.Scheduler
	return q
}

// Send copies a message into the queue, and waits only for room there. After an error it has not taken it.
func (q *Queue) Send(ctx context.Context, message []byte) error {
	q.monitor.Lock()
	defer q.monitor.Unlock()
	for q.err == nil && !q.isClosed && !q.waiting.hasRoomFor(message) {
		if !q.monitor.Await(ctx, &q.moved) {
			return ctx.Err()
		}
	}
	switch {
	case q.err != nil:
		return q.err
	case q.isClosed:
		return ErrClosed
	case !q.isWriting:
		if err := q.cfg.Begin(); err != nil {
			return err
		}
		q.isWriting = true
		q.monitor.Spawn(q.writeAll)
	}
	q.waiting.bytes = append(q.waiting.bytes, message...)
	q.waiting.ends = append(q.waiting.ends, len(q.waiting.bytes))
	q.taken++
	return nil
}

func (q *Queue) writeAll() {
	var messages [][]byte
	for len(q.waiting.ends) > 0 {
		current := q.waiting
		q.waiting, q.spare = q.spare, buffer{}
		q.moved.Fire()

		var count int
		var err error
		q.monitor.Unlocked(func() {
			messages = current.appendMessages(messages[:0])
			count, err = q.cfg.Write(messages)
		})
		q.written += count
		if err != nil {
			q.err = q.cfg.Fail(q.written, q.waiting.appendMessages(messages[count:]), err)
			q.waiting = buffer{}
		} else if len(current.bytes) <= batch.MaxBytes { // one for a huge message is not kept
			q.spare = buffer{current.bytes[:0], current.ends[:0]}
		}
	}
	q.isWriting = false
	q.cfg.End()
	q.moved.Fire()
}

// Flush waits until the messages that have been sent so far are written. It returns how many
// of them there are, and how many are written.
func (q *Queue) Flush(ctx context.Context) (taken, written int, err error) {
	q.monitor.Lock()
	defer q.monitor.Unlock()
	taken = q.taken
	for q.err == nil && q.written < taken {
		if !q.monitor.Await(ctx, &q.moved) {
			return taken, q.written, ctx.Err()
		}
	}
	return taken, min(q.written, taken), q.err
}

// Close makes Send fail. What has been sent is still written.
func (q *Queue) Close() {
	q.monitor.Lock()
	defer q.monitor.Unlock()
	q.isClosed = true
	q.moved.Fire()
}
