package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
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

func add[T any](s *stream, item T) {
	s.begin(muster.Cursor{})
	s.buf = appendJSON(s.buf, item)
	s.end()
}

func send[T any](s *stream, item T) error {
	add(s, item)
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
	recent := func(yield func(muster.Event) bool) {
		for e := range all {
			if !e.Time.Before(since) && !yield(e) {
				return
			}
		}
	}
	sendAll(out, recent, cancel)
}

// sendAll sends each item as it comes, and heartbeats in between. If the client has gone,
// it calls cancel, which must make the items end.
func sendAll[T any](out *stream, all iter.Seq[T], cancel context.CancelFunc) {
	items := make(chan T)
	go func() {
		defer close(items)
		for item := range all {
			items <- item
		}
	}()
	for {
		var err error
		select {
		case item, ok := <-items:
			if !ok {
				return
			}
			err = send(out, item)
		case <-time.After(time.Until(out.quietUntil)):
			err = out.beat()
		}
		if err != nil {
			cancel()
		}
	}
}
