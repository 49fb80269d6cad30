package topic

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/replicator"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/wire"
)

const (
	// writeBytes is how much one topic sends before the next has its turn.
	writeBytes = 128 << 10
	// maxControl bounds a frame that is not a batch.
	maxControl = 2 << 20
	// maxDeclined bounds the refusals of topics that a peer has yet to read.
	maxDeclined = 4 * MaxTopics
	// bulkBytes in one read mean that the peer is sending batches, and not just heads.
	bulkBytes = 1 << 10
)

// Conn is the stream on which two nodes exchange all their topics.
type Conn interface {
	io.ReadWriter
	Reset() error
}

// session is one connection's part in all topics. It has a goroutine that reads and
// one that writes, and neither ever calls the disk or the validator.
type session struct {
	engine *Engine
	source replicator.Source
	conn   Conn
	heard  func()
	born   time.Time
	bulk   atomic.Int64 // its age when bulk last came
	run    batch.Run    // other publishers' batches, while more are in the middle of arriving

	monitor  sched.Monitor
	wake     sched.Signal
	ready    []*outlet // those with something to send, each at most once
	declined []string
	ended    bool
}

// Serve exchanges topics with a peer until the connection ends, or until ctx does.
// It calls heard whenever something arrives.
func (e *Engine) Serve(ctx context.Context, source replicator.Source, conn Conn, heard func()) error {
	s := &session{engine: e, source: source, conn: conn, heard: heard, born: e.cfg.Scheduler.Now()}
	s.monitor.Scheduler = e.cfg.Scheduler
	e.addSession(s)
	defer e.removeSession(s)

	s.monitor.Lock()
	defer s.monitor.Unlock()
	s.monitor.Spawn(func() { s.write(ctx) })
	var err error
	s.monitor.Unlocked(func() {
		err = s.read()
		_ = conn.Reset() // it has ended either way
	})
	s.ended = true
	s.wake.Fire()
	s.monitor.Join()
	return err
}

func (e *Engine) addSession(s *session) {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	wasAbsent := e.anyAbsent()
	e.sessions = append(e.sessions, s)
	for _, t := range e.sorted() {
		t.attach(s)
	}
	e.membersChanged(wasAbsent)
	e.cfg.OnProgress()
}

func (e *Engine) removeSession(s *session) {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	wasAbsent := e.anyAbsent()
	e.sessions = slices.DeleteFunc(e.sessions, func(other *session) bool { return other == s })
	e.membersChanged(wasAbsent)
	for _, t := range e.sorted() {
		t.detach(s)
	}
	e.cfg.OnProgress()
}

func (s *session) schedule(o *outlet) {
	s.monitor.Lock()
	defer s.monitor.Unlock()
	s.ready = append(s.ready, o)
	s.wake.Fire()
}

// decline tells the peer that this node does not follow a topic.
func (s *session) decline(name string) {
	s.monitor.Lock()
	defer s.monitor.Unlock()
	if len(s.declined) < maxDeclined {
		s.declined = append(s.declined, name)
	} else {
		s.ended = true
	}
	s.wake.Fire()
}

// write runs with the session's lock, which it releases to do anything.
func (s *session) write(ctx context.Context) {
	defer s.monitor.Unlocked(func() { _ = s.conn.Reset() }) // which ends the reading too
	var err error
	// An empty frame, so that the peer learns of the stream before any topic.
	s.monitor.Unlocked(func() { err = wire.Write(s.conn, &wire.Sync{}) })
	var outlets []*outlet
	for err == nil && !s.ended && ctx.Err() == nil {
		if len(s.ready)+len(s.declined) == 0 {
			s.monitor.Await(ctx, &s.wake)
			continue
		}
		outlets, s.ready = s.ready, outlets[:0]
		declined := s.declined
		s.declined = nil
		s.monitor.Unlocked(func() { err = s.send(declined, outlets) })
	}
}

func (s *session) send(declined []string, outlets []*outlet) error {
	pooled := batch.GetBuffer()
	defer batch.PutBuffer(pooled)
	w := frameWriter{conn: s.conn, buf: *pooled}
	// These go first: the topic may have been followed again since.
	for _, name := range declined {
		w.addFrame(&wire.Sync{Topic: name, Unfollow: true})
	}
	var few [8][]byte
	for _, o := range outlets {
		out := outgoing{batches: few[:0]}
		o.take(&out)
		for _, encoded := range out.batches {
			w.addBatch(encoded)
		}
		for _, frame := range out.frames {
			w.addFrame(frame)
		}
		if out.buffer != nil {
			batch.PutBuffer(out.buffer)
		}
		if len(w.buf) >= writeBytes {
			w.flush()
		}
		if w.err != nil {
			return w.err
		}
	}
	w.flush()
	return w.err
}

