// Package batch builds and checks the unit that is signed, stored and sent: some
// consecutive messages of one stream. Its bytes are the same on disk and on the
// wire, on every node. Of Muster's packages it imports stream and wire.
package batch

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// The bounds of a batch.
const (
	MaxCount = 8192
	MaxBytes = 256 << 10 // of the messages, unless there is only one
	MaxSeal  = 4 << 10   // room for an 8,192-bit RSA key and its signature
)

// signingContext keeps a seal from passing for anything else that the key signs.
const signingContext = "muster batch 1\x00"

// ErrForged reports a batch or seal that its publisher did not sign.
var ErrForged = errors.New("the publisher's signature does not match")

// Header describes a batch.
type Header struct {
	Topic  string
	Stream stream.ID
	stream.Range
	Time time.Time
	// Where the publisher's previous epoch on this topic ended, if it had one.
	PreviousEpoch, PreviousLast uint64
	// Previous and PreviousSeal stand for the batch before this one in the stream, and Cluster is
	// from ClusterOf. Each is zero if the publisher's release does not give it. Only Previous
	// can show a fork, since a relay can turn some kinds of signature into other valid ones.
	Previous     Hash
	PreviousSeal Fingerprint
	Cluster      uint64
}

// Hash is the SHA-256 of an encoded header.
type Hash [sha256.Size]byte

// HashOf returns the hash of the header in an encoded seal, or zero if it has none.
func HashOf(seal []byte) Hash {
	header, err := wire.Field(seal, 1)
	if err != nil || header == nil {
		return Hash{}
	}
	return sha256.Sum256(header)
}

// Hash returns the hash of the seal's header.
func (s Seal) Hash() Hash { return sha256.Sum256(s.signed) }

// ClusterOf returns what stands for a cluster's name in a header.
func ClusterOf(name string) uint64 {
	sum := sha256.Sum256([]byte(name))
	return binary.BigEndian.Uint64(sum[:])
}

// Seal is a header with its signature. It proves by itself that the messages
// existed, after they have gone.
type Seal struct {
	Header
	Raw []byte

	signed, signature, digest, publicKey []byte
}

// Batch is a decoded batch. Its slices point into the encoded bytes.
type Batch struct {
	Seal
	Encoded []byte
	payload []byte
	padded  bool
}

// Encode appends the batch of messages to buf, and returns it and its seal. It
// works h.Last out. A nil key leaves the batch unsigned.
func Encode(buf []byte, h Header, messages [][]byte, key crypto.PrivKey) (encoded, seal []byte, err error) {
	size := 0
	for _, m := range messages {
		size += protowire.SizeBytes(len(m))
	}
	// The payload is built in place, and the seal is put in front of it after.
	const room = MaxSeal + 16
	buf = slices.Grow(buf[:0], room+size)[:room]
	for _, m := range messages {
		buf = protowire.AppendBytes(buf, m)
	}
	digest := sha256.Sum256(buf[room:])
	if seal, err = sign(h, len(messages), digest[:], key); err != nil {
		return nil, nil, err
	}
	front := make([]byte, 0, len(seal)+16)
	front = protowire.AppendBytes(protowire.AppendTag(front, 1, protowire.BytesType), seal)
	front = binary.AppendUvarint(protowire.AppendTag(front, 2, protowire.BytesType), uint64(size))
	encoded = buf[room-len(front):]
	copy(encoded, front)
	return encoded, seal, nil
}

// bufferSize is the capacity with which Encode needs no other buffer for MaxBytes.
const bufferSize = MaxSeal + 16 + MaxBytes + 4*MaxCount

var buffers = sync.Pool{New: func() any { return new(make([]byte, 0, bufferSize)) }}

// GetBuffer returns an empty buffer that holds a full batch.
func GetBuffer() *[]byte { return buffers.Get().(*[]byte) }

// PutBuffer gives a buffer from GetBuffer back.
func PutBuffer(buf *[]byte) { buffers.Put(buf) }

func sign(h Header, count int, digest []byte, key crypto.PrivKey) (seal []byte, err error) {
	header := &wire.Header{
		Topic: h.Topic, Publisher: []byte(h.Stream.Publisher), Epoch: h.Stream.Epoch,
		First: h.First, Count: uint32(count), Time: h.Time.UnixNano(), Digest: digest,
		PreviousEpoch: h.PreviousEpoch, PreviousLast: h.PreviousLast, Cluster: h.Cluster,
	}
	if h.Previous != (Hash{}) {
		header.Previous, header.PreviousSeal = h.Previous[:], h.PreviousSeal[:]
	}
	if key != nil {
		if header.PublicKey, err = wire.PublicKey(key); err != nil {
			return nil, err
		}
	}
	signed, err := proto.MarshalOptions{}.MarshalAppend(append(make([]byte, 0, 320), signingContext...), header)
	if err != nil {
		return nil, err
	}
	out := &wire.Seal{Header: signed[len(signingContext):]}
	if key != nil {
		if out.Signature, err = key.Sign(signed); err != nil {
			return nil, err
		}
	}
	if seal, err = proto.Marshal(out); err == nil && len(seal) > MaxSeal {
		err = errors.New("the key is too large to sign batches with")
	}
	return seal, err
}

