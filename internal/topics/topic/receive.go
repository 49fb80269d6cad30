package topic

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/replicator"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

const (
	// maxIntake is how many bytes may wait for a topic's store, before the
	// connections that bring more are made to wait.
	maxIntake = 512 << 10
	// intakePatience is how far the intake may fall behind before they wait no longer.
	// Then the topic's batches are dropped, to be asked for again, and other topics go on.
	intakePatience = 500 * time.Millisecond
	// validateFor is how long the validator runs before what it has passed is stored.
	validateFor = 20 * time.Millisecond
)

// intake is what has come from peers, on its way through the validator to the store.
type intake struct {
	queue  []arrival
	bytes  int       // of the queue, and of what the worker has taken from it
	oldest time.Time // when the first of all that arrived
	room   sched.Signal
	worker *sched.Worker
}

// arrival is a batch or a gap.
type arrival struct {
	store.Item
	at       time.Time
	use      replicator.Use
	batch    batch.Batch
	buffer   *[]byte // from the pool, if the body lies in it
	rejected error   // why the validator rejected the first message that it did
}

func (a *arrival) size() int {
	if a.buffer != nil {
		return max(cap(*a.buffer), len(a.Body))
	}
	return len(a.Body)
}

// control takes in a frame that is not a batch. An error ends the connection.
func (t *Topic) control(from replicator.Source, m *wire.Sync) error {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if !t.isOpen() {
		return nil // once it opens, it asks each peer anew
	}
	err := t.replicator.Receive(t.monitor.Now(), from, m)
	t.step()
	t.peersChanged()
	return err
}

func (t *Topic) peersChanged() {
	t.heard.Fire()
	t.publisher.Heard()
}

// receive takes in a batch. It reports whether it has kept buffer, in which a
// large batch lies. run is nil, or the run that the batch came in.
func (t *Topic) receive(from replicator.Source, b batch.Batch, run *batch.Run, buffer *[]byte) (kept bool) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if !t.isOpen() || t.replicator.UseOf(b.Header) == replicator.Ignore {
		return false
	}
	defer t.step()

	if !t.isGenuine(from.Peer, b, run) {
		t.counts.Forged++
		t.replicator.Forged(t.monitor.Now(), from, b.Stream)
		return false
	}
	if !t.awaitRoom() {
		t.replicator.Refused(t.monitor.Now(), b.Stream)
		return false
	}
	next := stream.Position{ID: b.Stream, Seq: b.First}
	if t.rule.Quota > 0 && t.replicator.UseOf(b.Header) == replicator.Append && !t.replicator.Fits(next, store.Cost(next.Publisher, len(b.Encoded))) {
		return false
	}
	use := t.replicator.Accept(t.monitor.Now(), from, b.Seal)
	if use != replicator.Append && use != replicator.Repair {
		return false
	}
	item := store.Item{Kind: store.Batch, Stream: b.Stream, Range: b.Range, Body: b.Encoded}
	t.enqueue(arrival{Item: item, use: use, batch: b, buffer: buffer})
	return true
}

// isGenuine checks a batch's signature, and names whoever is to blame if it is bad. It releases the lock.
func (t *Topic) isGenuine(from peer.ID, b batch.Batch, run *batch.Run) bool {
	publisher, wary := b.Stream.Publisher, t.policy.HasAuthority()
	// A batch straight from its publisher came over a connection that proved the same key. Where
	// members trust each other, its signature would add nothing but delay. Where they do not, a
	// bad one would have this node blamed when it passes the batch on.
	if publisher == from && !wary {
		return true
	}
	// Nor is it enough there that a later batch vouches for this one, since its publisher
	// could have signed it badly on purpose.
	verify := batch.Batch.Verify
	if run != nil && !wary {
		verify = run.Verify
	}
	var err error
	t.monitor.Unlocked(func() { err = verify(b) })
	isForeign := wary && b.Cluster != 0 && b.Cluster != t.engine.cluster
	switch {
	case err == nil && !isForeign:
		if _, invited := t.policy.JoinOf(publisher); invited && b.First > 1 && b.Previous == (batch.Hash{}) {
			t.trouble(TroubleBadSeal, "batches from %s do not name the one before them, so it could sign two with one number unseen. "+
				"It runs modified code, unless it published them with an older release", publisher)
		}
		return true
	case publisher == from:
		t.trouble(TroubleBadSeal, "%s sent messages of its own whose signature is bad, or is for another cluster", publisher)
	case wary:
		t.trouble(TroubleForged, "%s passed on messages that %s did not sign for this cluster", from, publisher)
	default:
		t.trouble(TroubleForged, "%s passed on messages that %s did not sign; it has altered them, or had them so from their publisher", from, publisher)
	}
	return false
}

