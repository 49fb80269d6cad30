package p2p

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/multiformats/go-multistream"
)

// awaitOpening waits until the dialer shows whether it is a Muster node. It returns
// that node's stream for the handshake, or nil for a plain peer. Any other stream
// that it takes from the connection is kept for the swarm.
//
// A Muster node names its protocol on its first stream, and opens no other until it is
// answered. A go-libp2p program may leave its first stream silent until identify has
// finished on the second. So a second stream also shows that the dialer is a plain peer.
func (l *Link) awaitOpening() (network.MuxedStream, error) {
	stream, err := l.CapableConn.AcceptStream()
	if err != nil {
		return nil, err
	}
	first := &peekedStream{MuxedStream: stream, peeked: make(chan struct{})}
	type proposal struct {
		protocol string
		err      error
	}
	proposed := make(chan proposal, 1)
	l.host.wg.Go(func() {
		protocol, err := first.peek()
		// A stream that the dialer has given up shows nothing, so the next one has to.
		if !errors.Is(err, network.ErrReset) {
			proposed <- proposal{protocol, err}
		}
	})
	// An accept cannot be called off, so the swarm gets its result whoever the dialer is.
	second := sync.OnceValues(l.CapableConn.AcceptStream)
	opened := make(chan error, 1)
	l.host.wg.Go(func() {
		_, err := second()
		opened <- err
	})

	select {
	case p := <-proposed:
		if p.err != nil {
			return nil, p.err
		}
		if strings.HasPrefix(p.protocol, "/muster/link/") {
			l.taken = []acceptFunc{second}
			return first, nil
		}
	case err := <-opened:
		if err != nil {
			return nil, err
		}
	}
	l.taken = []acceptFunc{func() (network.MuxedStream, error) { return first, nil }, second}
	return nil, nil
}

type acceptFunc func() (network.MuxedStream, error)

// AcceptStream first gives the swarm the streams that awaitOpening took.
// The swarm calls it from one goroutine.
func (l *Link) AcceptStream() (network.MuxedStream, error) {
	if len(l.taken) == 0 {
		return l.CapableConn.AcceptStream()
	}
	accept := l.taken[0]
	l.taken = l.taken[1:]
	return accept()
}

// multistreamHeader is what each side sends first on a stream: a length, an ID and a newline.
const multistreamHeader = "\x13" + multistream.ProtocolID + "\n"

// peekedStream can be negotiated as if peek had neither read from it nor written to it.
type peekedStream struct {
	network.MuxedStream
	seen    bytes.Buffer
	skipped int           // how many bytes of the header Write has left out
	peeked  chan struct{} // closed once peek has returned
}

// peek returns the first protocol that the stream proposes.
func (s *peekedStream) peek() (string, error) {
	defer close(s.peeked)
	// Some dialers, py-libp2p among them, name no protocol until they have the header. One that
	// only sends may have closed its reading side, so a failed write is left for the read to show.
	_, _ = io.WriteString(s.MuxedStream, multistreamHeader)
	tee := io.TeeReader(s.MuxedStream, &s.seen)
	// The first token is the dialer's header.
	if _, err := multistream.ReadNextToken[string](tee); err != nil {
		return "", err
	}
	return multistream.ReadNextToken[string](tee)
}

func (s *peekedStream) Read(p []byte) (int, error) {
	<-s.peeked
	if s.seen.Len() > 0 {
		return s.seen.Read(p)
	}
	return s.MuxedStream.Read(p)
}

// Write leaves out the header, which peek sends.
func (s *peekedStream) Write(p []byte) (int, error) {
	if s.skipped == len(multistreamHeader) {
		return s.MuxedStream.Write(p)
	}
	skip := min(len(p), len(multistreamHeader)-s.skipped)
	s.skipped += skip
	n, err := s.MuxedStream.Write(p[skip:])
	return skip + n, err
}
