package topic

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/msglog"
	"github.com/muster/muster/internal/topics/stream"
)

// maxBatchBytes is where a batch ends, unless one message is larger.
const maxBatchBytes = 256 << 10

// writer forms batches with no timer and no goroutine: a caller that finds the
// writer free writes, and takes along whatever others are waiting with.
type writer struct {
	turn sync.Mutex // held while a batch is written

	mu      sync.Mutex
	waiting []*part
	busy    bool
	shared  bool // the last batch had several callers
}

// part is as much of one call as fits in a batch.
type part struct {
	messages [][]byte
	bytes    int
	key      *msglog.Key

	// wake gets true when it is this caller's turn, and false when it is done.
	wake  chan bool
	place msglog.Place
	err   error
}

// quiesce waits for the batch that is being written.
func (w *writer) quiesce() {
	w.turn.Lock()
	defer w.turn.Unlock()
}

var buffers = sync.Pool{New: func() any { return new(make([]byte, 0, batch.BufferSize(maxBatchBytes))) }}

// Publish appends messages to this node's stream, and returns the place of the
// last and how many are in the log. A retry with the same key adds only what
// the first call did not.
func (t *Topic) Publish(ctx context.Context, messages [][]byte, key string) (place msglog.Place, stored int, err error) {
	if key != "" {
		t.mu.Lock()
		place, done := t.log.Lookup(partKey(key, lastPart))
		t.mu.Unlock()
		if done {
			return place, len(messages), nil
		}
	}
	limit := t.batchBytes()
	if key != "" {
		limit = maxBatchBytes // a retry must cut in the same places, whatever the settings
	}
	for stored < len(messages) {
		// The first part goes out, even if making the topic's log used up the time.
		if err := ctx.Err(); err != nil && stored > 0 {
			return place, stored, err
		}
		p, rest := new(part), messages[stored:]
		n := 0
		for ; n < min(len(rest), batch.MaxCount) && (n == 0 || p.bytes+len(rest[n]) <= limit); n++ {
			p.bytes += len(rest[n])
		}
		if p.messages = rest[:n]; key != "" && n == len(rest) {
			p.key = new(partKey(key, lastPart))
		} else if key != "" {
			p.key = new(partKey(key, stored))
		}
		if err := t.pace(ctx, p.bytes); err != nil {
			return place, stored, err
		}
		if t.submit(p); p.err != nil {
			return place, stored, p.err
		}
		place, stored = p.place, stored+n
	}
	return place, stored, nil
}

// batchBytes keeps batches small beside a small retention.
func (t *Topic) batchBytes() int {
	return int(min(maxBatchBytes, t.engine.cfg.Retention.SegmentBytes()))
}

const lastPart = -1

func partKey(key string, start int) msglog.Key {
	digest := sha256.Sum256(fmt.Appendf(nil, "%d %s", start, key))
	return msglog.Key(digest[:])
}

// submit returns when p has been written, by this caller or another.
func (t *Topic) submit(p *part) {
	w := &t.writer
	w.mu.Lock()
	w.waiting = append(w.waiting, p)
	if w.busy {
		p.wake = make(chan bool, 1)
		w.mu.Unlock()
		if myTurn := <-p.wake; !myTurn {
			return
		}
		w.mu.Lock()
	}
	if w.busy = true; w.shared {
		// The callers that the last batch released are about to come again.
		w.mu.Unlock()
		runtime.Gosched()
		w.mu.Lock()
	}
	n, bytes, count := 1, p.bytes, len(p.messages)
	for limit := t.batchBytes(); n < len(w.waiting); n++ {
		if bytes, count = bytes+w.waiting[n].bytes, count+len(w.waiting[n].messages); bytes > limit || count > batch.MaxCount {
			break
		}
	}
	w.shared = n > 1
	parts := slices.Clone(w.waiting[:n])
	w.waiting = slices.Delete(w.waiting, 0, n)
	w.mu.Unlock()

	w.turn.Lock()
	err := t.write(parts)
	w.turn.Unlock()

	for _, other := range parts {
		if other.err = err; other != p {
			other.wake <- false
		}
	}
	w.mu.Lock()
	if w.busy = len(w.waiting) > 0; w.busy {
		w.waiting[0].wake <- true
	}
	w.mu.Unlock()
}

