package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/msglog"
	"github.com/muster/muster/internal/topics/stream"
)

// Cursor is a place in one log, and the run that wrote the entry before it.
type Cursor struct{ Log, Run, Offset uint64 }

// Message is a message, or a gap.
type Message struct {
	Topic  string
	Stream stream.ID
	Seq    uint64
	Time   time.Time
	Data   []byte
	Gap    *stream.Range // zero if the numbers are no longer known
	Cursor Cursor
}

const readAhead = 128

// Reader reads a topic's log in order. It is not safe for concurrent use.
type Reader struct {
	topic  *Topic
	offset uint64
	// old is the log's end when a reader from the oldest was made, until it has
	// begun. What retention takes of that before then is not a gap.
	old uint64
	// before holds how far peers had got with each stream when a reader from now
	// began. What catch-up brings of that is not new.
	before map[stream.ID]uint64

	// ahead holds the next few records, so that many readers far apart do not
	// each load a segment's index for every batch.
	ahead  []msglog.Record
	record msglog.Record
	batch  batch.Batch
	left   int // messages in batch
}

// ReadOldest returns a reader that starts at the oldest retained message.
func (t *Topic) ReadOldest() *Reader {
	t.mu.Lock()
	defer t.mu.Unlock()
	return &Reader{topic: t, old: t.log.End()}
}

// begin fixes where a reader from the oldest starts. It needs the lock.
func (r *Reader) begin() {
	r.offset, r.old = max(r.offset, min(r.topic.log.First(), r.old)), 0
}

// ReadNow returns a reader that starts after all that the cluster has now.
func (t *Topic) ReadNow(ctx context.Context) *Reader {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &Reader{topic: t, offset: t.log.End()}
	for !t.answered() && t.await(ctx, &t.heard) == nil {
	}
	// The first heads may already have been acted on.
	r.before = t.machine.Ahead()
	for _, p := range t.log.Ledger.Publishers() {
		for _, s := range p.Epochs {
			if s.ID != t.own && t.log.End() > r.offset {
				r.before[s.ID] = max(r.before[s.ID], s.Last)
			}
		}
	}
	return r
}

// ReadAfter returns a reader that resumes after a cursor.
func (t *Topic) ReadAfter(c Cursor) (*Reader, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return nil, t.err
	}
	if c.Log != t.log.ID() {
		return nil, fmt.Errorf("%w: it comes from another node or topic, or from before the data folder was wiped; read again without it", ErrCursor)
	}
	var run uint64
	if c.Offset <= t.log.End() {
		var err error
		if run, err = t.log.RunBefore(c.Offset); err != nil {
			return nil, err
		}
	}
	if c.Offset > t.log.End() || run != c.Run && run != 0 && c.Run != 0 {
		return nil, fmt.Errorf("%w: it is past what a restore or a power cut left of the log; read again without it", ErrCursor)
	}
	return &Reader{topic: t, offset: c.Offset}, nil
}

// Cursor returns the place after the last message that was read.
func (r *Reader) Cursor() Cursor {
	t := r.topic
	t.mu.Lock()
	defer t.mu.Unlock()
	r.begin()
	c := Cursor{Log: t.log.ID(), Offset: r.offset}
	if t.err == nil {
		c.Run, _ = t.log.RunBefore(r.offset) // an unknown run is not checked
	}
	return c
}

// Buffered reports whether Next will surely return a message at once.
func (r *Reader) Buffered() bool {
	return r.left > 0 && !r.skips(r.offset-r.record.Offset)
}

// skips reports whether a message of the current batch is not for this reader.
func (r *Reader) skips(index uint64) bool {
	_, rejected := slices.BinarySearch(r.record.Rejected, uint32(index))
	return rejected || r.before != nil && r.batch.First+index <= r.before[r.batch.Stream]
}

// Next waits for the next message or gap. Its Data is the caller's to keep.
func (r *Reader) Next(ctx context.Context) (Message, error) {
	t := r.topic
	for {
		for r.left > 0 {
			index := r.offset - r.record.Offset
			m := Message{Topic: t.name, Stream: r.batch.Stream, Seq: r.batch.First + index, Time: r.batch.Time, Data: r.batch.Pop()}
			r.left--
			r.offset++
			if !r.skips(index) {
				m.Cursor = Cursor{t.log.ID(), r.record.Run, r.offset}
				return m, nil
			}
		}
		r.batch = batch.Batch{}
		gap, err := r.load(ctx)
		if err != nil {
			return Message{}, err
		}
		if r.left > 0 {
			continue
		}
		m := Message{Topic: t.name, Stream: gap.Stream, Gap: &gap.Range, Cursor: Cursor{t.log.ID(), gap.Run, gap.End()}}
		if r.offset = gap.End(); gap.Kind == msglog.Unknown {
			m.Gap = new(stream.Range)
			return m, nil
		}
		if m.Gap.First = max(gap.First, r.before[gap.Stream]+1); m.Gap.First <= gap.Last {
			return m, nil
		}
	}
}

// load waits for the next entry. It fills r.batch, or else returns a gap.
func (r *Reader) load(ctx context.Context) (msglog.Span, error) {
	t := r.topic
	for {
		record, gap, err := r.locate(ctx)
		if err != nil || gap {
			return record.Span, err
		}
		body, err := record.Read(nil)
		if err == nil {
			if r.batch, err = batch.Decode(body); err != nil {
				// It is as it was written, so no repair would help, and it must not bar the way.
				return record.From(r.offset), nil
			}
			r.record, r.left = record, int(record.End()-r.offset)
			for range r.offset - record.Offset {
				r.batch.Pop()
			}
			return record.Span, nil
		}
		if r.ahead = nil; errors.Is(err, msglog.ErrDamaged) {
			t.mu.Lock()
			t.damaged(record)
			t.mu.Unlock()
		}
	}
}

// locate waits until there is a record to read, or a gap to report.
func (r *Reader) locate(ctx context.Context) (record msglog.Record, gap bool, err error) {
	if len(r.ahead) > 0 && ctx.Err() == nil {
		record, r.ahead = r.ahead[0], r.ahead[1:]
		return record, false, nil
	}
	t := r.topic
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		// At a stop, what has been stored is in the log for the next start.
		if err := cmp.Or(t.err, ctx.Err()); err != nil {
			return record, false, err
		}
		if r.begin(); r.offset < t.log.First() {
			return msglog.Record{Span: t.log.Dropped(r.offset)}, true, nil
		}
		if r.offset < t.log.End() {
			if record, err = t.log.At(r.offset); err != nil || record.Kind != msglog.Batch {
				return record, true, err
			}
			if t.lost[record.Offset] {
				return msglog.Record{Span: record.From(r.offset)}, true, nil
			}
			if !t.machine.Repairing(record.Stream, record.First) {
				r.ahead = t.log.Following(record, readAhead)
				return record, false, nil
			}
		}
		if err := t.await(ctx, &t.grown); err != nil {
			return record, false, err
		}
	}
}
