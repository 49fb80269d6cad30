package topic

import (
	"cmp"
	"context"
	"time"

	"github.com/muster/muster/internal/sched"
)

// maxReading bounds the reads of one log that are under way. Each takes a thread
// and a descriptor for as long as the disk does.
const maxReading = 16

// job is a read of the log. It runs in a goroutine of the topic's, so that whoever
// wants it can stop waiting for a disk that stalls.
type job struct {
	done  bool
	err   error
	ended sched.Signal
	// onEnd, if set, is called for an owner that has stopped waiting.
	onEnd func()
}

// startJob runs work with the lock held, unless ctx ends before its turn comes.
func (t *Topic) startJob(ctx context.Context, work func() error) *job {
	j := new(job)
	t.monitor.Spawn(func() {
		for t.reading >= maxReading && t.err == nil && ctx.Err() == nil {
			t.monitor.Await(ctx, &t.read)
		}
		j.err = cmp.Or(t.err, ctx.Err())
		if j.err == nil {
			t.reading++
			j.err = work()
			t.reading--
			t.read.Fire()
		}
		j.done = true
		j.ended.Fire()
		if j.onEnd != nil {
			j.onEnd()
		}
	})
	return j
}

// awaitJob reports whether a job ended before ctx did, and before the deadline.
func (t *Topic) awaitJob(ctx context.Context, j *job, deadline time.Time) bool {
	if !j.done {
		t.monitor.AwaitUntil(ctx, &j.ended, deadline)
	}
	return j.done
}

// runJob runs work as a job, and returns its error, or that of ctx. In the second
// case work may still be running, so the caller must not look at what it sets.
func (t *Topic) runJob(ctx context.Context, work func() error) error {
	j := t.startJob(ctx, work)
	if !t.awaitJob(ctx, j, time.Time{}) {
		return ctx.Err()
	}
	return j.err
}

// scrub checks the next part of the log, and returns how many bytes that was.
func (t *Topic) scrub() (read int) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if !t.isOpen() || !t.store.ScrubDue() {
		return 0
	}
	var size int
	j := t.startJob(context.Background(), func() (err error) {
		size, err = t.store.Scrub(scrubBytes)
		return err
	})
	// The store has reported any error. A disk that stalls must not hold up the
	// scrub of the other topics.
	if !t.awaitJob(context.Background(), j, t.monitor.Now().Add(stuckAfter)) {
		return 0
	}
	return size
}
