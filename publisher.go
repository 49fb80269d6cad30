package muster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/publisher"
	"github.com/muster/muster/internal/topics/sendqueue"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/topics/topic"
)

const (
	// closeConfirmsFor is how long Publisher.Close waits for acks and flushes.
	closeConfirmsFor = 30 * time.Second
	// allWriters is the weight of Node.writers. The drain takes it all, and so waits for each.
	allWriters = math.MaxInt64
)

// Publisher publishes to one topic, one message at a time, without waiting for each. Messages
// keep their order. Those that are sent while a write is under way share the next one, so a
// stream of them is about as fast as [Node.PublishBatch], and a lone one goes out at once.
//
// A message that Send has taken is in memory, and a crash can lose it. It is in the log once
// Flush or Close has returned nil. [Node.Close] writes what every Publisher still holds.
// A Publisher is safe for concurrent use.
type Publisher struct {
	node    *Node
	topic   string
	options PublishOption
	queue   *sendqueue.Queue
	// unchecked is the last settings that were seen to have no validator for the topic.
	unchecked atomic.Pointer[settings]

	mu        sync.Mutex
	receipt   Receipt
	confirmed int // how many are as safe as the options ask
	// log holds the messages that are not confirmed yet, and tips is the last message of each epoch in
	// it, the newer first. A run begins a second epoch, once, if it finds that its clock was set back.
	log  *topic.Topic
	tips [2]stream.Position
}

// PublisherError says which messages a [Publisher] had put in the log when it failed. It publishes
// nothing after that, so the order has no hole. To go on, send the rest through a new Publisher.
type PublisherError struct {
	// Published counts those in the log. They are the first that Send took.
	Published int
	// Unpublished is the rest of those that Send took, in order.
	Unpublished [][]byte
	// Err is the cause, such as [ErrStorage] or [ErrQuota].
	Err error
}

func (e *PublisherError) Error() string {
	return fmt.Sprintf("the first %d messages are published, and the %d after them are not: %v", e.Published, len(e.Unpublished), e.Err)
}

func (e *PublisherError) Unwrap() error { return e.Err }

// NewPublisher follows a topic, and returns a Publisher for it. With [Acks] or [Synced], Flush and
// Close wait for those too, and Send still does not. It takes no [IdempotencyKey].
func (n *Node) NewPublisher(topic string, options ...PublishOption) (*Publisher, error) {
	p := &Publisher{node: n, topic: topic, options: mergeOptions(options), receipt: Receipt{From: n.id}}
	if p.options.key != "" {
		return nil, fmt.Errorf("%w options: a stream has no idempotency key, since a retry would be cut into other batches; publish each batch with a key", ErrInvalid)
	}
	if err := n.checkPublish(topic, nil, p.options); err != nil {
		return nil, err
	}
	if _, err := n.topics.Follow(topic); err != nil {
		return nil, err
	}
	p.queue = sendqueue.New(sendqueue.Config{
		Scheduler: sched.Real{}, Begin: n.beginWriting, End: func() { n.writers.Release(1) }, Write: p.write, Fail: p.fail,
	})
	return p, nil
}

func (n *Node) beginWriting() error {
	if !n.writers.TryAcquire(1) {
		return ErrClosed
	}
	return nil
}

// Send takes a copy of data, to be published after those before it. It waits only while 256 KiB
// are waiting already, and for the topic's validator, if it has one.
//
// After an error, it has not taken data. A [*PublisherError] is final. Any other, such as
// [ErrTooLarge], [ErrRejected] or that of ctx, is about this message alone.
func (p *Publisher) Send(ctx context.Context, data []byte) error {
	n := p.node
	if n.refusing.Load() {
		return ErrClosed
	}
	if err := cmp.Or(ctx.Err(), n.checkMessage(p.topic, data)); err != nil {
		return err
	}
	if live := n.live.Load(); live != p.unchecked.Load() {
		if !n.hasValidator(live.ruleOf(p.topic)) {
			p.unchecked.Store(live)
		} else if err := n.validateOwn(ctx, p.topic, [][]byte{data}); err != nil {
			return err
		}
	}
	err := p.queue.Send(ctx, data)
	if errors.Is(err, sendqueue.ErrClosed) {
		return fmt.Errorf("%w use: %w; make another with NewPublisher", ErrInvalid, err)
	}
	return err
}

