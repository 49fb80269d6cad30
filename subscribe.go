package muster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/muster/muster/internal/topics/readers"
	"github.com/muster/muster/internal/topics/topic"
)

// ReadOption changes how a topic is read. By default reading starts at the oldest retained
// message, and never ends. Of several options that say where it starts, the last counts.
type ReadOption struct {
	kind  readKind
	after Cursor
	since time.Time
	last  int
	name  string
}

type readKind int

const (
	readAfter readKind = iota
	readNow
	readSince
	readLast
	readUntilEnd
	readNamed
	readIfFollowed
)

// After resumes after a cursor, with no repeat and no hole.
func After(cursor Cursor) ReadOption { return ReadOption{after: cursor} }

// FromNow skips the messages that this node and its connected peers already have,
// and so does a reader that resumes by one of its cursors. In the first 3 seconds
// after [Start], it waits for the node to meet its peers.
func FromNow() ReadOption { return ReadOption{kind: readNow} }

// Since starts with the retained messages that were published at t or later, each by its
// publisher's clock. What the node gets afterwards is read whatever its time.
//
// Like [Last] and [UntilEnd], it first waits until the node has all that the members in reach have
// of the topic. If that stops coming, the error is [ErrNotReady].
func Since(t time.Time) ReadOption { return ReadOption{kind: readSince, since: t} }

// Last starts n messages before the end of this node's log. With several publishers that is the order
// of arrival, so after a catch-up they need not be the newest.
func Last(n int) ReadOption { return ReadOption{kind: readLast, last: n} }

// UntilEnd ends the reading after the messages that the members in reach had when it began.
// [Reader.Next] then returns [io.EOF], and the sequence of [Node.Subscribe] ends with no error.
func UntilEnd() ReadOption { return ReadOption{kind: readUntilEnd} }

// Named resumes from the place that the node keeps on disk under a name. The other options say
// only where a new reader starts. The topic may then be a pattern such as "jobs.*": each
// topic that matches is read, and one that appears later is read from its first message.
//
// In [Node.Subscribe], the place moves past a message when the loop asks for the next one, and is
// saved within a moment. So a crash repeats a few messages, and skips none. With [Node.NewReader],
// only [Node.CommitReader] moves it.
//
// If two programs read one topic under one name, the newer takes over, and the older gets
// [ErrReaderTaken]. They do not share the work.
func Named(name string) ReadOption { return ReadOption{kind: readNamed, name: name} }

// IfFollowed reads a topic only if the node follows it already, and otherwise returns
// [ErrNotFollowed]. It is for callers who must not be able to change the node.
func IfFollowed() ReadOption { return ReadOption{kind: readIfFollowed} }

// readOptions is the options of one call.
type readOptions struct {
	start                         topic.Start
	name                          string
	isNamed, untilEnd, ifFollowed bool
}

func mergeReadOptions(options []ReadOption) (o readOptions, err error) {
	for _, option := range options {
		switch option.kind {
		case readAfter:
			o.start = topic.Start{After: option.after.place}
		case readNow:
			o.start = topic.Start{Now: true}
		case readSince:
			o.start = topic.Start{Since: &option.since}
		case readLast:
			if option.last < 0 {
				return o, fmt.Errorf("%w number of last messages %d; give 0 or more", ErrInvalid, option.last)
			}
			o.start = topic.Start{Last: new(uint64(option.last))}
		case readUntilEnd:
			o.untilEnd = true
		case readNamed:
			o.name = option.name
			o.isNamed = true
		case readIfFollowed:
			o.ifFollowed = true
		}
	}
	return o, nil
}

// Subscribe follows a topic, and yields its messages: each once, and in its
// publisher's order. The subscription is live when Subscribe returns.
//
// The sequence ends after its first error, such as that of ctx, [ErrClosed],
// [ErrCursor], [ErrUnfollowed] or [ErrForbidden]. A slow consumer reads from disk,
// and holds up nobody.
func (n *Node) Subscribe(ctx context.Context, topic string, options ...ReadOption) iter.Seq2[Message, error] {
	r, err := n.NewReader(ctx, topic, options...)
	return func(yield func(Message, error) bool) {
		for err == nil {
			var m Message
			m, err = r.Next(ctx)
			if err != nil {
				break
			}
			if !yield(m, nil) {
				return
			}
			err = r.handled(m)
		}
		if r == nil || !errors.Is(err, io.EOF) {
			yield(Message{}, err)
		}
	}
}

