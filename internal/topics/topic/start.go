package topic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/topics/replicator"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/stream"
)

const (
	// answerFor is how long a reader from now waits for peers to say what they hold.
	// One that takes longer is named in a warning.
	answerFor = replicator.StallAfter
	// arriveFor is how long it then waits for that to arrive. What has not is skipped
	// when it does, which takes a write to the disk.
	arriveFor = 100 * time.Millisecond
)

// ReadOldest returns a reader that starts at the oldest retained message.
func (t *Topic) ReadOldest(ctx context.Context) (*Reader, error) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if err := t.awaitOpen(ctx); err != nil {
		return nil, err
	}
	return &Reader{topic: t, unbegun: true, old: t.store.End()}, nil
}

// ReadNow returns a reader that starts after all that the cluster has now.
func (t *Topic) ReadNow(ctx context.Context) (*Reader, error) {
	if !t.plain && !t.engine.awaitMet(ctx) {
		return nil, ctx.Err()
	}
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if err := t.awaitOpen(ctx); err != nil {
		return nil, err
	}
	old, err := t.askPeers(ctx)
	if err != nil {
		return nil, err
	}
	return t.readerAt(ctx, t.store.End(), old)
}

// readerAt returns a reader that starts at an offset, and passes over each stream up to a position.
func (t *Topic) readerAt(ctx context.Context, offset uint64, skip []stream.Position) (*Reader, error) {
	cursor := t.store.CursorAtEnd()
	if offset != cursor.Offset {
		err := t.runJob(ctx, func() (err error) {
			cursor, err = t.store.CursorAt(offset)
			return err
		})
		if err != nil {
			return nil, t.readError(ctx, err)
		}
	}
	r := &Reader{topic: t, offset: offset, cursor: cursor}
	if len(skip) > 0 || !store.IsSelfDescribing(r.cursor.Tag) {
		if err := t.awaitSafeCursors(ctx, r.offset); err != nil {
			return nil, err
		}
	}
	if len(skip) > 0 {
		r.setSkip(t.store.KeepSkip(ctx, skip))
		r.cursor.Tag = r.skipTag
	}
	return r, nil
}

// readError explains why the start of a reader could not be found.
func (t *Topic) readError(ctx context.Context, err error) error {
	switch {
	case t.err != nil:
		return t.err
	case ctx.Err() != nil:
		return err
	}
	return fmt.Errorf("%w, or read: %w; try again", ErrStorage, err)
}

// ping asks the peers what they hold, and reports whether all have answered in time.
func (t *Topic) ping(ctx context.Context) (answered bool, err error) {
	deadline := t.monitor.Now().Add(answerFor)
	for !t.met && t.err == nil && t.monitor.AwaitUntil(ctx, &t.heard, deadline) {
	}
	ping := t.replicator.Ping()
	t.step()
	for !t.replicator.Answered(ping) && t.err == nil && t.monitor.AwaitUntil(ctx, &t.heard, deadline) {
	}
	answered = t.met && t.replicator.Answered(ping)
	// Without the answers, the reader would take old messages for new ones.
	if ctx.Err() != nil && !answered {
		return false, fmt.Errorf("the peers have not said what they hold yet: %w", ctx.Err())
	}
	return answered, t.err
}

// askPeers returns how far the peers have got with each stream that is ahead of
// the log.
func (t *Topic) askPeers(ctx context.Context) ([]stream.Position, error) {
	if _, err := t.ping(ctx); err != nil {
		return nil, err
	}
	ahead := t.replicator.Ahead()
	hasArrived := func(at stream.Position) bool { return t.store.Ledger().Last(at.ID) >= at.Seq }
	deadline := t.monitor.Now().Add(arriveFor)
	for waiting := len(ahead) > 0; waiting; {
		waiting = t.monitor.AwaitUntil(ctx, &t.grown, deadline) && t.err == nil
		ahead = slices.DeleteFunc(ahead, hasArrived)
		waiting = waiting && len(ahead) > 0
	}
	return ahead, t.err
}

func (r *Reader) setSkip(skip *store.Skip) {
	r.skipTag = skip.Tag
	r.skip = map[stream.ID]uint64{}
	for _, at := range skip.Positions {
		r.skip[at.ID] = at.Seq
	}
}

// ReadAfter returns a reader that resumes after a cursor.
func (t *Topic) ReadAfter(ctx context.Context, c Cursor) (*Reader, error) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if err := t.awaitOpen(ctx); err != nil {
		return nil, err
	}
	var resume store.Resume
	err := t.runJob(ctx, func() (err error) {
		resume, err = t.store.Resolve(c)
		return err
	})
	switch {
	case errors.Is(err, store.ErrOtherLog), errors.Is(err, store.ErrLostPart):
		return nil, fmt.Errorf("%w: %w; read again without it", ErrCursor, err)
	case err != nil || t.err != nil:
		return nil, t.readError(ctx, err)
	}

	r := &Reader{topic: t, offset: resume.Offset, cursor: c}
	if t.plain {
		// Nobody gives back what a power cut took of a plain topic.
		for i, at := range resume.Skip {
			resume.Skip[i].Seq = min(at.Seq, t.store.Ledger().Last(at.ID))
		}
	}
	if len(resume.Skip) > 0 {
		r.setSkip(t.store.KeepSkip(ctx, resume.Skip))
	}
	return r, nil
}

// Start says where a reader starts. At most one field is set. With none, it is the oldest message.
type Start struct {
	After Cursor
	Now   bool
	Since *time.Time
	Last  *uint64
}

// NeedsAll reports whether finding the start takes all that the cluster has, and so a CatchUp.
func (s Start) NeedsAll() bool { return s.Since != nil || s.Last != nil }

// Read returns a reader.
func (t *Topic) Read(ctx context.Context, start Start) (*Reader, error) {
	switch {
	case start.Now:
		return t.ReadNow(ctx)
	case start.Since != nil:
		return t.ReadSince(ctx, *start.Since)
	case start.Last != nil:
		return t.ReadLast(ctx, *start.Last)
	case start.After != Cursor{}:
		return t.ReadAfter(ctx, start.After)
	}
	return t.ReadOldest(ctx)
}