// write signs parts as one batch, and stores it.
func (t *Topic) write(parts []*part) error {
	cfg := &t.engine.cfg
	if t.engine.draining.Load() {
		return ErrClosed
	}
	t.mu.Lock()
	header := t.nextHeader()
	messages, notes := t.number(parts, header)
	t.mu.Unlock()
	if len(messages) == 0 {
		return nil
	}

	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	encoded, seal, err := batch.Encode(*buf, header, messages, cfg.Key)
	if err != nil {
		return err
	}
	r := stream.Range{First: header.First, Last: header.First + uint64(len(messages)) - 1}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.store(time.Now(), msglog.Batch, header.Stream, r, encoded, seal, notes); err != nil {
		return err
	}
	t.stats.Published += uint64(len(messages))
	t.pacer.bytes += uint64(len(encoded))
	t.pacer.due.Store(t.census().behind > 0)
	return nil
}

// nextHeader begins this run's epoch if need be. It needs the lock.
func (t *Topic) nextHeader() batch.Header {
	now, ledger := t.engine.cfg.Now(), &t.log.Ledger
	if t.own.Epoch == 0 {
		before := stream.ID{Publisher: t.own.Publisher, Epoch: ledger.Newest(t.own.Publisher)}
		t.own.Epoch = stream.NewEpoch(now, before.Epoch, rand.Uint32())
		t.before = before
	}
	return batch.Header{
		Topic: t.name, Stream: t.own, Range: stream.Range{First: ledger.Last(t.own) + 1}, Time: now,
		PreviousEpoch: t.before.Epoch, PreviousLast: ledger.Last(t.before),
	}
}

// number gives each part its place, and returns the messages of those that are
// not retries.
func (t *Topic) number(parts []*part, h batch.Header) (messages [][]byte, notes msglog.Notes) {
	for _, p := range parts {
		if p.key != nil {
			var retry bool
			if p.place, retry = t.log.Lookup(*p.key); retry {
				continue
			}
			if i := slices.IndexFunc(notes.Keys, func(k msglog.Keyed) bool { return k.Key == *p.key }); i >= 0 {
				p.place = msglog.Place{Epoch: h.Stream.Epoch, Seq: notes.Keys[i].Seq}
				continue
			}
		}
		if messages == nil {
			messages = slices.Clip(p.messages)
		} else {
			messages = append(messages, p.messages...)
		}
		if p.place = (msglog.Place{Epoch: h.Stream.Epoch, Seq: h.First + uint64(len(messages)) - 1}); p.key != nil {
			notes.Keys = append(notes.Keys, msglog.Keyed{Key: *p.key, Seq: p.place.Seq})
		}
	}
	return messages, notes
}

// AwaitAcks waits until n other nodes hold the message at a place.
func (t *Topic) AwaitAcks(ctx context.Context, place msglog.Place, n int) error {
	id := stream.ID{Publisher: t.engine.cfg.Self, Epoch: place.Epoch}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.confirming++
	defer func() { t.confirming-- }()
	for _, f := range t.feeds {
		// The others are asked along with the batch.
		if id != t.own || f.ownNext > place.Seq {
			f.askHeads()
		}
	}
	for t.machine.Holders(id, place.Seq) < n {
		if err := t.await(ctx, &t.heard); err != nil {
			return fmt.Errorf("%w: %d of %d hold it, and %d connected nodes follow the topic. It is in this node's log, and may still arrive (%w)",
				ErrAcks, t.machine.Holders(id, place.Seq), n, len(t.followers()), err)
		}
	}
	return nil
}
