package topic

import (
	"context"
	"errors"
	"io"
)

// This file is for those who keep a reader's place, and who read many topics in one goroutine.

// ErrNothingYet is how Poll says that Next would wait.
var ErrNothingYet = errors.New("there is no message yet")

// Poll is Next, or NextStream, for a caller that must not wait for a message. It waits only for the
// disk. After ErrNothingYet, Wake says when to try again. It does not keep the topic from being idle.
func (r *Reader) Poll(ctx context.Context, leaveLarge bool) (Message, *io.SectionReader, error) {
	r.polls = true
	if leaveLarge {
		return r.next(ctx, largeBody)
	}
	return r.next(ctx, 0)
}

// Wake returns a channel that is closed once the log has changed since Poll found nothing.
// A failed read closes nothing, so the caller must also try again from time to time.
func (r *Reader) Wake() <-chan struct{} { return r.wake }

// Beginning returns the cursor before all that the log has ever had. Unlike a reader from the
// oldest, one that resumes there is told of what retention has taken.
func (t *Topic) Beginning(ctx context.Context) (Cursor, error) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if err := t.awaitOpen(ctx); err != nil {
		return Cursor{}, err
	}
	return t.store.CursorAtDropped(0), nil
}

// Backlog is what lies after a place in the log.
type Backlog struct {
	// Foreign is set if the place is in another log.
	Foreign bool
	// Unread counts the messages, and each gap as one. Retention has taken Overtaken of them.
	Unread, Overtaken uint64
	// RetentionUsed is how close retention is to taking the next of them, from 0 to 1.
	RetentionUsed float64
}

// BacklogOf returns what lies after a cursor, or with the zero one, after the Beginning. It never
// waits for the disk, and reports false while the log is not open.
func (t *Topic) BacklogOf(c Cursor) (Backlog, bool) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if !t.isOpen() {
		return Backlog{}, false
	}
	if c != (Cursor{}) && c.Log != t.store.ID() {
		return Backlog{Foreign: true}, true
	}
	// After a power cut, a place can lie past the end until peers have given the rest back.
	offset := min(c.Offset, t.store.End())
	return Backlog{
		Unread:        t.store.End() - offset,
		Overtaken:     t.store.First() - min(offset, t.store.First()),
		RetentionUsed: t.store.RetentionUsed(offset),
	}, true
}

// Watch is Topics, with a channel that is closed when they change.
func (e *Engine) Watch() ([]*Topic, <-chan struct{}) {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	return e.sorted(), e.listed.Next()
}

// IsStopped reports whether the topic has been unfollowed or closed. It takes no lock.
func (t *Topic) IsStopped() bool { return t.ctx.Err() != nil }