// Reader is a subscription that its owner pulls from. It holds nothing that
// needs closing, and is not safe for concurrent use.
type Reader struct{ log messageSource }

// messageSource is the reader of one log, or the session of a named reader.
type messageSource interface {
	Next(context.Context) (topic.Message, error)
	NextStream(context.Context) (topic.Message, *io.SectionReader, error)
	Buffered() bool
	Cursor() topic.Cursor
}

// NewReader is [Node.Subscribe] for a caller that wants the error of a bad
// topic or cursor at once, or that works in batches.
func (n *Node) NewReader(ctx context.Context, topic string, options ...ReadOption) (*Reader, error) {
	o, err := mergeReadOptions(options)
	if err != nil {
		return nil, err
	}
	r := new(Reader)
	if o.isNamed {
		r.log, err = n.readNamed(ctx, topic, o)
	} else {
		r.log, err = n.readLog(ctx, topic, o)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (n *Node) readLog(ctx context.Context, name string, o readOptions) (*topic.Reader, error) {
	if n.readers.IsPattern(name) {
		return nil, cmp.Or(topic.CheckPattern(name), fmt.Errorf("%w topic name %q; only a named reader can read a pattern, so give the reader a name", ErrInvalid, name))
	}
	t, err := n.topicToRead(name, !o.ifFollowed)
	if err != nil {
		return nil, err
	}
	if o.untilEnd || o.start.NeedsAll() {
		if err := n.catchUp(ctx, t); err != nil {
			return nil, err
		}
	}
	log, err := t.Read(ctx, o.start)
	if err == nil && o.untilEnd {
		log.EndHere()
	}
	return log, err
}

func (r *Reader) handled(m Message) error {
	if named, ok := r.log.(*readers.Session); ok {
		return named.Handled(m.Topic, m.Cursor.place)
	}
	return nil
}

func (n *Node) topicToRead(name string, follows bool) (*topic.Topic, error) {
	if err := n.checkMayRead(name); err != nil {
		return nil, err
	}
	if follows {
		return n.topics.Follow(name)
	}
	if t := n.topics.Get(name); t != nil {
		return t, nil
	}
	if err := topic.CheckName(name); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("%w %s; check its spelling, or have the node follow it with --topic", ErrNotFollowed, name)
}

// Next waits for the next message. After an error of ctx, it can be called again.
func (r *Reader) Next(ctx context.Context) (Message, error) {
	m, err := r.log.Next(ctx)
	return publicMessage(m), err
}

// NextStream is [Reader.Next] for a caller that passes messages on to something
// slow. A large message stays on disk: its Data is nil, and body reads it. For any
// other, body is nil. Reading body fails if retention drops the message meanwhile.
func (r *Reader) NextStream(ctx context.Context) (m Message, body *io.SectionReader, err error) {
	next, body, err := r.log.NextStream(ctx)
	return publicMessage(next), body, err
}

// Buffered reports whether the next message is already in memory. When it is
// not, Next may wait, so that is the time to flush or to commit a cursor.
func (r *Reader) Buffered() bool { return r.log.Buffered() }

// Cursor returns the reader's place, also before its first message.
// For a pattern, it is that of the last message.
func (r *Reader) Cursor() Cursor { return Cursor{r.log.Cursor()} }

// Lease returns the name of a [Named] reader, with a mark of this very read; for any other it is empty.
// Give it in place of the name to [Node.CommitReader], and to Named when reading on after a break. Once
// another program has taken the reader over, those then fail with [ErrReaderTaken], and do not disturb it.
func (r *Reader) Lease() string {
	if named, ok := r.log.(*readers.Session); ok {
		return named.Caller().String()
	}
	return ""
}

// Unfollow stops following a topic, ends its readers and deletes this node's log
// of it, with the places of named readers. What only this node held is lost. It is no error if it is not followed.
// A pattern in [Config.Topics] takes the topic up again only after a restart, or once
// every member has dropped it.
func (n *Node) Unfollow(topic string) error {
	if n.gossip.Carries(topic) {
		return fmt.Errorf("%w topic: %q is plain, and is followed for as long as it is configured", ErrInvalid, topic)
	}
	return n.unfollow(topic)
}
