package httpapi

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/daemon/setting"
	"github.com/muster/muster/internal/pattern"
)

// subscription is what a request's query and headers ask for.
type subscription struct {
	options []muster.ReadOption
	asText  bool
	// isRelative is set if the same request would start somewhere else a moment later.
	isRelative  bool
	untilEnd    bool
	reliesOnEnd bool
}

func parseSubscription(r *http.Request) (sub subscription, err error) {
	query := r.URL.Query()
	encoding := query.Get("encoding")
	if encoding != "" && encoding != "text" && encoding != "base64" {
		return sub, invalid("encoding %.40q: give text or base64", encoding)
	}
	sub.asText = encoding == "text"

	start, err := parseStart(query)
	if err != nil {
		return sub, err
	}
	// A browser that reconnects repeats its URL, so its header must win, and any cursor over a start.
	cursor := query.Get("after")
	if !query.Has("reader") {
		cursor = cmp.Or(r.Header.Get("Last-Event-ID"), cursor)
	}
	var after muster.Cursor
	if err := after.UnmarshalText([]byte(cursor)); err != nil {
		return sub, err
	}
	if cursor != "" {
		start = muster.After(after)
	}
	sub.options = []muster.ReadOption{start}
	sub.isRelative = start != muster.After(after)

	if query.Has("until") {
		if query.Get("until") != "end" {
			return sub, invalid("until %.40q: give until=end, or leave it out to go on reading", query.Get("until"))
		}
		sub.untilEnd = true
		sub.options = append(sub.options, muster.UntilEnd())
	}
	sub.reliesOnEnd = sub.untilEnd || query.Has("last") && cursor == ""
	if query.Has("reader") {
		if r.Method == http.MethodHead {
			return sub, invalid("HEAD would take the reader over from its program; GET /v1/readers shows its place")
		}
		sub.options = append(sub.options, muster.Named(query.Get("reader")))
	}
	if roleOf(r) < full {
		sub.options = append(sub.options, muster.IfFollowed())
	}
	return sub, nil
}

func parseStart(query url.Values) (start muster.ReadOption, err error) {
	from := query.Get("from")
	switch {
	case query.Has("since") && query.Has("last"), from != "" && (query.Has("since") || query.Has("last")):
		return start, invalid("from, since and last each say where to start; give one of them")
	case query.Has("since"):
		since, err := parseSince(query.Get("since"))
		return muster.Since(since), err
	case query.Has("last"):
		last, err := strconv.Atoi(query.Get("last"))
		if err != nil || last < 0 {
			return start, invalid("last %.40q: give a number of messages, 0 or more", query.Get("last"))
		}
		return muster.Last(last), nil
	case from == "now":
		return muster.FromNow(), nil
	case from != "" && from != "oldest":
		return start, invalid("from %.40q: give now or oldest, or resume with after=CURSOR", from)
	}
	return start, nil
}

func parseSince(text string) (time.Time, error) {
	// The + of a time zone arrives as a space unless the client has escaped it.
	if at, err := time.Parse(time.RFC3339, strings.ReplaceAll(text, " ", "+")); err == nil {
		return at, nil
	}
	ago, err := setting.ParseDuration(text)
	if err != nil || strings.ContainsAny(text, "-:") {
		return time.Time{}, invalid("since %.40q: give how long ago, such as 5m or 2d, or a time with its zone, such as 2026-01-31T12:00:00Z", text)
	}
	return time.Now().Add(-ago), nil
}

// lastLine is what ends a stream for good.
type lastLine struct {
	Type string `json:"type"`
	failure
}

func (s *Server) subscribe(w http.ResponseWriter, r *http.Request) {
	sub, err := parseSubscription(r)
	var reader *muster.Reader
	if err == nil {
		reader, err = s.node.NewReader(r.Context(), r.PathValue("topic"), sub.options...)
	}
	// To find the start may have taken long.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout))
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Muster-Cursor", reader.Cursor().String())
	if lease := reader.Lease(); lease != "" {
		w.Header().Set("Muster-Lease", lease)
	}
	if doubt := s.doubtAbout(r.PathValue("topic"), sub); doubt != "" {
		w.Header().Set("Muster-Incomplete", doubt)
	}
	out := openStream(w, r, s.heartbeat)
	if out.sse && sub.isRelative {
		// Otherwise a browser that reconnects before the first message gets a new "now".
		out.buf = append(out.buf, "id: "+reader.Cursor().String()+"\n\n"...)
		_ = out.flush() // the next write fails too
	}
	if r.Method == http.MethodHead {
		return
	}
	encoder := lineEncoder{asText: sub.asText}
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
	switch {
	case errors.Is(err, io.EOF):
		_ = send(out, lastLine{Type: "end"})
		return
	case errors.Is(err, muster.ErrCursor), errors.Is(err, muster.ErrUnfollowed), errors.Is(err, muster.ErrReaderTaken):
		_ = send(out, lastLine{"error", failure{classify(err)}})
	}
	if sub.untilEnd {
		// A script would take a stream that ends in good order for the whole topic.
		panic(http.ErrAbortHandler)
	}
}

// doubtAbout says why the end of this node's log may not be that of the topic, to a caller that relies on it.
func (s *Server) doubtAbout(topic string, sub subscription) string {
	if !sub.reliesOnEnd {
		return ""
	}
	isCovered := func(name string) bool { return pattern.Matches(topic, name) }
	isAbsentFollower := func(m muster.Member) bool { return m.State != "alive" && slices.ContainsFunc(m.Topics, isCovered) }
	switch {
	case slices.ContainsFunc(s.node.Members(), isAbsentFollower):
		return "a member that follows the topic is out of reach, and may have newer messages"
	case !s.node.Ready():
		return "the node is not ready, and others may have newer messages"
	}
	return ""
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
