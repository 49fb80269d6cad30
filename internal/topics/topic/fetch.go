package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"

	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/stream"
)

const (
	// readAhead is how many bytes of small batches a reader takes at a time.
	readAhead = 128 << 10
	// largeBody is the size above which a message may be left on disk.
	largeBody = batch.MaxBytes + store.SmallBody
	// flushPatience is how long readers wait for a disk whose every flush fails. After
	// that they go on, with cursors that a power cut would make the node refuse.
	flushPatience = 3 * time.Second
)

// fetch waits until there is something to deliver, and puts it in r.ahead.
func (r *Reader) fetch(ctx context.Context, maxBody int) error {
	t := r.topic
	t.monitor.Lock()
	defer t.monitor.Unlock()
	r.begin()
	if r.hasEnded() {
		return io.EOF
	}
	if !r.polls {
		t.use.readers++
		defer func() {
			t.use.readers--
			t.use.touch()
		}()
	}
	for {
		// At a stop, what has been stored is in the log for the next start.
		if err := cmp.Or(t.err, t.rule.Unreadable, ctx.Err()); err != nil {
			return err
		}
		if r.cursor.Log != t.store.ID() {
			return fmt.Errorf("%w: the log was badly damaged while it was being read; read again without it", ErrCursor)
		}
		if r.offset < t.store.First() {
			r.ahead = []fetched{{Record: store.Record{Span: t.store.Dropped(r.offset)}, isGap: true}}
			return nil
		}
		if r.offset == t.store.End() {
			r.dropSpentSkips()
			if err := r.await(ctx, &t.grown, time.Time{}); err != nil {
				return err
			}
			continue
		}

		records, err := t.readForReader(ctx, store.Query{Offset: r.offset, Bytes: readAhead, MaxBody: maxBody})
		switch {
		case errors.Is(err, store.ErrMoved) || err == nil && len(records) == 0:
			continue
		case err != nil:
			// The store has reported it. An error does not mean that the messages are gone.
			err = r.await(ctx, new(sched.Signal), t.monitor.Now().Add(rereadAfter))
		case records[0].Damaged && !t.replicator.IsLost(records[0].Stream):
			if t.store.StillDamaged(records[0].Span) {
				err = r.await(ctx, &t.grown, time.Time{})
			}
		default:
			if err := t.awaitSafeCursors(ctx, r.safeFrom(records)); err != nil {
				return err
			}
			r.ahead = records
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// await waits for a signal, unless the reader polls.
func (r *Reader) await(ctx context.Context, s *sched.Signal, deadline time.Time) error {
	if r.polls {
		r.wake = s.Next()
		return cmp.Or(r.topic.err, ctx.Err(), ErrNothingYet)
	}
	r.topic.monitor.AwaitUntil(ctx, s, deadline)
	return nil
}

// dropSpentSkips is for a reader at the end of the log, which has passed all that
// the log has of each stream.
func (r *Reader) dropSpentSkips() {
	ledger := r.topic.store.Ledger()
	maps.DeleteFunc(r.skip, func(id stream.ID, seq uint64) bool { return ledger.Last(id) >= seq || ledger.Closed(id, false) })
}

// safeFrom returns how far the log must be flushed before the cursors of some
// records would outlast a power cut.
func (r *Reader) safeFrom(records []fetched) (offset uint64) {
	for i := range records {
		if f := &records[i]; len(r.skip) > 0 || !store.IsSelfDescribing(f.Tag) {
			offset = f.End()
		}
	}
	log, last := r.topic.store, &records[len(records)-1]
	if store.IsCrowded(last.Tag) && last.End() > log.Durable() && log.FlushForReadersAt().IsZero() {
		log.FlushSoon()
	}
	return offset
}

// awaitSafeCursors waits until the log is flushed up to an offset.
func (t *Topic) awaitSafeCursors(ctx context.Context, offset uint64) error {
	for t.store.Durable() < offset {
		if err := cmp.Or(t.err, ctx.Err()); err != nil {
			return err
		}
		failingSince := t.store.FlushFailingSince()
		flushAt := t.store.FlushForReadersAt()
		switch {
		case failingSince.IsZero() && t.monitor.Now().Before(flushAt):
			t.monitor.AwaitUntil(ctx, &t.flushed, flushAt)
		case failingSince.IsZero():
			t.store.FlushSoon()
			t.monitor.Await(ctx, &t.flushed)
		case t.monitor.Now().Sub(failingSince) < flushPatience:
			t.monitor.AwaitUntil(ctx, &t.flushed, failingSince.Add(flushPatience))
		default:
			return nil
		}
	}
	return nil
}

// readForReader gets records from memory if it can, and else from the disk.
func (t *Topic) readForReader(ctx context.Context, query store.Query) ([]fetched, error) {
	records, err := t.store.ReadHot(query)
	if err == nil {
		return t.describe(records, true), nil
	}
	var result []fetched
	err = t.runJob(ctx, func() error {
		records, err := t.store.Read(query, nil)
		if err != nil {
			return err
		}
		result = t.describe(records, false)
		if len(result) > 0 && !result[0].isGap && result[0].Body == nil {
			return t.openMessage(&result[0])
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (t *Topic) describe(records []store.Record, shared bool) []fetched {
	all := make([]fetched, len(records))
	for i, record := range records {
		all[i] = fetched{Record: record, shared: shared, isGap: record.Kind != store.Batch || record.Damaged}
		if state := t.store.Ledger().Get(record.Stream); state != nil {
			all[i].late = state.Late(record.First)
		}
	}
	return all
}

// openMessage prepares the reading of a large message that stays on disk.
func (t *Topic) openMessage(f *fetched) error {
	body, err := t.store.OpenBody(f.Offset)
	if err != nil {
		return err
	}
	start := make([]byte, batch.MaxSeal+32)
	t.monitor.Unlocked(func() { _, err = body.ReadAt(start, 0) })
	if err != nil {
		return err
	}
	seal, at, err := batch.DecodeSingle(start, body.Size())
	if err == nil {
		f.seal = seal
		f.message = io.NewSectionReader(body, at, body.Size()-at)
		return nil
	}
	// It has fields that this release does not know, so it is read whole.
	f.Body = make([]byte, body.Size())
	t.monitor.Unlocked(func() { _, err = body.ReadAt(f.Body, 0) })
	return err
}
