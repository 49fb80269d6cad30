package publisher

import (
	"context"
	"fmt"
	"runtime"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/stream"
)

// part is as much of one call as fits in a batch. Parts wait in a queue, and the
// writer takes along as many as fit, so callers share a signature and a write with
// no timer. A caller never writes itself, since it could not leave a stalled disk.
type part struct {
	messages [][]byte
	bytes    int
	key      *stream.Key
	author   *peer.ID

	stage     stage
	changed   sched.Signal
	abandoned bool // its caller has stopped waiting
	place     stream.Position
	err       error
}

type stage int

const (
	queued   stage = iota
	encoding       // the writer is reading the caller's bytes
	storing
	finished
)

// newPart takes messages up to limit bytes, and at least one.
func newPart(messages [][]byte, limit int) *part {
	count, bytes := 1, len(messages[0])
	for count < min(len(messages), batch.MaxCount) && bytes+len(messages[count]) <= limit {
		bytes += len(messages[count])
		count++
	}
	return &part{messages: messages[:count], bytes: bytes}
}

// submit returns when a part has been written, or ctx has ended.
func (p *Publisher) submit(ctx context.Context, next *part) error {
	if p.refusal != nil {
		return p.refusal
	}
	p.queue = append(p.queue, next)
	p.writer.Kick()
	defer p.leave(next)
	if p.Monitor.AwaitDisk(ctx, &next.changed, func() bool { return next.stage == finished }) {
		return next.err
	}

	if next.stage == queued {
		p.queue = slices.DeleteFunc(p.queue, func(other *part) bool { return other == next })
		return fmt.Errorf("the disk is not taking writes, and the message is not published: %w", ctx.Err())
	}
	// The caller may reuse its bytes once this returns. Encoding needs only the CPU.
	for next.stage == encoding {
		p.Monitor.Await(context.Background(), &p.written)
	}
	if next.stage == finished {
		return next.err
	}
	return fmt.Errorf("the disk has not finished writing the message, which may yet be published; retry with an idempotency key: %w", ctx.Err())
}

// leave notes that a caller no longer waits for its part.
func (p *Publisher) leave(done *part) {
	if done.stage != finished {
		done.abandoned = true
		return
	}
	p.released--
	if p.released == 0 {
		p.resumed.Fire()
	}
}

// writeAll is the work of the writer.
func (p *Publisher) writeAll() {
	for len(p.queue) > 0 {
		p.gather()
		parts := p.takeParts()
		p.shared = len(parts) > 1

		err := p.refusal
		if err == nil && len(parts) > 0 {
			p.writing = true
			err = p.write(parts)
			p.writing = false
		}
		for _, each := range parts {
			each.err = err
			each.stage = finished
			each.changed.Fire()
			if !each.abandoned {
				p.released++
			}
		}
		p.written.Fire()
	}
}

// gather lets the callers that the last batch released run first. Most are about to
// come again, and can then share the next batch. It needs no timer.
func (p *Publisher) gather() {
	for p.released > 0 {
		p.Monitor.Await(context.Background(), &p.resumed)
	}
	if p.shared {
		p.Monitor.Unlocked(runtime.Gosched)
	}
}

// takeParts removes from the queue as many parts as fit in one batch.
func (p *Publisher) takeParts() []*part {
	n, bytes, count := 0, 0, 0
	for _, next := range p.queue {
		bytes += next.bytes
		count += len(next.messages)
		if n > 0 && (bytes > p.BatchBytes || count > batch.MaxCount || next.author != p.queue[0].author) {
			break
		}
		next.stage = encoding
		n++
	}
	parts := slices.Clone(p.queue[:n])
	p.queue = slices.Delete(p.queue, 0, n)
	return parts
}

// write signs parts as one batch, and stores it.
func (p *Publisher) write(parts []*part) error {
	header := p.nextHeader()
	messages, keys := p.number(parts, header)
	if len(messages) == 0 {
		return nil
	}
	numbers := stream.Range{First: header.First, Last: header.First + uint64(len(messages)) - 1}
	if author := parts[0].author; author != nil {
		header.Stream.Publisher = *author
	}

	buf := batch.GetBuffer()
	defer batch.PutBuffer(buf)
	var encoded, seal []byte
	var err error
	p.Monitor.Unlocked(func() { encoded, seal, err = batch.Encode(*buf, header, messages, p.Key) })
	if err != nil {
		return err
	}
	for _, each := range parts {
		each.stage = storing
	}
	p.written.Fire()

	if err := p.Topic.Append(p.own, numbers, encoded, keys); err != nil {
		return err
	}
	p.tip = seal
	p.pacer.bytes += uint64(len(encoded))
	return nil
}

// nextHeader begins an epoch if need be.
func (p *Publisher) nextHeader() batch.Header {
	now, ledger := p.Clock(), p.Topic.Ledger()
	newest := ledger.Newest(p.Self)
	switch {
	case p.own.Epoch == 0:
		p.begin(stream.ID{Publisher: p.Self, Epoch: newest}, max(newest, p.EpochFloor))
	case newest > p.own.Epoch && !p.renewed:
		// This node lost its log while its clock was behind, and peers have given back
		// an epoch that sorts after the present one. Once is enough; a second node with
		// the same key would otherwise make the two outbid each other for ever.
		p.renewed = true
		p.begin(p.own, newest)
	}
	return batch.Header{
		Topic: p.Name, Stream: p.own, Range: stream.Range{First: ledger.Last(p.own) + 1}, Time: now,
		PreviousEpoch: p.previous.Epoch, PreviousLast: ledger.Last(p.previous), Cluster: p.Cluster,
		Previous: batch.HashOf(p.tip), PreviousSeal: batch.FingerprintOf(p.tip),
	}
}

func (p *Publisher) begin(previous stream.ID, above uint64) {
	p.previous = previous
	p.own = stream.ID{Publisher: p.Self, Epoch: stream.NewEpoch(p.Clock(), above, p.Monitor.Random())}
	p.tip = nil
	p.pacer.bytes = 0
}

// number gives each part its place, and returns the messages of those that are
// not retries.
func (p *Publisher) number(parts []*part, h batch.Header) (messages [][]byte, keys []stream.Keyed) {
	for _, each := range parts {
		if each.key != nil {
			if place, retry := p.Topic.Lookup(*each.key); retry {
				each.place = place
				continue
			}
			if i := slices.IndexFunc(keys, func(k stream.Keyed) bool { return k.Key == *each.key }); i >= 0 {
				each.place = stream.Position{ID: h.Stream, Seq: keys[i].Seq}
				continue
			}
		}
		if messages == nil {
			messages = slices.Clip(each.messages)
		} else {
			messages = append(messages, each.messages...)
		}
		each.place = stream.Position{ID: h.Stream, Seq: h.First + uint64(len(messages)) - 1}
		if each.key != nil {
			keys = append(keys, stream.Keyed{Key: *each.key, Seq: each.place.Seq})
		}
	}
	return messages, keys
}