// DecodeSingle reads the start of an encoded batch of the given size that has one
// message. It returns the seal, and where the message begins; it runs to the end.
func DecodeSingle(start []byte, size int64) (s Seal, messageAt int64, err error) {
	raw, err := wire.Field(start, 1)
	if err != nil {
		return s, 0, err
	}
	if s, err = DecodeSeal(raw); err != nil {
		return s, 0, err
	}
	// After the seal come the payload's tag and length, and the message's length.
	at := protowire.SizeTag(1) + protowire.SizeBytes(len(raw))
	var fields [3]uint64
	for i := range fields {
		value, n := protowire.ConsumeVarint(start[at:])
		if n < 0 {
			return s, 0, protowire.ParseError(n)
		}
		fields[i] = value
		at += n
	}
	if s.Count() != 1 || fields[0] != protowire.EncodeTag(2, protowire.BytesType) || fields[2] != uint64(size-int64(at)) {
		return s, 0, errors.New("the batch is not a seal and one message")
	}
	return s, int64(at), nil
}

// Decode reads a batch, and checks that it is well formed but not who made it.
func Decode(encoded []byte) (b Batch, err error) {
	raw, err := wire.Field(encoded, 1)
	if err != nil {
		return b, err
	}
	if b.Seal, err = DecodeSeal(raw); err != nil {
		return b, err
	}
	if b.payload, err = wire.Field(encoded, 2); err != nil {
		return b, err
	}
	b.Encoded = encoded
	b.padded = isPadded(encoded, raw, b.payload)
	rest := b.payload
	for range b.Count() {
		_, n := protowire.ConsumeBytes(rest)
		if n < 0 {
			return b, errors.New("the batch has fewer messages than it says")
		}
		rest = rest[n:]
	}
	if len(rest) > 0 {
		return b, errors.New("the batch has more messages than it says")
	}
	return b, nil
}

// isPadded reports whether a message has more than its two fields, and room for a small one of a
// later release. No signature covers the rest, so a relay could add it at the publisher's cost.
func isPadded(message, first, second []byte) bool {
	const spare = 16
	return len(message) > 2*protowire.SizeTag(1)+protowire.SizeBytes(len(first))+protowire.SizeBytes(len(second))+spare
}

// DecodeSeal reads a seal.
func DecodeSeal(raw []byte) (s Seal, err error) {
	if len(raw) > MaxSeal {
		return s, errors.New("the seal is too large")
	}
	var h wire.Header
	if s.signed, err = wire.Field(raw, 1); err == nil {
		s.signature, err = wire.Field(raw, 2)
	}
	if err = errors.Join(err, proto.Unmarshal(s.signed, &h)); err != nil {
		return s, err
	}
	first, count := h.GetFirst(), uint64(h.GetCount())
	if first == 0 || first > stream.MaxSeq || count == 0 || count > MaxCount ||
		h.GetPreviousLast() > stream.MaxSeq || len(h.GetPublisher()) > wire.MaxID {
		return s, fmt.Errorf("the seal is out of range, with %d messages from number %d", count, first)
	}
	s.Raw, s.digest, s.publicKey = raw, h.GetDigest(), h.GetPublicKey()
	s.Header = Header{
		Topic: h.GetTopic(), Stream: stream.ID{Publisher: peer.ID(h.GetPublisher()), Epoch: h.GetEpoch()},
		Range: stream.Range{First: first, Last: first + count - 1}, Time: time.Unix(0, h.GetTime()),
		PreviousEpoch: h.GetPreviousEpoch(), PreviousLast: h.GetPreviousLast(), Cluster: h.GetCluster(),
	}
	copy(s.Previous[:], h.GetPrevious())
	copy(s.PreviousSeal[:], h.GetPreviousSeal())
	return s, nil
}

// Count returns the number of messages.
func (h Header) Count() int { return int(h.Last - h.First + 1) }

// Verify checks that the publisher signed the seal.
func (s Seal) Verify() error {
	signed := append([]byte(signingContext), s.signed...)
	if isPadded(s.Raw, s.signed, s.signature) || !wire.IsSignedBy(s.Stream.Publisher, s.publicKey, signed, s.signature) {
		return ErrForged
	}
	return nil
}

// Verify checks that the publisher signed these very messages, and that they are not padded.
func (b Batch) Verify() error {
	if err := b.verifyPayload(); err != nil {
		return err
	}
	return b.Seal.Verify()
}

func (b Batch) verifyPayload() error {
	if digest := sha256.Sum256(b.payload); b.padded || !bytes.Equal(digest[:], b.digest) {
		return ErrForged
	}
	return nil
}

// Pop removes the first of the messages that remain, and returns it.
func (b *Batch) Pop() []byte {
	message, n := protowire.ConsumeBytes(b.payload)
	b.payload = b.payload[n:]
	return slices.Clip(message)
}

// Messages yields each message with its number.
func (b Batch) Messages() iter.Seq2[uint64, []byte] {
	return func(yield func(uint64, []byte) bool) {
		for seq := b.First; seq <= b.Last && yield(seq, b.Pop()); seq++ {
		}
	}
}
