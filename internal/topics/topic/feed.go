package topic

import (
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/catchup"
	"github.com/muster/muster/internal/topics/msglog"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// itemsPerFrame bounds the heads, wants or fetches in one frame.
const itemsPerFrame = 256

// feed is one topic on one connection: what the peer has asked for, and what it
// has yet to be told. It is guarded by the topic's lock.
type feed struct {
	topic   *Topic
	session *session
	queued  bool

	follows  bool // the peer follows the topic
	answered bool // it has sent all its heads, or said that it does not

	// To be sent.
	follow, heads, confirm bool
	mark                   stream.Mark
	wants                  map[peer.ID]catchup.Want
	fetches                []catchup.Fetch

	serving map[peer.ID]*position
	active  []*position // those that the log is ahead of, in turn
	once    []position
	ownNext uint64    // the first of this node's own messages that it has not been sent
	moved   time.Time // when that last rose
}

// position is how far a peer has been sent a stream.
type position struct {
	id     stream.ID
	next   uint64
	active bool
}

func (t *Topic) attach(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.plain || t.err != nil {
		return
	}
	f := &feed{topic: t, session: s, follow: true, ownNext: 1}
	t.feeds[s.source] = f
	f.schedule()
}

func (t *Topic) detach(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err == nil && !t.plain {
		delete(t.feeds, s.source)
		t.machine.Gone(s.source)
		t.step()
		t.heard.fire()
	}
}

func (f *feed) schedule() {
	if !f.queued {
		f.queued = true
		f.session.schedule(f)
	}
}

func (f *feed) sendHeads() {
	if f.follows && f.topic.log.Ledger.ChangedSince(f.mark) {
		f.heads = true
		f.schedule()
	}
}

func (f *feed) askHeads() {
	if f.follows {
		f.confirm = true
		f.schedule()
	}
}

func (f *feed) want(w catchup.Want) {
	if f.wants == nil {
		f.wants = map[peer.ID]catchup.Want{}
	}
	f.wants[w.Stream.Publisher] = w
	f.schedule()
}

func (f *feed) fetch(w catchup.Fetch) {
	if !slices.Contains(f.fetches, w) {
		f.fetches = append(f.fetches, w)
	}
	f.schedule()
}

// offer notes that a stream has grown.
func (f *feed) offer(id stream.ID) {
	if p := f.serving[id.Publisher]; p != nil && p.id == id && !p.active {
		p.active, f.active = true, append(f.active, p)
		f.schedule()
	}
}

// fill appends the frames that are due to buf. It reads the bodies without the
// topic's lock.
func (f *feed) fill(buf []byte) ([]byte, error) {
	t := f.topic
	var space [16]msglog.Record
	t.mu.Lock()
	f.queued = false
	if t.err != nil {
		t.mu.Unlock()
		return buf, nil
	}
	records := f.nextRecords(space[:0])
	frames := f.nextFrames()
	confirm := f.confirm || len(records) > 0 && t.confirming > 0
	if f.confirm = false; len(f.active)+len(f.once) > 0 {
		f.schedule()
	}
	t.mu.Unlock()

	var err error
	for _, frame := range frames {
		if buf, err = wire.Append(buf, frame); err != nil {
			return nil, err
		}
	}
	for i, r := range records {
		start := len(buf)
		if buf, err = r.Read(wire.AppendBatchPrefix(buf, r.Size)); err != nil {
			buf = buf[:start]
			f.rewind(records[i:], err)
			break
		}
	}
	if confirm {
		return wire.Append(buf, &wire.Sync{Topic: t.name, Confirm: true})
	}
	return buf, nil
}

// rewind takes back records that were not sent, because the first could not be read.
func (f *feed) rewind(records []msglog.Record, err error) {
	t := f.topic
	t.mu.Lock()
	defer t.mu.Unlock()
	if errors.Is(err, msglog.ErrDamaged) {
		t.damaged(records[0])
	}
	for _, r := range records {
		if p := f.serving[r.Stream.Publisher]; p != nil && p.id == r.Stream {
			p.next = min(p.next, r.First)
			f.offer(p.id)
		}
	}
}

// nextRecords picks batches to send. A stream's turn is a whole write: streams
// can lie far apart in the log, and each jump may load a segment's index.
func (f *feed) nextRecords(records []msglog.Record) []msglog.Record {
	t, size := f.topic, 0
	find := func(p *position) (r msglog.Record, ok bool) {
		if s := t.log.Ledger.Get(p.id); s != nil && s.Holds(p.next) {
			if r, ok = t.log.Find(p.id, p.next); ok {
				records, size = append(records, r), size+r.Size
			}
		} else if s != nil && p.next <= s.Last {
			f.heads = true // so that the peer looks elsewhere
		}
		return r, ok
	}
	for ; len(f.once) > 0 && size < writeBytes; f.once = f.once[1:] {
		find(&f.once[0])
	}
	for len(f.active) > 0 && size < writeBytes {
		p := f.active[0]
		r, ok := find(p)
		if ok {
			if p.next = r.Last + 1; p.id == t.own && p.next > f.ownNext {
				f.ownNext, f.moved = p.next, time.Now()
				t.pacer.sent += r.Size
				t.sent.fire()
			}
		}
		if p.active = ok && p.next <= t.log.Ledger.Last(p.id); !p.active {
			f.active = slices.Delete(f.active, 0, 1)
		} else if size >= writeBytes {
			f.active = append(slices.Delete(f.active, 0, 1), p)
		}
	}
	return records
}

func (f *feed) nextFrames() (frames []*wire.Sync) {
	t := f.topic
	add := func() *wire.Sync {
		frames = append(frames, &wire.Sync{Topic: t.name})
		return frames[len(frames)-1]
	}
	if f.follow {
		add().Follow, f.follow = true, false
	}
	if f.heads && f.follows {
		heads, all, mark := t.log.Ledger.Since(f.mark)
		if f.mark = mark; all {
			add().Replace = true
		}
		for some := range slices.Chunk(heads, itemsPerFrame) {
			add().Heads = encodeHeads(some, t.own)
		}
		if all {
			frames[len(frames)-1].Complete = true
		}
	}
	f.heads = false
	var wants []catchup.Want
	for _, w := range f.wants {
		wants = append(wants, w)
	}
	for some := range slices.Chunk(wants, itemsPerFrame) {
		add().Wants = encodeWants(some)
	}
	for some := range slices.Chunk(f.fetches, itemsPerFrame) {
		add().Fetches = encodeWants(some)
	}
	f.wants, f.fetches = nil, nil
	return frames
}
