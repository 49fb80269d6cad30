// Package transfer moves documents between nodes. A [Server] hands out parts of them, on
// streams of their own, so that they hold up nothing else on the connection. A [Client] reads
// a document from all its holders at once, and checks each chunk before it hands it on.
//
// Of Muster's packages it imports chunks, store and wire.
package transfer

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/wire"
)

const (
	maxRequest = 256
	// Each slice of a part must pass within idleFor. That takes a link of 7 kB/s.
	slice   = 32 << 10
	idleFor = 5 * time.Second
)

// Stream is a stream of the documents' protocol.
type Stream interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
	Reset() error
}

// Request names a part of a document: a chunk, or a piece of its manifest.
type Request struct {
	chunks.Identity
	Index      int
	OfManifest bool
	// Check asks the holder to check its own copy of the part.
	Check bool
}

// PartLength returns the size of the part.
func (r Request) PartLength() int {
	if r.OfManifest {
		return min(r.ManifestLength()-int(chunks.Offset(r.Index)), chunks.Size)
	}
	return r.Length(r.Index)
}

func pieces(id chunks.Identity) int { return (id.ManifestLength() + chunks.Size - 1) / chunks.Size }

func (r Request) message() *wire.PartRequest {
	return &wire.PartRequest{Hash: r.Hash[:], Manifest: r.Manifest[:], Size: r.Size, Index: uint32(r.Index), OfManifest: r.OfManifest, Check: r.Check}
}

func readRequest(from io.Reader) (Request, error) {
	var m wire.PartRequest
	if err := wire.Read(from, &m, maxRequest); err != nil {
		return Request{}, err
	}
	id, err := chunks.NewIdentity(m.GetHash(), m.GetManifest(), m.GetSize())
	if err != nil {
		return Request{}, err
	}
	count := id.Count()
	if m.GetOfManifest() {
		count = pieces(id)
	}
	if m.GetIndex() >= uint32(count) {
		return Request{}, errors.New("the document has no such part")
	}
	return Request{Identity: id, Index: int(m.GetIndex()), OfManifest: m.GetOfManifest(), Check: m.GetCheck()}, nil
}

// Status is the first byte of an answer. Each but OK is an error.
type Status byte

// The statuses.
const (
	OK Status = iota
	Lacking
	Forbidden
	Busy
	Damaged
)

func (s Status) Error() string {
	switch s {
	case Lacking:
		return "it does not have that part"
	case Forbidden:
		return "it knows of no put that is for this node"
	case Busy:
		return "it is busy"
	case Damaged:
		return "its copy is damaged"
	}
	return fmt.Sprintf("it answered with the status %d", byte(s))
}

// buffer has room for a status and a part.
type buffer [1 + chunks.Size]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// ask fetches one part into buf. It returns when the first byte of the answer came.
func ask(stream Stream, request Request, buf []byte) (answered time.Time, err error) {
	_ = stream.SetDeadline(time.Now().Add(idleFor)) // a stream that is broken fails its next call
	if err := wire.Write(stream, request.message()); err != nil {
		return answered, err
	}
	var status [1]byte
	if _, err := io.ReadFull(stream, status[:]); err != nil {
		return answered, err
	}
	answered = time.Now()
	if Status(status[0]) != OK {
		return answered, Status(status[0])
	}
	for at := 0; at < len(buf); at += slice {
		_ = stream.SetDeadline(time.Now().Add(idleFor))
		if _, err := io.ReadFull(stream, buf[at:min(at+slice, len(buf))]); err != nil {
			return answered, err
		}
	}
	return answered, nil
}
