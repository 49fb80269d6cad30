// Package publisher turns one node's publishes to one topic into signed batches.
// It numbers them, knows a retry by its idempotency key, paces them for slow
// followers, and waits for flushes and acks.
//
// It reaches the log and the peers only through the Topic that it is given. Every
// method needs the lock of the topic's Monitor. Of Muster's packages it imports
// batch, sched and stream.
package publisher

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/stream"
)

// ErrUnconfirmed reports a message that is published, but not yet as safe as asked.
var ErrUnconfirmed = errors.New("too few nodes confirmed in time")

// Topic is what a publisher needs of the rest of its topic.
type Topic interface {
	Ledger() stream.View
	// Lookup returns where the message with an idempotency key was published.
	Lookup(stream.Key) (stream.Position, bool)
	// Append stores a batch, and offers it to the peers. It releases the lock.
	Append(id stream.ID, r stream.Range, encoded []byte, keys []stream.Keyed) error
	// Flush waits until what is stored survives a power cut. It releases the lock.
	Flush(context.Context) error

	// Backlog returns how many bytes of a stream may wait for followers, and the last
	// of its numbers that retention is getting near to.
	Backlog(stream.ID) (bytes, endangered uint64)
	// Progress yields, for each follower, the first of this node's messages that it
	// has not been sent, and when that last rose.
	Progress() iter.Seq2[uint64, time.Time]
	// Confirm has the followers say at once when they hold a message, or have
	// flushed it, until done is called. Holders counts those that have said so.
	Confirm(at stream.Position, synced bool) (done func())
	Holders(at stream.Position, synced bool) int
	// DescribeFollowers says, for an error, who could have confirmed.
	DescribeFollowers(synced bool) string
}

// Config is what a Publisher needs.
type Config struct {
	Monitor *sched.Monitor
	Topic   Topic
	Name    string
	Cluster uint64 // for the headers
	Self    peer.ID
	Key     crypto.PrivKey // nil leaves the batches unsigned
	// Clock is the wall clock, for the headers and the epochs.
	Clock func() time.Time
	// EpochFloor is the highest epoch that this node used in any log that it has
	// since deleted.
	EpochFloor uint64
	// BatchBytes keeps batches small beside a small retention.
	BatchBytes int
}

// Publisher is one node's publishing to one topic.
type Publisher struct {
	Config
	refusal error // why it takes no more

	queue    []*part
	writer   *sched.Worker
	writing  bool
	shared   bool // the last batch had several callers
	released int  // those of them that have yet to run
	resumed  sched.Signal
	written  sched.Signal

	own, previous stream.ID // the epoch of own is 0 until this run publishes
	renewed       bool
	tip           []byte // the seal of the last batch of own

	pacer pacer
	heard sched.Signal // fires when a peer has sent heads
	err   error        // why the waits for peers have ended
}

// New returns a publisher.
func New(cfg Config) *Publisher {
	p := &Publisher{Config: cfg}
	p.SetBatchBytes(cfg.BatchBytes)
	p.writer = cfg.Monitor.NewWorker(p.writeAll)
	return p
}

// SetBatchBytes replaces that of the Config.
func (p *Publisher) SetBatchBytes(bytes int) { p.BatchBytes = min(bytes, batch.MaxBytes) }

// Options says how a publish is done.
type Options struct {
	// Key, if set, makes a retry add only what the first call did not.
	Key string
	// Acks is how many other nodes must hold the messages.
	Acks int
	// Synced is set if they must be flushed, here and on those nodes.
	Synced bool
	// Author, if set, goes in the header in place of this node. It is for a plain
	// topic, where this node logs what others wrote.
	Author *peer.ID
}

// Publish appends messages to this node's stream. It returns the place of the last,
// and how many are in the log. It releases the lock.
func (p *Publisher) Publish(ctx context.Context, messages [][]byte, o Options) (last stream.Position, stored int, err error) {
	last, stored, err = p.store(ctx, messages, o)
	if err != nil || stored == 0 {
		return last, stored, err
	}
	return last, stored, p.Confirm(ctx, last, o)
}

func (p *Publisher) store(ctx context.Context, messages [][]byte, o Options) (last stream.Position, stored int, err error) {
	limit := p.BatchBytes
	if o.Key != "" {
		if place, done := p.Topic.Lookup(partKey(o.Key, lastPart)); done {
			return place, len(messages), nil
		}
		limit = batch.MaxBytes // a retry must cut in the same places, whatever the settings
	}
	for stored < len(messages) {
		// The first part goes out, even if making the topic's log used up the time.
		if err := ctx.Err(); err != nil && stored > 0 {
			return last, stored, err
		}
		next := newPart(messages[stored:], limit)
		next.author = o.Author
		count := len(next.messages)
		switch {
		case o.Key == "":
		case stored+count == len(messages):
			next.key = new(partKey(o.Key, lastPart))
		default:
			next.key = new(partKey(o.Key, stored))
		}
		if err := p.pace(ctx, next.bytes); err != nil {
			return last, stored, err
		}
		if err := p.submit(ctx, next); err != nil {
			return last, stored, err
		}
		last = next.place
		stored += count
	}
	return last, stored, nil
}

// lastPart stands in for the start of a call's last part, so that one look-up
// tells whether the whole call is done.
const lastPart = -1

func partKey(key string, start int) stream.Key {
	digest := sha256.Sum256(fmt.Appendf(nil, "%d %s", start, key))
	return stream.Key(digest[:])
}

// Confirm waits for this node's disk and for the peers, which work side by side. It releases the lock.
func (p *Publisher) Confirm(ctx context.Context, at stream.Position, o Options) error {
	if o.Acks > 0 {
		done := p.Topic.Confirm(at, o.Synced)
		defer done()
	}
	if o.Synced {
		if err := p.Topic.Flush(ctx); ctx.Err() != nil && err != nil {
			return fmt.Errorf("%w: this node's disk has not flushed it yet. It is in this node's log, and may still arrive (%w)", ErrUnconfirmed, err)
		} else if err != nil {
			return err
		}
	}
	// The flush may have found its bytes gone, or this is a retry after damage.
	if s := p.Topic.Ledger().Get(at.ID); s != nil && at.Seq > s.Dropped && !s.Holds(at.Seq) {
		return fmt.Errorf("%w: this node's disk has lost it. It still arrives if a peer has it; to publish it anew, use another key", ErrUnconfirmed)
	}
	for o.Acks > 0 && p.Topic.Holders(at, o.Synced) < o.Acks {
		why := p.err
		if why == nil {
			why = ctx.Err()
		}
		if why != nil {
			return fmt.Errorf("%w: %d of %d hold it, and %s. It is in this node's log, and may still arrive (%w)",
				ErrUnconfirmed, p.Topic.Holders(at, o.Synced), o.Acks, p.Topic.DescribeFollowers(o.Synced), why)
		}
		p.Monitor.Await(ctx, &p.heard)
	}
	return nil
}

// Heard notes that a peer has sent heads.
func (p *Publisher) Heard() { p.heard.Fire() }

// Refuse makes every batch that is not yet being written fail with err.
func (p *Publisher) Refuse(err error) {
	p.refusal = err
	p.pacer.moved.Fire()
}

// Stop is Refuse, and also ends the waits for acks.
func (p *Publisher) Stop(err error) {
	p.Refuse(err)
	p.err = err
	p.heard.Fire()
}

// AwaitIdle waits for the batch that is being written. It releases the lock.
func (p *Publisher) AwaitIdle(ctx context.Context) {
	for p.writing && ctx.Err() == nil {
		p.Monitor.Await(ctx, &p.written)
	}
}
