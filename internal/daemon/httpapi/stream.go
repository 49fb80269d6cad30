package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/muster/muster"
)

// stream writes JSON lines, or server-sent events.
type stream struct {
	w       http.ResponseWriter
	control *http.ResponseController
	sse     bool
	buf     []byte
	// quietUntil is when a heartbeat is due, unless something else is sent first.
	quietUntil time.Time
	heartbeat  time.Duration
}

const (
	flushBytes = 64 << 10
	// heartbeatAfter keeps a proxy from taking an idle stream for a dead one.
	heartbeatAfter = 15 * time.Second
)

// openStream sends the headers, which tells the client that the stream is live.
func openStream(w http.ResponseWriter, r *http.Request, heartbeat time.Duration) *stream {
	s := &stream{w: w, control: http.NewResponseController(w), heartbeat: heartbeat, quietUntil: time.Now().Add(heartbeat)}
	s.sse = strings.Contains(r.Header.Get("Accept"), "text/event-stream")
	w.Header().Set("Content-Type", "application/x-ndjson")
	if s.sse {
		w.Header().Set("Content-Type", "text/event-stream")
	}
	w.Header().Set("X-Accel-Buffering", "no")
	w.WriteHeader(http.StatusOK)
	_ = s.control.SetReadDeadline(time.Time{})
	_ = s.control.Flush()
	return s
}

func (s *stream) begin(id muster.Cursor) {
	if !s.sse {
		return
	}
	if id != (muster.Cursor{}) {
		s.buf, _ = id.AppendText(append(s.buf, "id: "...))
		s.buf = append(s.buf, '\n')
	}
	s.buf = append(s.buf, "data: "...)
}

func (s *stream) end() {
	s.buf = append(s.buf, '\n')
	if s.sse {
		s.buf = append(s.buf, '\n')
	}
}

func (s *stream) flush() error {
	now := time.Now()
	s.quietUntil = now.Add(s.heartbeat)
	_ = s.control.SetWriteDeadline(now.Add(writeTimeout))
	_, err := s.w.Write(s.buf)
	s.buf = s.buf[:0]
	if cap(s.buf) > 4*flushBytes {
		s.buf = nil
	}
	return cmp.Or(err, s.control.Flush())
}

// Write adds to the line that has been begun, and sends what has gathered.
func (s *stream) Write(p []byte) (int, error) {
	s.buf = append(s.buf, p...)
	if len(s.buf) < flushBytes {
		return len(p), nil
	}
	return len(p), s.flush()
}

// beat sends a heartbeat if the stream has been idle.
func (s *stream) beat() error {
	if time.Now().Before(s.quietUntil) {
		return nil
	}
	if s.sse {
		s.buf = append(s.buf, ": heartbeat\n\n"...)
	} else {
		s.buf = append(s.buf, `{"type":"heartbeat"}`+"\n"...)
	}
	return s.flush()
}

func send[T any](s *stream, item T) error {
	s.begin(muster.Cursor{})
	s.buf = appendJSON(s.buf, item)
	s.end()
	return s.flush()
}

func appendJSON[T any](buf []byte, item T) []byte {
	text, _ := json.Marshal(item) // none of our types can fail it
	return append(buf, text...)
}

func (s *Server) events(w http.ResponseWriter, r *http.Request) {
	var since time.Time
	switch from := r.URL.Query().Get("from"); from {
	case "", "now":
		since = time.Now()
	case "oldest":
	default:
		fail(w, invalid("from %.40q: give now or oldest", from))
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	all, out := s.node.Events(ctx), openStream(w, r, s.heartbeat)
	if r.Method == http.MethodHead {
		return
	}
	events := make(chan muster.Event)
	go func() {
		defer close(events)
		for e := range all {
			events <- e
		}
	}()
	// After an error, this goes on only until the goroutine has seen ctx end.
	for {
		var err error
		select {
		case e, ok := <-events:
			if !ok {
				return
			} else if !e.Time.Before(since) {
				err = send(out, e)
			}
		case <-time.After(time.Until(out.quietUntil)):
			err = out.beat()
		}
		if err != nil {
			cancel()
		}
	}
}

func (s *Server) subscribe(w http.ResponseWriter, r *http.Request) {
	start, asText, err := readOptions(r)
	var reader *muster.Reader
	if err == nil {
		reader, err = s.node.NewReader(r.Context(), r.PathValue("topic"), start)
	}
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Muster-Cursor", reader.Cursor().String())
	out := openStream(w, r, s.heartbeat)
	if out.sse && start == muster.FromNow() {
		// Otherwise a browser that reconnects before the first message gets a new "now".
		out.buf = append(out.buf, "id: "+reader.Cursor().String()+"\n\n"...)
		_ = out.flush() // the next write fails too
	}
	if r.Method == http.MethodHead {
		return
	}
	encoder := lineEncoder{asText: asText}
	for err == nil {
		// One context serves many messages, and ends when a heartbeat may be due.
		ctx, cancel := context.WithDeadline(r.Context(), out.quietUntil)
		err = out.copyMessages(ctx, reader, &encoder)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) && r.Context().Err() == nil {
			err = out.beat()
		}
	}
	// Any other end is one to resume from.
	if errors.Is(err, muster.ErrCursor) || errors.Is(err, muster.ErrUnfollowed) {
		_ = send(out, struct {
			Type string `json:"type"`
			failure
		}{"error", failure{classify(err)}})
	}
}

// copyMessages sends a reader's messages until there is an error.
func (s *stream) copyMessages(ctx context.Context, reader *muster.Reader, encoder *lineEncoder) error {
	for {
		m, body, err := reader.NextStream(ctx)
		if err != nil {
			if len(s.buf) > 0 {
				return cmp.Or(s.flush(), err)
			}
			return err
		}
		s.begin(m.Cursor)
		if body == nil {
			s.buf = encoder.append(s.buf, m)
		} else if err := s.copyLarge(encoder, m, body); err != nil {
			// The line cannot be ended. A broken connection says so to any client.
			panic(http.ErrAbortHandler)
		}
		s.end()
		if !reader.Buffered() || len(s.buf) >= flushBytes {
			if err := s.flush(); err != nil {
				return err
			}
		}
	}
}

// copyLarge sends a message piece by piece from the disk, so that a client which
// stops reading holds up one piece and not the whole of it.
func (s *stream) copyLarge(encoder *lineEncoder, m muster.Message, body *io.SectionReader) error {
	s.buf = encoder.appendHead(s.buf, m)
	return encoder.writeBody(s, body)
}

func readOptions(r *http.Request) (start muster.ReadOption, asText bool, err error) {
	query := r.URL.Query()
	if encoding := query.Get("encoding"); encoding != "" && encoding != "text" && encoding != "base64" {
		return start, false, invalid("encoding %.40q: give text or base64", encoding)
	}
	// A browser that reconnects repeats its URL, so its header must win.
	var after muster.Cursor
	if err := after.UnmarshalText([]byte(cmp.Or(r.Header.Get("Last-Event-ID"), query.Get("after")))); err != nil {
		return start, false, err
	}
	start = muster.After(after)
	switch query.Get("from") {
	case "", "oldest":
	case "now":
		if after == (muster.Cursor{}) {
			start = muster.FromNow()
		}
	default:
		return start, false, invalid("from %.40q: give now or oldest, or resume with after=CURSOR", query.Get("from"))
	}
	return start, query.Get("encoding") == "text", nil
}
