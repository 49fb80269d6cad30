// Package wire holds the protobuf messages that nodes exchange, and the
// framing round them. It imports nothing else of Muster's.
package wire

//go:generate protoc --go_out=. --go_opt=paths=source_relative wire.proto directory.proto access.proto documents.proto

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Protocol IDs. An incompatible change takes a new number, beside the old one.
const (
	TLSProtocol       = "/muster/tls/1"
	LinkProtocol      = "/muster/link/1"
	SyncProtocol      = "/muster/sync/1"
	RequestProtocol   = "/muster/request/1"
	DirectoryProtocol = "/muster/directory/1"
	DocumentsProtocol = "/muster/documents/1"
)

// MaxMessage bounds one message or request body between any two nodes,
// whatever their own settings.
const MaxMessage = 16 << 20

// MaxFrame leaves room for the envelope round the largest message.
const MaxFrame = MaxMessage + 64<<10

// MaxID bounds a node ID. Real ones have at most 44 bytes.
const MaxID = 64

// Empty reports whether m has nothing to say.
func Empty(m proto.Message) bool { return proto.Size(m) == 0 }

// ErrTooLarge reports a frame that declares more than its reader accepts.
var ErrTooLarge = errors.New("frame is too large")

// ReadFrame reads one length-prefixed frame into buf, and returns it. It reads
// nothing past the frame. The buffer grows only as bytes arrive, so a length
// that lies costs the reader nothing.
func ReadFrame(r io.Reader, buf []byte, limit int) ([]byte, error) {
	br, ok := r.(io.ByteReader)
	if !ok {
		br = byteReader{r}
	}
	declared, err := binary.ReadUvarint(br)
	if err != nil {
		return nil, err
	}
	if declared > uint64(limit) {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, declared, limit)
	}
	size := int(declared)
	for buf = buf[:0]; len(buf) < size; {
		have := len(buf)
		next := min(size, max(cap(buf), 2*have, 16<<10))
		buf = slices.Grow(buf, next-have)[:next]
		if _, err := io.ReadFull(r, buf[have:]); err != nil {
			return nil, err
		}
	}
	return buf, nil
}

// Read reads one frame and decodes it into m.
func Read(r io.Reader, m proto.Message, limit int) error {
	frame, err := ReadFrame(r, nil, limit)
	if err != nil {
		return err
	}
	return proto.Unmarshal(frame, m)
}

// Append appends m to buf as one frame.
func Append(buf []byte, m proto.Message) ([]byte, error) {
	buf = binary.AppendUvarint(buf, uint64(proto.Size(m)))
	return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(buf, m)
}

// Write writes each message as a frame, in one call to w.
func Write(w io.Writer, messages ...proto.Message) (err error) {
	var buf []byte
	for _, m := range messages {
		if buf, err = Append(buf, m); err != nil {
			return err
		}
	}
	_, err = w.Write(buf)
	return err
}

// AppendBatchPrefix appends what precedes an encoded batch of the given size
// in a Sync frame, so that the batch can be read from disk straight after it.
func AppendBatchPrefix(buf []byte, size int) []byte {
	buf = binary.AppendUvarint(buf, uint64(protowire.SizeTag(1)+protowire.SizeBytes(size)))
	buf = protowire.AppendTag(buf, 1, protowire.BytesType)
	return binary.AppendUvarint(buf, uint64(size))
}

// Field returns the bytes field with the given number from an encoded message,
// or nil. Unlike proto.Unmarshal, it does not copy.
func Field(message []byte, number protowire.Number) ([]byte, error) {
	for len(message) > 0 {
		num, kind, tag := protowire.ConsumeTag(message)
		if tag < 0 {
			return nil, protowire.ParseError(tag)
		}
		n := protowire.ConsumeFieldValue(num, kind, message[tag:])
		if n < 0 {
			return nil, protowire.ParseError(n)
		}
		if num == number && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message[tag:])
			return value, nil
		}
		message = message[tag+n:]
	}
	return nil, nil
}

type byteReader struct{ io.Reader }

func (r byteReader) ReadByte() (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(r, b[:])
	return b[0], err
}
