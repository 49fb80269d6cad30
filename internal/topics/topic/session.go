package topic

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/topics/catchup"
	"github.com/muster/muster/internal/wire"
)

const (
	// writeBytes is how much one topic sends before the next has its turn.
	writeBytes = 128 << 10
	// maxControl bounds a frame that is not a batch.
	maxControl = 2 << 20
)

// Conn is the stream on which two nodes exchange all their topics.
type Conn interface {
	io.ReadWriter
	Reset() error
}

// session is one connection's part in all topics.
type session struct {
	engine *Engine
	source catchup.Source
	conn   Conn
	wake   chan struct{}
	born   time.Time
	bulk   atomic.Int64 // its age when a full packet last came

	mu       sync.Mutex
	ready    []*feed // those with something to send, each at most once
	declined []string
	flooded  bool
}

// Serve exchanges topics with a peer until the connection or ctx ends. It calls
// heard whenever something arrives.
func (e *Engine) Serve(ctx context.Context, source catchup.Source, conn Conn, heard func()) error {
	s := &session{engine: e, source: source, conn: conn, born: time.Now(), wake: make(chan struct{}, 1)}
	e.mu.Lock()
	e.sessions[s] = struct{}{}
	for _, t := range e.topics {
		t.attach(s)
	}
	e.mu.Unlock()
	e.cfg.OnProgress()

	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		s.write(ctx)
		_ = conn.Reset()
	})
	err := s.read(heard)
	cancel()
	_ = conn.Reset()
	wg.Wait()

	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.sessions, s)
	for _, t := range e.topics {
		t.detach(s)
	}
	return err
}

func (s *session) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *session) schedule(f *feed) {
	s.mu.Lock()
	s.ready = append(s.ready, f)
	s.mu.Unlock()
	s.signal()
}

// decline tells the peer that this node does not follow a topic.
func (s *session) decline(name string) {
	s.mu.Lock()
	if s.flooded = s.flooded || len(s.declined) >= 4*MaxTopics; !s.flooded {
		s.declined = append(s.declined, name)
	}
	s.mu.Unlock()
	s.signal()
}

func (s *session) write(ctx context.Context) {
	// An empty frame, so that the peer learns of the stream before any topic.
	if wire.Write(s.conn, &wire.Sync{}) != nil {
		return
	}
	var feeds []*feed
	for {
		select {
		case <-s.wake:
		case <-ctx.Done():
			return
		}
		s.mu.Lock()
		feeds, s.ready = s.ready, feeds[:0]
		declined, flooded := s.declined, s.flooded
		s.declined = nil
		s.mu.Unlock()
		if flooded || s.send(declined, feeds) != nil {
			return
		}
	}
}

func (s *session) send(declined []string, feeds []*feed) (err error) {
	pooled := buffers.Get().(*[]byte)
	defer buffers.Put(pooled)
	buf := (*pooled)[:0]
	// These go first: the topic may have been followed again since.
	for _, name := range declined {
		if buf, err = wire.Append(buf, &wire.Sync{Topic: name, Unfollow: true}); err != nil {
			return err
		}
	}
	for i := 0; i < len(feeds) || len(buf) > 0; i++ {
		if i < len(feeds) {
			if buf, err = feeds[i].fill(buf); err != nil {
				return err
			}
		}
		if len(buf) >= writeBytes || len(buf) > 0 && i >= len(feeds)-1 {
			if _, err = s.conn.Write(buf); err != nil {
				return err
			}
			buf = (*pooled)[:0]
		}
	}
	return nil
}

func (s *session) read(heard func()) error {
	in := bufio.NewReaderSize(noting{s, heard}, 4<<10)
	for {
		// An idle connection holds no buffer.
		if _, err := in.Peek(1); err != nil {
			return err
		}
		buf := buffers.Get().(*[]byte)
		frame, err := wire.ReadFrame(in, *buf, wire.MaxFrame)
		broke := errors.Is(err, wire.ErrTooLarge) || err == nil
		if err == nil {
			err = s.handle(frame)
		}
		if buffers.Put(buf); err != nil && broke {
			return fmt.Errorf("%w: %w", ErrProtocol, err)
		} else if err != nil {
			return err
		}
	}
}

func (s *session) handle(frame []byte) error {
	encoded, err := wire.Field(frame, 1)
	switch {
	case err != nil:
		return err
	case encoded != nil:
		return s.receive(encoded)
	case len(frame) > maxControl:
		return wire.ErrTooLarge
	}
	var m wire.Sync
	if err := proto.Unmarshal(frame, &m); err != nil {
		return err
	}
	if len(m.GetTopic()) > MaxName {
		return errors.New("a topic's name is too long")
	}
	// The read lock keeps a refusal from overtaking a Follow of this node's.
	s.engine.mu.RLock()
	t := s.engine.topics[m.GetTopic()]
	if (t == nil || t.plain) && m.GetFollow() {
		s.decline(m.GetTopic())
	}
	s.engine.mu.RUnlock()
	if t == nil || t.plain {
		return nil
	}
	return t.control(s.source, &m)
}

// noting reads the connection, and notes signs of life and of work. On a slow
// link, one batch can take longer than a source is waited for.
type noting struct {
	session *session
	heard   func()
}

func (n noting) Read(p []byte) (int, error) {
	count, err := n.session.conn.Read(p)
	if count > 0 {
		n.heard()
	}
	if count >= 1<<10 {
		n.session.bulk.Store(int64(time.Since(n.session.born)))
	}
	return count, err
}

func (s *session) lastBulk() time.Time { return s.born.Add(time.Duration(s.bulk.Load())) }
