// Package framing cuts a stream of bytes into messages, for the HTTP API and the commands.
// It imports nothing else of Muster's.
package framing

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
)

// Split is a way to tell where each message ends.
type Split string

// The ways.
const (
	// Lines ends each message at LF or CRLF. An empty line is an empty message.
	Lines Split = "lines"
	// Base64 has a line of base64 for each.
	Base64 Split = "base64"
	// Length has 4 bytes before each: its length, big-endian.
	Length Split = "length"
)

const lengthBytes = 4

// ErrMalformed reports bytes that are not split in the way that was said.
var ErrMalformed = errors.New("is malformed")

// Parse reads the name of a way.
func Parse(name string) (Split, error) {
	switch s := Split(name); s {
	case Lines, Base64, Length:
		return s, nil
	}
	return "", errors.New("give lines, base64 or length")
}

// MaxFrame returns how many bytes a message of the given size can take up.
func (s Split) MaxFrame(size int) int {
	if s == Base64 {
		size = base64.StdEncoding.EncodedLen(size)
	}
	return size + lengthBytes // which is more than a line's end
}

// FrameSize returns how many bytes the first message in data takes up, or 0 if it is not whole yet.
// At the end of the input, the last line needs no newline.
func (s Split) FrameSize(data []byte, atEnd bool) int {
	if s == Length {
		if len(data) < lengthBytes || uint64(binary.BigEndian.Uint32(data)) > uint64(len(data)-lengthBytes) {
			return 0
		}
		return lengthBytes + int(binary.BigEndian.Uint32(data))
	}
	size := bytes.IndexByte(data, '\n') + 1
	if size == 0 && atEnd {
		return len(data)
	}
	return size
}

// Whole returns how many messages at the start of data are whole, and how many bytes they take up.
func (s Split) Whole(data []byte, atEnd bool) (count, size int) {
	for {
		next := s.FrameSize(data[size:], atEnd)
		if next == 0 {
			return count, size
		}
		count++
		size += next
	}
}

// Next is a [bufio.SplitFunc]. The message is nil only if there is none. It may overwrite its frame.
func (s Split) Next(data []byte, atEnd bool) (size int, message []byte, err error) {
	size = s.FrameSize(data, atEnd)
	switch {
	case size == 0 && atEnd && len(data) > 0:
		return 0, nil, fmt.Errorf("%w: the input ends before it does. Each needs 4 bytes of length, big-endian, and then that many", ErrMalformed)
	case size == 0:
		return 0, nil, nil
	case s == Length:
		return size, data[lengthBytes:size], nil
	}
	message, ended := bytes.CutSuffix(data[:size], []byte("\n"))
	if ended {
		message = bytes.TrimSuffix(message, []byte("\r"))
	}
	if s == Lines {
		return size, message, nil
	}
	decoded, err := base64.StdEncoding.AppendDecode(nil, message)
	if err != nil {
		return 0, nil, fmt.Errorf("%w: %w. Write each as one line of padded base64, as `base64 -w0` does", ErrMalformed, err)
	}
	return size, append(message[:0], decoded...), nil
}
