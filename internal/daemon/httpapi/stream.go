package httpapi

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/muster/muster"
)

// stream writes JSON lines, or server-sent events.
type stream struct {
	w       http.ResponseWriter
	control *http.ResponseController
	sse     bool
	buf     []byte
}

const flushBytes = 64 << 10

// openStream sends the headers, which tells the client that the stream is live.
func openStream(w http.ResponseWriter, r *http.Request) *stream {
	s := &stream{w: w, control: http.NewResponseController(w), sse: strings.Contains(r.Header.Get("Accept"), "text/event-stream")}
	if w.Header().Set("Content-Type", "application/x-ndjson"); s.sse {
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
	if s.buf = append(s.buf, '\n'); s.sse {
		s.buf = append(s.buf, '\n')
	}
}

func (s *stream) flush() error {
	_ = s.control.SetWriteDeadline(time.Now().Add(writeTimeout))
	_, err := s.w.Write(s.buf)
	if s.buf = s.buf[:0]; cap(s.buf) > 4*flushBytes {
		s.buf = nil
	}
	return cmp.Or(err, s.control.Flush())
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
	events, out := s.node.Events(r.Context()), openStream(w, r)
	if r.Method == http.MethodHead {
		return
	}
	for e := range events {
		if !e.Time.Before(since) && send(out, e) != nil {
			return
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
	out, encoder := openStream(w, r), lineEncoder{asText: asText}
	if out.sse && start == muster.FromNow() {
		// Otherwise a browser that reconnects before the first message gets a new "now".
		out.buf = append(out.buf, "id: "+reader.Cursor().String()+"\n\n"...)
		_ = out.flush() // the next write fails too
	}
	for r.Method != http.MethodHead {
		m, err := reader.Next(r.Context())
		if err != nil {
			// Any other end is one to resume from.
			if !errors.Is(err, muster.ErrClosed) && r.Context().Err() == nil {
				_ = send(out, struct {
					Type string `json:"type"`
					failure
				}{"error", failure{classify(err)}})
			}
			return
		}
		out.begin(m.Cursor)
		out.buf = encoder.append(out.buf, m)
		out.end()
		if (!reader.Buffered() || len(out.buf) >= flushBytes) && out.flush() != nil {
			return
		}
	}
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
	switch start = muster.After(after); query.Get("from") {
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

// lineEncoder writes messages as JSON by hand. Those of a batch share most of
// their fields, and spelling an ID anew for each would cost more than all else.
type lineEncoder struct {
	asText bool
	last   muster.Message
	source []byte // the topic, from and epoch of last
	time   []byte
}

func (e *lineEncoder) append(buf []byte, m muster.Message) []byte {
	if e.source == nil || m.From != e.last.From || m.Epoch != e.last.Epoch {
		e.source = appendJSON(append(e.source[:0], `","topic":`...), m.Topic)
		if m.From != "" || m.Gap == nil {
			e.source = append(e.source, `,"from":"`+m.From.String()+`","epoch":"`+m.Epoch.String()+`"`...)
		}
	}
	if !m.Time.Equal(e.last.Time) {
		e.time = m.Time.UTC().AppendFormat(e.time[:0], time.RFC3339Nano)
	}
	e.last = muster.Message{From: m.From, Epoch: m.Epoch, Time: m.Time}

	if m.Gap != nil {
		buf, _ = m.Cursor.AppendText(append(buf, `{"type":"gap","cursor":"`...))
		if buf = append(buf, e.source...); m.Gap.Last > 0 {
			buf = strconv.AppendUint(append(buf, `,"first":`...), m.Gap.First, 10)
			buf = strconv.AppendUint(append(buf, `,"last":`...), m.Gap.Last, 10)
		}
		return append(buf, '}')
	}
	buf, _ = m.Cursor.AppendText(append(buf, `{"type":"message","cursor":"`...))
	buf = strconv.AppendUint(append(append(buf, e.source...), `,"seq":`...), m.Seq, 10)
	buf = append(append(buf, `,"time":"`...), e.time...)
	if e.asText && utf8.Valid(m.Data) {
		return append(appendJSON(append(buf, `","text":`...), string(m.Data)), '}')
	}
	return append(base64.StdEncoding.AppendEncode(append(buf, `","data":"`...), m.Data), `"}`...)
}
