package transfer

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// The bounds on the parts that a node is sending at once. Each holds a chunk in memory.
const (
	MaxServing     = 256
	MaxServingPeer = 64
)

// sendFor is how long a peer has to take a part.
const sendFor = 30 * time.Second

// Server answers requests for parts.
type Server struct {
	read func(from peer.ID, request Request, buf []byte) Status
	sent atomic.Uint64

	mu      sync.Mutex
	serving map[peer.ID]int
	total   int
}

// NewServer returns a server that has read fill a buffer with each part.
func NewServer(read func(from peer.ID, request Request, buf []byte) Status) *Server {
	return &Server{read: read, serving: map[peer.ID]int{}}
}

// Sent counts the bytes of the parts that have been sent.
func (s *Server) Sent() uint64 { return s.sent.Load() }

// Serve answers the requests on a stream, in turn. What goes wrong with the stream is the peer's to report.
func (s *Server) Serve(from peer.ID, stream Stream) {
	for {
		_ = stream.SetDeadline(time.Now().Add(sendFor))
		request, err := readRequest(stream)
		if errors.Is(err, io.EOF) {
			_ = stream.Close()
			return
		}
		if err != nil || s.answer(from, request, stream) != nil {
			_ = stream.Reset()
			return
		}
	}
}

func (s *Server) answer(from peer.ID, request Request, stream Stream) error {
	if !s.enter(from) {
		_, err := stream.Write([]byte{byte(Busy)})
		return err
	}
	defer s.leave(from)
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)

	answer := buf[:1+request.PartLength()]
	status := s.read(from, request, answer[1:])
	answer[0] = byte(status)
	if status != OK {
		answer = answer[:1]
	}
	s.sent.Add(uint64(len(answer) - 1))
	_, err := stream.Write(answer)
	return err
}

func (s *Server) enter(from peer.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.total == MaxServing || s.serving[from] == MaxServingPeer {
		return false
	}
	s.total++
	s.serving[from]++
	return true
}

func (s *Server) leave(from peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total--
	s.serving[from]--
	if s.serving[from] == 0 {
		delete(s.serving, from)
	}
}
