package plain

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/libp2p/go-libp2p/core/network"
	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers in GossipSub's protobuf schema.
const (
	publishField = 2 // of an RPC
	topicField   = 4 // of a message
)

var errMalformed = errors.New("malformed GossipSub frame")

// inbound is a peer's stream without what is over this node's size limit.
//
// A frame that fits passes through as it is. A larger one may bundle several
// messages that each fit, so each of its fields becomes a frame of its own, and
// only a field that is too large by itself is skipped. Nothing is held in memory
// but the read buffer.
type inbound struct {
	network.Stream
	host   *routerHost
	source *bufio.Reader

	header   []byte // what the router reads next
	body     int    // how many bytes of source it reads after that
	oversize int    // how many bytes of an oversize frame follow those
}

func (in *inbound) Read(p []byte) (int, error) {
	for len(in.header) == 0 && in.body == 0 {
		err := in.advance()
		if err != nil {
			return 0, err
		}
	}
	if len(in.header) > 0 {
		n := copy(p, in.header)
		in.header = in.header[n:]
		return n, nil
	}
	n, err := in.source.Read(p[:min(len(p), in.body)])
	in.body -= n
	return n, err
}

// advance moves on to the next frame, or to the next field of an oversize one.
func (in *inbound) advance() error {
	if in.oversize > 0 {
		return in.nextField()
	}
	size, err := binary.ReadUvarint(in.source)
	switch {
	case err != nil:
		return err
	case size > math.MaxInt32:
		return errMalformed
	case int(size) > in.host.limit:
		in.oversize = int(size)
	default:
		in.header = binary.AppendUvarint(nil, size)
		in.body = int(size)
	}
	return nil
}

func (in *inbound) nextField() error {
	f, err := in.readField(in.oversize)
	if err != nil {
		return err
	}
	in.oversize -= f.size()
	if f.size() <= in.host.limit {
		in.header = binary.AppendUvarint(nil, uint64(f.size()))
		in.header = append(in.header, f.header...)
		in.body = f.length
		return nil
	}

	var topic string
	if f.number == publishField {
		topic, err = in.skipMessage(f.length)
	} else {
		_, err = in.source.Discard(f.length)
	}
	if err != nil {
		return err
	}
	in.host.drops.miss(topic)
	in.host.warn(fmt.Sprintf("%s sent %s, and this node's limit is %d; it was skipped",
		in.Conn().RemotePeer(), describe(topic, f.size()), in.host.limit))
	return nil
}

// skipMessage reads past a message, and returns its topic.
func (in *inbound) skipMessage(length int) (topic string, err error) {
	for length > 0 {
		f, err := in.readField(length)
		if err != nil {
			return "", err
		}
		length -= f.size()
		// The read buffer holds any name that a plain topic can have.
		if f.number == topicField && f.length <= in.source.Size() {
			name, err := in.source.Peek(f.length)
			if err != nil {
				return "", err
			}
			topic = string(name)
		}
		_, err = in.source.Discard(f.length)
		if err != nil {
			return "", err
		}
	}
	return topic, nil
}

// field is the start of a protobuf field whose content is still to be read.
type field struct {
	number protowire.Number
	header []byte
	length int // of the content
}

func (f field) size() int { return len(f.header) + f.length }

// readField reads the start of a field that must end within room bytes. Every
// field of an RPC or of a message has a length, so no other kind is accepted.
func (in *inbound) readField(room int) (field, error) {
	tag, err := binary.ReadUvarint(in.source)
	if err != nil {
		return field{}, err
	}
	number, kind := protowire.DecodeTag(tag)
	if kind != protowire.BytesType {
		return field{}, errMalformed
	}
	length, err := binary.ReadUvarint(in.source)
	if err != nil {
		return field{}, err
	}
	header := binary.AppendUvarint(nil, tag)
	header = binary.AppendUvarint(header, length)
	if len(header) > room || length > uint64(room-len(header)) {
		return field{}, errMalformed
	}
	return field{number: number, header: header, length: int(length)}, nil
}
