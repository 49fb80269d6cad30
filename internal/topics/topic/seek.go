package topic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/stream"
)

// This file starts a reader at a time, or some messages before the end.

// maxGapWait bounds how much of a rule's GapAfter a caller of CatchUp sits through.
const maxGapWait = 30 * time.Second

// ErrBehind reports that the node cannot get all that the cluster has of a topic just now.
var ErrBehind = errors.New("this node has not caught up with the topic")

// CatchUp waits until the log has all that the connected peers have now. It waits for as long as
// that keeps arriving. To give up in silence would pass off a part of the topic as the whole.
func (t *Topic) CatchUp(ctx context.Context) error {
	if !t.plain && !t.engine.awaitMet(ctx) {
		return ctx.Err()
	}
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if err := t.awaitOpen(ctx); err != nil {
		return err
	}
	answered, err := t.ping(ctx)
	if err != nil {
		return err
	}
	if !answered {
		return fmt.Errorf("%w %s: a peer has not said what it holds; try again", ErrBehind, t.name)
	}

	ahead := t.replicator.Ahead()
	patience := answerFor + min(t.rule.GapAfter, maxGapWait)
	var deadline time.Time
	var before uint64
	for {
		missing := t.countMissing(ahead)
		if missing != before {
			before = missing
			deadline = t.monitor.Now().Add(patience)
		}
		switch {
		case t.err != nil, missing == 0:
			return t.err
		case ctx.Err() != nil:
			return fmt.Errorf("%d messages have yet to arrive from peers: %w", missing, ctx.Err())
		case !t.monitor.Now().Before(deadline):
			return fmt.Errorf("%w %s: %d messages have not come for %s; `muster doctor` says why", ErrBehind, t.name, missing, patience)
		}
		t.monitor.AwaitUntil(ctx, &t.grown, deadline)
	}
}

func (t *Topic) countMissing(ahead []stream.Position) (missing uint64) {
	for _, at := range ahead {
		have := min(t.store.Ledger().Last(at.ID), at.Seq)
		missing = min(missing+at.Seq-have, stream.MaxSeq)
	}
	return missing
}

// ReadLast returns a reader that starts count messages before the end of the log.
func (t *Topic) ReadLast(ctx context.Context, count uint64) (*Reader, error) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if err := t.awaitOpen(ctx); err != nil {
		return nil, err
	}
	var offset uint64
	err := t.runJob(ctx, func() (err error) {
		offset, err = t.store.StartOfLast(count, t.isPurged)
		return err
	})
	if err != nil {
		return nil, t.readError(ctx, err)
	}
	return t.readerAt(ctx, offset, nil)
}

// ReadSince returns a reader of the messages that were published at a time or after it.
//
// The log is in order of arrival, and not of time: after a partition, an hour-old message can lie
// behind a new one. But each stream is in order of time. So each is searched by itself, the
// reader starts at the earliest find, and it skips what the other streams have after that and is older.
func (t *Topic) ReadSince(ctx context.Context, since time.Time) (*Reader, error) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if err := t.awaitOpen(ctx); err != nil {
		return nil, err
	}
	start, old, err := t.findStart(ctx, since)
	if err != nil {
		return nil, t.readError(ctx, err)
	}
	var skip []stream.Position
	for _, at := range old {
		if !t.store.MayHaveFrom(at.ID, start) {
			continue
		}
		offset, err := t.locate(ctx, at)
		if err != nil {
			return nil, t.readError(ctx, err)
		}
		if offset >= start {
			skip = append(skip, at)
		}
	}
	return t.readerAt(ctx, start, skip)
}

// findStart returns the offset of the first message that is not older than a time, and the last
// retained message of each stream that is.
func (t *Topic) findStart(ctx context.Context, since time.Time) (start uint64, old []stream.Position, err error) {
	// The searches release the lock. What arrives meanwhile lies after this end, and is read.
	start = t.store.End()
	var states []stream.State
	for _, p := range t.store.Ledger().Publishers() {
		for _, s := range p.Epochs {
			state := *s
			state.Holes = slices.Clone(s.Holes)
			states = append(states, state)
		}
	}
	for _, s := range states {
		first, err := t.firstSince(ctx, s, since)
		if err != nil {
			return 0, nil, err
		}
		if first-1 > s.Dropped {
			old = append(old, stream.Position{ID: s.ID, Seq: first - 1})
		}
		if first > s.Last {
			continue
		}
		offset, err := t.locate(ctx, stream.Position{ID: s.ID, Seq: first})
		if err != nil {
			return 0, nil, err
		}
		start = min(start, offset)
	}
	return start, old, nil
}

// firstSince returns the number after the last message of a stream that is older than a time.
// It is a binary search, each step of which reads one batch.
func (t *Topic) firstSince(ctx context.Context, s stream.State, since time.Time) (uint64, error) {
	// Most streams have ended long ago. Their seal, which is in memory, says so.
	if seal, err := batch.DecodeSeal(s.Seal); err == nil && seal.Last >= s.Last && seal.Time.Before(since) {
		return s.Last + 1, nil
	}
	low, high := s.Dropped+1, s.Last+1
	for low < high {
		middle := low + (high-low)/2
		held := s.Next(middle)
		if held >= high {
			high = middle
			continue
		}
		header, found, err := t.headerAt(ctx, stream.Position{ID: s.ID, Seq: held})
		switch {
		case err != nil:
			return 0, err
		case found && header.Time.Before(since):
			low = header.Last + 1
		case found:
			high = min(middle, header.First)
		default:
			// It has just been dropped, or found damaged. To take it for new loses nothing.
			high = middle
		}
	}
	return low, nil
}

func (t *Topic) headerAt(ctx context.Context, at stream.Position) (header batch.Header, found bool, err error) {
	query := store.Query{Stream: at.ID, Range: stream.Range{First: at.Seq, Last: at.Seq}, MaxBody: largeBody}
	records, err := t.readForReader(ctx, query)
	switch {
	case errors.Is(err, store.ErrMoved):
		return header, false, nil
	case err != nil || len(records) == 0:
		return header, false, err
	case records[0].message != nil:
		return records[0].seal.Header, true, nil
	}
	b, err := batch.Decode(records[0].Body)
	return b.Header, err == nil && b.Last >= at.Seq, nil
}

func (t *Topic) locate(ctx context.Context, at stream.Position) (uint64, error) {
	var offset uint64
	err := t.runJob(ctx, func() (err error) {
		offset, err = t.store.Locate(at.ID, at.Seq)
		return err
	})
	if err != nil {
		return 0, err
	}
	return offset, nil
}
