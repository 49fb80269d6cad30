// Package rpc is request and reply between two nodes, each on a stream of its
// own. Of Muster's packages it imports text and wire.
package rpc

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/wire"
)

// The bounds on requests.
const (
	MaxInFlight = 256
	MaxTimeout  = 10 * time.Minute
	// How long a peer has to send its request, and to take the reply.
	transferTimeout = 30 * time.Second
	envelope        = 1 << 10
)

// Errors that callers tell apart.
var (
	ErrUnknownService = errors.New("no such service")
	ErrHandler        = errors.New("the service failed")
	ErrBusy           = errors.New("the node is answering too many requests; try again")
	ErrBroken         = errors.New("the stream broke off")
	ErrTooLarge       = errors.New("the message is too large")
)

// Handler answers one request.
type Handler func(ctx context.Context, from peer.ID, request []byte) ([]byte, error)

// Server holds a node's services.
type Server struct {
	maxBody int
	ctx     context.Context
	cancel  context.CancelFunc

	mu       sync.Mutex
	handlers map[string]Handler
	inFlight int
	draining bool
	idle     chan struct{} // closed when it is draining and has nothing in flight
}

// NewServer returns a server whose only service is ping.
func NewServer(maxBody int) *Server {
	s := &Server{maxBody: maxBody, idle: make(chan struct{}), handlers: map[string]Handler{
		"ping": func(_ context.Context, _ peer.ID, request []byte) ([]byte, error) { return request, nil },
	}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Handle sets a service's handler, or removes it if that is nil.
func (s *Server) Handle(service string, handler Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers[service] = handler
	if handler == nil {
		delete(s.handlers, service)
	}
}

// Services returns the names that have a handler, sorted.
func (s *Server) Services() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.handlers))
}

func (s *Server) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining || s.inFlight == MaxInFlight {
		return false
	}
	s.inFlight++
	return true
}

func (s *Server) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlight--
	if s.draining && s.inFlight == 0 {
		close(s.idle)
	}
}

// Drain refuses new requests, and lets those under way finish until ctx ends.
// Then it cancels them.
func (s *Server) Drain(ctx context.Context) {
	defer s.cancel()
	s.mu.Lock()
	s.draining = true
	if s.inFlight == 0 {
		close(s.idle)
	}
	s.mu.Unlock()
	select {
	case <-s.idle:
	case <-ctx.Done():
	}
}

// Serve answers the request on a stream.
func (s *Server) Serve(stream network.Stream) {
	defer stream.Close()
	_ = stream.SetDeadline(time.Now().Add(transferTimeout))
	if !s.enter() {
		_ = wire.Write(stream, &wire.Reply{Failure: wire.Failure_FAILURE_BUSY})
		return
	}
	defer s.leave()
	var request wire.Request
	if err := wire.Read(bufio.NewReader(stream), &request, s.maxBody+envelope); errors.Is(err, wire.ErrTooLarge) {
		_ = wire.Write(stream, s.tooLarge())
		return
	} else if err != nil {
		_ = stream.Reset()
		return
	}
	timeout := time.Duration(request.GetTimeout())
	if timeout <= 0 || timeout > MaxTimeout {
		timeout = MaxTimeout
	}
	ctx, cancel := context.WithTimeout(s.ctx, timeout)
	defer cancel()
	_ = stream.SetDeadline(time.Now().Add(timeout + transferTimeout))
	// The caller closes its side when it has the reply, or has given up.
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		_, _ = stream.Read(make([]byte, 1))
		cancel()
	}()
	reply := s.answer(ctx, stream.Conn().RemotePeer(), &request)
	_ = stream.SetDeadline(time.Now().Add(transferTimeout))
	_ = wire.Write(stream, reply)
	<-gone
}

func (s *Server) tooLarge() *wire.Reply {
	return &wire.Reply{Failure: wire.Failure_FAILURE_TOO_LARGE, Error: fmt.Sprintf("that node's limit is %d bytes", s.maxBody)}
}

func (s *Server) answer(ctx context.Context, from peer.ID, request *wire.Request) (reply *wire.Reply) {
	s.mu.Lock()
	handler := s.handlers[request.GetService()]
	s.mu.Unlock()
	if handler == nil {
		return &wire.Reply{Failure: wire.Failure_FAILURE_UNKNOWN_SERVICE}
	}
	// A peer's request must not be able to take the node down.
	defer func() {
		if cause := recover(); cause != nil {
			reply = &wire.Reply{Failure: wire.Failure_FAILURE_HANDLER, Error: text.Clip(fmt.Sprint("panic: ", cause), envelope)}
		}
	}()
	body, err := handler(ctx, from, request.GetBody())
	switch {
	case err != nil:
		return &wire.Reply{Failure: wire.Failure_FAILURE_HANDLER, Error: text.Clip(err.Error(), envelope)}
	case len(body) > s.maxBody:
		return s.tooLarge()
	}
	return &wire.Reply{Body: body}
}

// CallLocal sends a request to this very node.
func (s *Server) CallLocal(ctx context.Context, self peer.ID, service string, body []byte) ([]byte, error) {
	if !s.enter() {
		return nil, ErrBusy
	}
	defer s.leave()
	return result(service, s.answer(ctx, self, &wire.Request{Service: service, Body: body}))
}

// Call sends a request on a new stream, and closes that.
func Call(ctx context.Context, stream network.Stream, service string, body []byte, maxReply int) ([]byte, error) {
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	request := &wire.Request{Service: service, Body: body}
	if deadline, ok := ctx.Deadline(); ok {
		// A little over, so that the caller's own deadline is the one it sees.
		request.Timeout = int64(time.Until(deadline) + time.Second)
	}
	// A refusal can come while the write waits for a window that will never open.
	var writing sync.WaitGroup
	writing.Go(func() { _ = wire.Write(stream, request) }) // if it fails, so does the read
	var reply wire.Reply
	err := wire.Read(bufio.NewReader(stream), &reply, maxReply+2*envelope)
	if err != nil || reply.GetFailure() != wire.Failure_FAILURE_NONE {
		_ = stream.Reset()
	}
	writing.Wait()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if errors.Is(err, wire.ErrTooLarge) || len(reply.GetBody()) > maxReply {
		return nil, fmt.Errorf("%w: the reply is over this node's limit of %d bytes", ErrTooLarge, maxReply)
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBroken, err)
	}
	return result(service, &reply)
}

func result(service string, reply *wire.Reply) ([]byte, error) {
	detail := text.Printable(text.Clip(reply.GetError(), envelope))
	switch reply.GetFailure() {
	case wire.Failure_FAILURE_NONE:
		return reply.GetBody(), nil
	case wire.Failure_FAILURE_UNKNOWN_SERVICE:
		return nil, fmt.Errorf("%w as %.140q on that node", ErrUnknownService, service)
	case wire.Failure_FAILURE_BUSY:
		return nil, ErrBusy
	case wire.Failure_FAILURE_TOO_LARGE:
		return nil, fmt.Errorf("%w: %s", ErrTooLarge, detail)
	}
	return nil, fmt.Errorf("%w: %s", ErrHandler, detail)
}
