package topic

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/stream"
)

// Cursor is a place in one log.
type Cursor = store.Cursor

// Message is a message, or a gap.
type Message struct {
	Topic  string
	Stream stream.ID
	Seq    uint64
	Time   time.Time
	Data   []byte
	Late   bool
	Gap    *stream.Range // zero if the numbers are no longer known
	Cursor Cursor
}

// Reader reads a topic's log in order. It is only a place in the log, so a slow one
// holds up nobody. It is not safe for concurrent use.
type Reader struct {
	topic  *Topic
	offset uint64
	cursor Cursor // to hand out for that place
	// unbegun is set on a reader from the oldest until it first looks. What retention
	// takes before then of what the log had, up to the offset old, is no gap.
	unbegun bool
	old     uint64

	// skip is how far each stream is passed over. While there is any, cursors carry
	// skipTag in place of their entry's tag.
	skip    map[stream.ID]uint64
	skipTag uint64

	// With isBounded, the reader ends at the offset end.
	isBounded bool
	end       uint64
	// With polls, it never waits for the log to grow, and leaves a channel in wake.
	polls bool
	wake  <-chan struct{}

	ahead   []fetched
	current fetched
	batch   batch.Batch // what is left of current
	left    int
}

// fetched is a record that a reader may deliver.
type fetched struct {
	store.Record
	late   bool
	shared bool // others have its body too
	isGap  bool

	// A large message that was left on disk has these in place of a body.
	seal    batch.Seal
	message *io.SectionReader
}

// Cursor returns the place after the last message that was read.
func (r *Reader) Cursor() Cursor {
	if r.unbegun {
		r.topic.monitor.Lock()
		defer r.topic.monitor.Unlock()
		r.begin()
	}
	return r.cursor
}

// begin fixes where a reader from the oldest starts. It needs the lock.
func (r *Reader) begin() {
	if r.unbegun {
		r.unbegun = false
		r.offset = min(r.topic.store.First(), r.old)
		r.cursor = r.topic.store.CursorAtDropped(r.offset)
	}
}

// Buffered reports whether Next will surely return a message at once.
func (r *Reader) Buffered() bool {
	if r.left > 0 {
		return !r.passesOver(&r.current, r.offset-r.current.Offset)
	}
	return !r.hasEnded() && len(r.ahead) > 0 && !r.ahead[0].isGap && !r.passesOver(&r.ahead[0], 0)
}

// EndHere makes the reader return io.EOF after what the log has now.
func (r *Reader) EndHere() {
	r.topic.monitor.Lock()
	defer r.topic.monitor.Unlock()
	r.isBounded = true
	r.end = r.topic.store.End()
}

func (r *Reader) hasEnded() bool { return r.isBounded && r.offset >= r.end }

// passesOver reports whether a message of a batch is not for this reader.
func (r *Reader) passesOver(f *fetched, index uint64) bool {
	_, rejected := slices.BinarySearch(f.Rejected, uint32(index))
	return rejected || r.skip != nil && f.First+index <= r.skip[f.Stream] || r.topic.isPurged(f.Stream)
}

// isPurged is asked as each message's turn comes, so a purge also hides those that are read ahead.
func (t *Topic) isPurged(id stream.ID) bool { return t.cfg.Policy().Purged(id.Publisher) }

// Next waits for the next message or gap. Its Data is the caller's to keep.
func (r *Reader) Next(ctx context.Context) (Message, error) {
	m, _, err := r.next(ctx, 0)
	return m, err
}

// NextStream is Next, but leaves a large message on disk, and returns a reader of
// it in place of its Data.
func (r *Reader) NextStream(ctx context.Context) (Message, *io.SectionReader, error) {
	return r.next(ctx, largeBody)
}

func (r *Reader) next(ctx context.Context, maxBody int) (Message, *io.SectionReader, error) {
	for {
		if r.left > 0 {
			if m, ok := r.pop(); ok {
				return m, r.current.message, nil
			}
			continue
		}
		r.current, r.batch = fetched{}, batch.Batch{}
		if err := ctx.Err(); err != nil {
			return Message{}, nil, err
		}
		if len(r.ahead) == 0 || r.hasEnded() {
			if err := r.fetch(ctx, maxBody); err != nil {
				return Message{}, nil, err
			}
		}
		r.current, r.ahead[0] = r.ahead[0], fetched{}
		r.ahead = r.ahead[1:]
		if r.decode() {
			continue
		}
		if m, ok := r.gap(); ok {
			return m, nil, nil
		}
	}
}

// decode prepares the messages of the current record, and reports whether it has any.
func (r *Reader) decode() bool {
	f := &r.current
	if f.isGap {
		return false
	}
	if f.message != nil {
		r.batch.Seal = f.seal
		r.left = 1
		return true
	}
	if f.shared {
		f.Body = slices.Clone(f.Body)
	}
	b, err := batch.Decode(f.Body)
	if err != nil || uint64(b.Count()) != f.Len() {
		// It is as it was written, so no repair would help, and it must not bar the way.
		return false
	}
	for range r.offset - f.Offset {
		b.Pop()
	}
	r.batch = b
	r.left = int(f.End() - r.offset)
	return true
}

// pop moves past the next message of the current batch, and returns it unless it is
// passed over.
func (r *Reader) pop() (Message, bool) {
	f := &r.current
	index := r.offset - f.Offset
	m := Message{Topic: r.topic.name, Stream: r.batch.Stream, Seq: f.First + index, Time: r.batch.Time, Late: f.late}
	if f.message == nil {
		m.Data = r.batch.Pop()
	}
	wanted := !r.passesOver(f, index)
	r.left--
	r.advance(r.offset+1, m.Seq)
	m.Cursor = r.cursor
	return m, wanted
}

// gap moves past the current record, and returns it as a gap unless all of it is
// passed over.
func (r *Reader) gap() (Message, bool) {
	span := r.current.Span
	if span.Kind == store.Batch {
		span = span.From(r.offset)
	}
	m := Message{Topic: r.topic.name, Stream: span.Stream, Gap: new(stream.Range)}
	if span.Kind != store.Unknown {
		*m.Gap = stream.Range{First: max(span.First, r.skip[span.Stream]+1), Last: span.Last}
	}
	r.advance(span.End(), span.Last)
	m.Cursor = r.cursor
	return m, m.Gap.First <= m.Gap.Last && !r.topic.isPurged(span.Stream)
}

// advance moves to an offset, before which lies the number seq of the current record.
func (r *Reader) advance(offset, seq uint64) {
	r.offset = offset
	r.cursor.Offset = offset
	r.cursor.Tag = r.current.Tag
	if len(r.skip) == 0 {
		return
	}
	if seq >= r.skip[r.current.Stream] {
		delete(r.skip, r.current.Stream)
	}
	if len(r.skip) > 0 {
		r.cursor.Tag = r.skipTag
	}
}
