package muster

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/topic"
)

// Message is one message of a topic, or, if Gap is set, the news that some will
// never come.
type Message struct {
	Topic string
	From  peer.ID
	Epoch Epoch
	Seq   uint64    // from 1 in each epoch
	Time  time.Time // by the publisher's clock
	Data  []byte
	Gap   *Gap
	// Late is set if the message comes after a later one of its publisher's, because
	// that publisher lost part of its log.
	Late bool
	// Cursor resumes after this message, with [After].
	Cursor Cursor
}

// Gap is the messages First to Last of one publisher's epoch, which retention
// has dropped or no node in reach holds. A gap is final. If the reader is so far
// behind that the numbers are forgotten, they are 0 and the publisher is empty.
type Gap struct{ First, Last uint64 }

func publicMessage(m topic.Message) Message {
	return Message{
		Topic: m.Topic, From: m.Stream.Publisher, Epoch: Epoch(m.Stream.Epoch), Seq: m.Seq, Time: m.Time,
		Data: m.Data, Gap: (*Gap)(m.Gap), Late: m.Late, Cursor: Cursor{m.Cursor},
	}
}

// Cursor is a place in one node's log of one topic. Store its text along with
// the effects of the messages, and each is handled exactly once across restarts.
// The zero Cursor, whose text is empty, is the oldest retained message.
type Cursor struct{ place topic.Cursor }

const (
	cursorVersion = 1
	cursorBytes   = 25
)

// AppendText implements [encoding.TextAppender].
func (c Cursor) AppendText(text []byte) ([]byte, error) {
	if c == (Cursor{}) {
		return text, nil
	}
	raw := [cursorBytes]byte{cursorVersion}
	binary.BigEndian.PutUint64(raw[1:], c.place.Log)
	binary.BigEndian.PutUint64(raw[9:], c.place.Tag)
	binary.BigEndian.PutUint64(raw[17:], c.place.Offset)
	return base64.RawURLEncoding.AppendEncode(text, raw[:]), nil
}

// MarshalText implements [encoding.TextMarshaler].
func (c Cursor) MarshalText() ([]byte, error) { return c.AppendText(nil) }

// String returns the cursor's text, which is safe in a URL.
func (c Cursor) String() string {
	text, _ := c.AppendText(nil) // never fails
	return string(text)
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (c *Cursor) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*c = Cursor{}
		return nil
	}
	raw, err := base64.RawURLEncoding.Strict().AppendDecode(nil, text)
	if err != nil || len(raw) != cursorBytes || raw[0] != cursorVersion {
		return fmt.Errorf("%w cursor %.64q; pass on the cursor of a message, unchanged (%w)", ErrInvalid, text, ErrCursor)
	}
	c.place = topic.Cursor{Log: binary.BigEndian.Uint64(raw[1:]), Tag: binary.BigEndian.Uint64(raw[9:]), Offset: binary.BigEndian.Uint64(raw[17:])}
	return nil
}

// ReadOption says where reading starts. By default that is the oldest retained
// message. Of several, the last counts.
type ReadOption struct {
	after Cursor
	now   bool
}

// After resumes after a cursor, with no repeat and no hole.
func After(cursor Cursor) ReadOption { return ReadOption{after: cursor} }

// FromNow skips the messages that this node and its connected peers already have,
// and so does a reader that resumes by one of its cursors. In the first 3 seconds
// after [Start], it waits for the node to meet its peers.
func FromNow() ReadOption { return ReadOption{now: true} }

// Subscribe follows a topic, and yields its messages: each once, and in its
// publisher's order. The subscription is live when Subscribe returns.
//
// The sequence ends after its first error: that of ctx, [ErrClosed],
// [ErrCursor] or [ErrUnfollowed]. A slow consumer reads from disk, and holds up
// nobody.
func (n *Node) Subscribe(ctx context.Context, topic string, options ...ReadOption) iter.Seq2[Message, error] {
	r, err := n.NewReader(ctx, topic, options...)
	return func(yield func(Message, error) bool) {
		for err == nil {
			var m Message
			if m, err = r.Next(ctx); err == nil && !yield(m, nil) {
				return
			}
		}
		yield(Message{}, err)
	}
}

// Reader is a subscription that its owner pulls from. It holds nothing that
// needs closing, and is not safe for concurrent use.
type Reader struct{ log *topic.Reader }

// NewReader is [Node.Subscribe] for a caller that wants the error of a bad
// topic or cursor at once, or that works in batches.
func (n *Node) NewReader(ctx context.Context, topic string, options ...ReadOption) (*Reader, error) {
	var o ReadOption
	if len(options) > 0 {
		o = options[len(options)-1]
	}
	t, err := n.topics.Follow(topic)
	if err != nil {
		return nil, err
	}
	r := new(Reader)
	switch {
	case o.now:
		r.log, err = t.ReadNow(ctx)
	case o.after == Cursor{}:
		r.log, err = t.ReadOldest(ctx)
	default:
		r.log, err = t.ReadAfter(ctx, o.after.place)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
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
func (r *Reader) Cursor() Cursor { return Cursor{r.log.Cursor()} }

// Unfollow stops following a topic, ends its readers and deletes this node's log
// of it. What only this node held is lost. It is no error if it is not followed.
func (n *Node) Unfollow(topic string) error {
	if n.gossip.Carries(topic) {
		return fmt.Errorf("%w topic: %q is plain, and is followed for as long as it is configured", ErrInvalid, topic)
	}
	return n.topics.Unfollow(topic)
}