func (t *Topic) awaitRoom() bool {
	in := &t.intake
	for in.bytes >= maxIntake && t.err == nil {
		deadline := in.oldest.Add(intakePatience)
		if !t.monitor.Now().Before(deadline) {
			return false
		}
		t.monitor.AwaitUntil(context.Background(), &in.room, deadline)
	}
	return t.err == nil
}

func (t *Topic) enqueueGap(gap replicator.Gap) {
	item := store.Item{Kind: store.Gap, Stream: gap.Stream, Range: gap.Range, Body: gap.Seal, Silent: gap.Silent}
	t.enqueue(arrival{Item: item, use: replicator.Append})
}

func (t *Topic) enqueue(a arrival) {
	in := &t.intake
	a.at = t.monitor.Now()
	if in.bytes == 0 {
		in.oldest = a.at
	}
	in.queue = append(in.queue, a)
	in.bytes += a.size()
	in.worker.Kick()
}

// storeArrivals is the work of the intake's worker. What has queued up while it was
// busy goes to the store in one call.
func (t *Topic) storeArrivals() {
	in := &t.intake
	for len(in.queue) > 0 && t.err == nil {
		use := in.queue[0].use
		n := slices.IndexFunc(in.queue, func(a arrival) bool { return a.use != use })
		if n < 0 {
			n = len(in.queue)
		}
		in.oldest = in.queue[0].at
		n = t.validateSome(in.queue[:n])
		if t.err != nil {
			return
		}
		group := in.queue[:n:n]
		in.queue = in.queue[n:]

		stored, err := t.storeGroup(group)
		if err != nil && use == replicator.Append {
			// What came after a batch that was not stored would leave a hole.
			group = append(group, in.queue...)
			in.queue = nil
		}
		for i := range group {
			t.finish(&group[i], i < stored)
		}
		clear(group)
		in.room.Fire()
		t.grown.Fire()
		t.step()
		if t.stalled != "" {
			t.checkStalls()
		}
	}
}

// storeGroup returns how many of the arrivals it stored. The store reports its errors.
func (t *Topic) storeGroup(group []arrival) (stored int, err error) {
	items := make([]store.Item, len(group))
	for i := range group {
		items[i] = group[i].Item
	}
	if group[0].use == replicator.Append {
		return t.store.Append(items...)
	}
	if err := t.store.Repair(items...); err != nil {
		return 0, err
	}
	return len(items), nil
}

// validateSome validates the first few arrivals, and returns how many. It releases the lock.
func (t *Topic) validateSome(arrivals []arrival) (done int) {
	validate := t.rule.Validate
	if validate == nil {
		return len(arrivals)
	}
	// The queue may be moved meanwhile, as more arrives.
	arrivals = slices.Clone(arrivals)
	t.monitor.Outside(func() {
		deadline := t.monitor.Now().Add(validateFor)
		for done < len(arrivals) && (done == 0 || t.monitor.Now().Before(deadline)) {
			t.validate(&arrivals[done], validate)
			done++
		}
	})
	return copy(t.intake.queue, arrivals[:done])
}

// validate runs without the lock.
func (t *Topic) validate(a *arrival, validate func(context.Context, Message) error) {
	if a.Kind != store.Batch {
		return
	}
	for seq, data := range a.batch.Messages() {
		if t.ctx.Err() != nil {
			return
		}
		err := validate(t.ctx, Message{Topic: t.name, Stream: a.Stream, Seq: seq, Time: a.batch.Time, Data: data})
		if err == nil {
			continue
		}
		a.Notes.Rejected = append(a.Notes.Rejected, uint32(seq-a.First))
		if a.rejected == nil {
			a.rejected = err
		}
	}
}

func (t *Topic) finish(a *arrival, stored bool) {
	t.replicator.Finished(t.monitor.Now(), a.Stream, a.use, stored)
	t.intake.bytes -= a.size()
	if a.buffer != nil {
		batch.PutBuffer(a.buffer)
	}
	switch {
	case !stored || a.use == replicator.Repair:
	case a.Kind == store.Gap:
		t.countGap(a.Stream, a.Range, "are held by no node in reach")
	default:
		t.use.touch()
		t.cfg.OnStored(len(a.Body))
		t.counts.Received += a.Len()
		if a.rejected != nil {
			t.countRejected(len(a.Notes.Rejected), a.Stream.Publisher, a.rejected)
		}
	}
}

func (t *Topic) countRejected(count int, from peer.ID, why error) {
	t.counts.Rejected += uint64(count)
	t.trouble(TroubleRejected, "the validator rejected a message from %s: %v", from, why)
}