func (p *Publisher) write(messages [][]byte) (int, error) {
	// A reload or a ban may have taken the right away.
	if err := p.node.checkMayPublish(p.topic); err != nil {
		return 0, err
	}
	log, err := p.follow()
	if err != nil {
		return 0, err
	}
	// No context ends this, so there is never a doubt whether a write has happened.
	receipt, err := p.node.appendToLog(context.Background(), log, messages, publisher.Options{})
	if receipt.Count > 0 {
		p.record(receipt)
	}
	return receipt.Count, err
}

// follow returns the topic's log. If the topic was dropped meanwhile, that is a new one, and what
// was in the old one can never be confirmed. To go on then would let a later ack vouch for it.
func (p *Publisher) follow() (*topic.Topic, error) {
	log, err := p.node.topics.Follow(p.topic)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if log == p.log {
		return log, nil
	}
	if p.owesConfirmation() {
		return nil, fmt.Errorf("%w: its log was deleted while %d of them were not confirmed", ErrUnfollowed, p.receipt.Count-p.confirmed)
	}
	p.log = log
	clear(p.tips[:])
	return log, nil
}

func (p *Publisher) record(written Receipt) {
	p.mu.Lock()
	defer p.mu.Unlock()
	tip := stream.Position{ID: stream.ID{Publisher: written.From, Epoch: uint64(written.Epoch)}, Seq: written.Seq}
	if tip.ID != p.tips[0].ID {
		p.tips[1] = p.tips[0]
	}
	p.tips[0] = tip
	written.Count += p.receipt.Count
	p.receipt = written
}

// owesConfirmation needs mu.
func (p *Publisher) owesConfirmation() bool {
	o := p.node.optionsFor(p.topic, p.options)
	return p.receipt.Count > p.confirmed && (o.Acks > 0 || o.Synced) && !p.node.gossip.Carries(p.topic)
}

func (p *Publisher) fail(published int, unpublished [][]byte, cause error) error {
	err := &PublisherError{Published: published, Unpublished: unpublished, Err: cause}
	// The program may never call the Publisher again.
	p.node.log.Error("a publisher has failed", "topic", p.topic, "reason", err)
	return err
}

// Flush waits until every message that Send has taken is in this node's log, and as safe as
// the options and the topic's rule ask. If ctx ends first, the Publisher carries on.
func (p *Publisher) Flush(ctx context.Context) error {
	taken, written, err := p.queue.Flush(ctx)
	if _, failed := errors.AsType[*PublisherError](err); failed {
		return err
	} else if err != nil {
		return fmt.Errorf("the first %d of %d messages are in the log so far, and the rest are still to be written: %w", written, taken, err)
	}
	return p.confirm(ctx)
}

func (p *Publisher) confirm(ctx context.Context) error {
	p.mu.Lock()
	isOwed := p.owesConfirmation()
	log, tips, count := p.log, p.tips, p.receipt.Count
	p.mu.Unlock()
	if !isOwed {
		return nil
	}
	o := p.node.optionsFor(p.topic, p.options)
	p.node.routes.needAcks(p.topic, o.Acks)
	for _, at := range tips {
		if at == (stream.Position{}) {
			continue
		}
		if err := log.Confirm(ctx, at, o); err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.confirmed = max(p.confirmed, count)
	return nil
}

// Receipt identifies the last message that the Publisher has put in the log, and counts them all.
func (p *Publisher) Receipt() Receipt {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.receipt
}

// Close is Flush, after which Send fails. It waits for the log for as long as that takes, and for
// acks and flushes for 30 seconds. For another limit, call Flush first.
func (p *Publisher) Close() error {
	p.queue.Close()
	if _, _, err := p.queue.Flush(context.Background()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeConfirmsFor)
	defer cancel()
	return p.confirm(ctx)
}
