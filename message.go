package muster

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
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
