package topic

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/replicator"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/wire"
)

const (
	// readPatience is how long a connection waits for one topic's disk, before it
	// goes on to other topics. That it waits at all keeps it to one buffer.
	readPatience = 100 * time.Millisecond
	// rereadAfter is the pause after a read has failed.
	rereadAfter = 250 * time.Millisecond
)

// outlet is one topic's way out to one connection. The topic's lock guards it.
type outlet struct {
	topic   *Topic
	session *session
	queued  bool // the session will call take

	read     *transferRead // under way, or done and not yet sent
	slow     bool          // the last read outlasted readPatience
	failedAt time.Time
}

// transferRead is the reading of one transfer from the disk.
type transferRead struct {
	*job
	transfer replicator.Transfer
	records  []store.Record
	buffer   *[]byte
}

// outgoing is what one topic sends in one turn.
type outgoing struct {
	batches [][]byte
	bytes   int
	frames  []*wire.Sync
	buffer  *[]byte // to be given back once the batches are written
}

func (t *Topic) attach(s *session) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if t.isOpen() && !t.plain && t.outlets[s.source] == nil {
		t.outlets[s.source] = &outlet{topic: t, session: s}
		t.replicator.Connect(t.monitor.Now(), s.source)
		t.step()
	}
}

func (t *Topic) detach(s *session) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if t.isOpen() && t.outlets[s.source] != nil {
		delete(t.outlets, s.source)
		t.replicator.Disconnect(s.source)
		t.step()
		t.peersChanged()
	}
}

// schedule does nothing on a nil outlet, whose connection has ended.
func (o *outlet) schedule() {
	if o != nil && !o.queued {
		o.queued = true
		o.session.schedule(o)
	}
}

// retryOutlets wakes the connections whose last read failed.
func (t *Topic) retryOutlets() {
	byLink := func(a, b *outlet) int { return cmp.Compare(a.session.source.Link, b.session.source.Link) }
	for _, o := range slices.SortedFunc(maps.Values(t.outlets), byLink) {
		if !o.failedAt.IsZero() {
			o.failedAt = time.Time{}
			o.schedule()
		}
	}
}

// take returns what is due to the peer, up to about one write's worth of batches.
// Heads and wants go out even while the disk stalls, so that peers know the truth.
func (o *outlet) take(out *outgoing) {
	t, to := o.topic, o.session.source
	t.monitor.Lock()
	defer t.monitor.Unlock()
	more := true
	for more && t.err == nil && out.bytes < writeBytes && out.buffer == nil {
		more = o.takeBatches(out)
	}
	o.queued = false
	if t.err != nil {
		return
	}
	out.frames = t.replicator.Frames(to)
	if more && t.replicator.HasTransfers(to) {
		o.schedule()
	}
}

// takeBatches adds one transfer to out, and reports whether there may be another.
func (o *outlet) takeBatches(out *outgoing) (more bool) {
	t := o.topic
	if o.read == nil {
		transfer, ok := t.replicator.NextTransfer(o.session.source)
		if !ok || t.monitor.Now().Sub(o.failedAt) < rereadAfter {
			return false
		}
		query := store.Query{Stream: transfer.Stream, Range: transfer.Range, Bytes: writeBytes}
		records, err := t.store.ReadHot(query)
		if !errors.Is(err, store.ErrNotHot) {
			return o.add(out, transfer, records, err)
		}
		o.startRead(transfer, query)
	}
	read := o.read
	if !read.done {
		read.onEnd = o.schedule
		return false
	}
	o.read = nil
	out.buffer = read.buffer
	return t.err == nil && o.add(out, read.transfer, read.records, read.err)
}

// startRead reads a transfer from the disk, and waits a little for that.
func (o *outlet) startRead(transfer replicator.Transfer, query store.Query) {
	t := o.topic
	began := t.monitor.Now()
	read := &transferRead{transfer: transfer}
	read.job = t.startJob(context.Background(), func() (err error) {
		read.buffer = batch.GetBuffer()
		read.records, err = t.store.Read(query, *read.buffer)
		o.slow = t.monitor.Now().Sub(began) > readPatience
		return err
	})
	o.read = read
	if !o.slow {
		t.awaitJob(context.Background(), read.job, began.Add(readPatience))
	}
}

// add puts the records of a transfer in out, and reports whether to go on.
func (o *outlet) add(out *outgoing, transfer replicator.Transfer, records []store.Record, err error) bool {
	t, now := o.topic, o.topic.monitor.Now()
	last, bytes := transfer.First-1, 0
	for _, r := range records {
		out.batches = append(out.batches, r.Body)
		bytes += len(r.Body)
		last = r.Last
	}
	out.bytes += bytes
	t.replicator.Sent(now, o.session.source, transfer, last)
	if transfer.Stream == t.replicator.Own() {
		t.publisher.Sent(bytes)
	}
	// The store has reported the error. The peer is not told "no": it is sent the
	// batches once they can be read.
	if len(records) == 0 && !errors.Is(err, store.ErrMoved) {
		o.failedAt = now
		return false
	}
	return true
}