// frameWriter gathers frames into few writes. It keeps its first error.
type frameWriter struct {
	conn io.Writer
	buf  []byte
	err  error
}

func (w *frameWriter) addFrame(m *wire.Sync) {
	if w.err == nil {
		w.buf, w.err = wire.Append(w.buf, m)
	}
}

func (w *frameWriter) addBatch(encoded []byte) {
	w.buf = wire.AppendBatchPrefix(w.buf, len(encoded))
	if len(encoded) < writeBytes/2 {
		w.buf = append(w.buf, encoded...)
		return
	}
	w.flush()
	if w.err == nil {
		_, w.err = w.conn.Write(encoded)
	}
}

func (w *frameWriter) flush() {
	if w.err == nil && len(w.buf) > 0 {
		_, w.err = w.conn.Write(w.buf)
	}
	w.buf = w.buf[:0]
}

// Read reads the connection, and notes signs of life and of work. On a slow link,
// one batch can take longer than a source is waited for.
func (s *session) Read(p []byte) (int, error) {
	n, err := s.conn.Read(p)
	if n > 0 {
		s.heard()
	}
	if n >= bulkBytes {
		s.bulk.Store(int64(s.monitor.Now().Sub(s.born)))
	}
	return n, err
}

func (s *session) lastBulk() time.Time { return s.born.Add(time.Duration(s.bulk.Load())) }

func (s *session) read() error {
	in := bufio.NewReaderSize(s, 4<<10)
	defer s.endRun()
	for {
		if in.Buffered() == 0 {
			s.endRun()
		}
		// An idle connection holds no buffer.
		if _, err := in.Peek(1); err != nil {
			return err
		}
		if err := s.readFrame(in); err != nil {
			return err
		}
	}
}

func (s *session) readFrame(in *bufio.Reader) error {
	buffer := batch.GetBuffer()
	frame, err := wire.ReadFrame(in, *buffer, wire.MaxFrame)
	if err != nil && !errors.Is(err, wire.ErrTooLarge) {
		batch.PutBuffer(buffer)
		return err
	}
	kept := false
	if err == nil {
		kept, err = s.handle(frame, buffer)
	}
	if !kept {
		batch.PutBuffer(buffer)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrProtocol, err)
	}
	return nil
}

// handle takes in a frame, and reports whether a topic has kept its buffer.
func (s *session) handle(frame []byte, buffer *[]byte) (kept bool, err error) {
	encoded, err := wire.Field(frame, 1)
	if err != nil {
		return false, err
	}
	if encoded == nil {
		s.endRun() // a frame speaks of the batches before it
		return false, s.handleControl(frame)
	}
	// A small batch is copied, so that it does not tie up a whole buffer.
	if len(encoded) <= store.SmallBody {
		encoded = slices.Clone(encoded)
		buffer = nil
	}
	b, err := batch.Decode(encoded)
	if err != nil {
		return false, err
	}
	if buffer != nil || b.Stream.Publisher == s.source.Peer {
		s.endRun()
		return s.deliver(b, nil, buffer) && buffer != nil, nil
	}
	for !s.run.Extend(b) {
		s.endRun()
	}
	return false, nil
}

func (s *session) endRun() {
	for _, b := range s.run.Batches {
		s.deliver(b, &s.run, nil)
	}
	s.run = batch.Run{}
}

func (s *session) deliver(b batch.Batch, run *batch.Run, buffer *[]byte) (kept bool) {
	t := s.engine.Get(b.Topic)
	return t != nil && !t.plain && t.receive(s.source, b, run, buffer)
}

func (s *session) handleControl(frame []byte) error {
	if len(frame) > maxControl {
		return wire.ErrTooLarge
	}
	var m wire.Sync
	if err := proto.Unmarshal(frame, &m); err != nil {
		return err
	}
	if len(m.GetTopic()) > MaxName {
		return errors.New("a topic's name is too long")
	}
	if t := s.topicOf(&m); t != nil {
		return t.control(s.source, &m)
	}
	return nil
}

// topicOf returns the topic that a frame is for, or else declines it if it asks.
// The engine's lock keeps that refusal from overtaking a follow of this node's.
func (s *session) topicOf(m *wire.Sync) *Topic {
	e, name := s.engine, m.GetTopic()
	e.monitor.Lock()
	defer e.monitor.Unlock()
	t := e.topics[name]
	switch {
	case t != nil && !t.plain:
		return t
	case !m.GetFollow():
	case t == nil && !e.closed && len(e.topics) < MaxTopics && e.hasFolder(name) && !errors.Is(e.folders[store.Folder(e.root(false), name)], store.ErrNewer):
		// The log is here, though its name could not be read. "No" would be a lie.
		e.add(name, true)
	default:
		s.decline(name)
	}
	return nil
}
