package muster

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/publisher"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/topics/topic"
)

// Epoch names one run of a publisher. A message is identified by its topic, its
// publisher, its epoch and its number.
type Epoch uint64

// String returns the epoch in hexadecimal.
func (e Epoch) String() string { return fmt.Sprintf("%016x", uint64(e)) }

// MarshalText implements [encoding.TextMarshaler].
func (e Epoch) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (e *Epoch) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*e = Epoch(n)
	return err
}

// Receipt identifies a published message: for a batch, the last one.
type Receipt struct {
	From  peer.ID `json:"from"`
	Epoch Epoch   `json:"epoch"`
	Seq   uint64  `json:"seq"`
	// Count is how many of the call's messages are published. After an error it
	// can be fewer than were given; they are the first ones.
	Count int `json:"count"`
}

// PublishOption changes how a publish is done.
type PublishOption struct {
	acks   int
	key    string
	synced bool
}

// Acks makes a publish wait until n other nodes hold the message in their logs.
// If the context ends first, it returns the receipt and [ErrUnconfirmed].
func Acks(n int) PublishOption { return PublishOption{acks: n} }

// Synced makes a publish wait until the message is flushed to this node's disk, so
// that it survives a power cut. With [Acks], it must be flushed to the disks of
// those nodes too. Calls at the same time share their flushes.
//
// If the flush fails, it returns the receipt and [ErrStorage]. If the context ends
// first, it returns the receipt and [ErrUnconfirmed].
func Synced() PublishOption { return PublishOption{synced: true} }

// IdempotencyKey makes a publish safe to retry: a second one to this node and
// topic with the same key adds nothing, and returns the first one's receipt.
// That holds across restarts, for the last 65,536 keys whose messages are retained.
func IdempotencyKey(key string) PublishOption { return PublishOption{key: key} }

// Publish sends data to every follower of a topic, and follows the topic. It
// returns once the message is in this node's log, where it survives a crash and
// from where peers get it, now or when they return. It does not keep data.
//
// It waits for peers only with [Acks], or while it is so far ahead of its followers that
// retention would overtake them. To not wait for each message, use a [Publisher].
//
// Calls from one goroutine arrive in order. Calls from many share batches. If ctx
// ends while the disk stalls, the error says whether the message may yet be
// published; an [IdempotencyKey] makes the retry safe.
func (n *Node) Publish(ctx context.Context, topic string, data []byte, options ...PublishOption) (Receipt, error) {
	return n.PublishBatch(ctx, topic, [][]byte{data}, options...)
}

// PublishBatch is [Node.Publish] for many messages, in order, and much faster
// than a call for each. If any is too large or is rejected, none is published.
func (n *Node) PublishBatch(ctx context.Context, topic string, messages [][]byte, options ...PublishOption) (Receipt, error) {
	o := mergeOptions(options)
	if err := cmp.Or(ctx.Err(), n.checkPublish(topic, messages, o)); err != nil {
		return Receipt{}, err
	}
	if n.hasValidator(n.live.Load().ruleOf(topic)) {
		if err := n.validateOwn(ctx, topic, messages); err != nil {
			return Receipt{}, err
		}
	}
	t, err := n.topics.Follow(topic)
	if err != nil {
		return Receipt{}, err
	}
	return n.appendToLog(ctx, t, messages, n.optionsFor(topic, o))
}

func mergeOptions(options []PublishOption) (o PublishOption) {
	for _, option := range options {
		o = PublishOption{cmp.Or(option.acks, o.acks), cmp.Or(option.key, o.key), option.synced || o.synced}
	}
	return o
}

// optionsFor adds what the topic's rule asks for.
func (n *Node) optionsFor(topic string, o PublishOption) publisher.Options {
	return publisher.Options{Key: o.key, Acks: o.acks, Synced: o.synced || n.live.Load().ruleOf(topic).syncs()}
}

func (n *Node) hasValidator(rule TopicRule) bool {
	return rule.Validator != nil || n.cfg.Validator != nil
}

// appendToLog publishes messages that have been checked.
func (n *Node) appendToLog(ctx context.Context, t *topic.Topic, messages [][]byte, o publisher.Options) (_ Receipt, err error) {
	n.routes.needAcks(t.Name(), o.Acks)
	var place stream.Position
	var count int
	if n.gossip.Carries(t.Name()) {
		place, count, err = n.gossip.Publish(ctx, t.Name(), messages)
	} else {
		place, count, err = t.Publish(ctx, messages, o)
	}
	return Receipt{From: n.id, Epoch: Epoch(place.Epoch), Seq: place.Seq, Count: count}, err
}

func (n *Node) checkPublish(topic string, messages [][]byte, o PublishOption) error {
	isPlain := n.gossip.Carries(topic)
	switch {
	case n.refusing.Load():
		return ErrClosed
	case o.acks < 0:
		return fmt.Errorf("%w number of acks %d; give 0 or more", ErrInvalid, o.acks)
	case isPlain && (o.acks > 0 || o.key != "" || o.synced):
		return fmt.Errorf("%w options: %q is a plain topic, which has no acks, sync or idempotency keys", ErrInvalid, topic)
	}
	for _, data := range messages {
		if err := n.checkMessage(topic, data); err != nil {
			return err
		}
	}
	return n.checkMayPublish(topic)
}

func (n *Node) checkMessage(topic string, data []byte) error {
	if err := n.checkSize(data); err != nil {
		return err
	}
	if len(data) > n.cfg.PlainMaxMessageBytes && n.gossip.Carries(topic) {
		return fmt.Errorf("%w: it has %d bytes, and this node's limit on a plain topic is %d; split it, or raise the limit here and in the other programs",
			ErrTooLarge, len(data), n.cfg.PlainMaxMessageBytes)
	}
	return nil
}

func (n *Node) checkSize(data []byte) error {
	if len(data) > n.cfg.MaxMessageBytes {
		return fmt.Errorf("%w: it has %d bytes, and this node's limit is %d; split it, or raise the limit", ErrTooLarge, len(data), n.cfg.MaxMessageBytes)
	}
	return nil
}
