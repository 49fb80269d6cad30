package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"time"
)

// Line is one line of a topic's stream.
type Line struct {
	Type   string `json:"type"`
	Cursor string `json:"cursor"`
	Topic  string `json:"topic"`
	From   string `json:"from"`
	Epoch  string `json:"epoch"`
	Seq    uint64 `json:"seq"`
	Data   []byte `json:"data"`
	Late   bool   `json:"late"`
	First  uint64 `json:"first"`
	Last   uint64 `json:"last"`
	Error  *Error `json:"error"`

	Raw  []byte `json:"-"` // with its newline
	More bool   `json:"-"` // the next message has already arrived
}

// Subscription says what to read, and gets what is read.
type Subscription struct {
	Topic   string
	After   string
	FromNow bool
	// Query is any of since, last, until and reader. Once the stream is open, reader is the lease.
	Query url.Values
	// Opening, if set, is called before each attempt to open the stream. Its error fails that attempt.
	Opening func() error
	// Live, if set, is called each time the stream opens, with its cursor.
	Live func(cursor string) error
	// Doubt, if set, is told why the stream may lack the newest messages.
	Doubt func(string)
	// Lost, if set, is called when it breaks, before it is opened again.
	Lost func(error)
	// Line gets each message and gap. An error ends the subscription.
	Line func(Line) error

	wasLive bool
}

// stop wraps an error that opening the stream again would not cure, or nil at its end.
type stop struct{ error }

// Follow reads a topic until ctx ends, or with until=end returns nil at the end. Once the stream has been open, it resumes
// by its cursor whenever the node goes away and returns. It also waits for a node
// that is away from the start, if a proxy says so.
func (c *Client) Follow(ctx context.Context, s Subscription) error {
	return keepReading(ctx, s.Lost, func() (bool, error) { return c.read(ctx, &s) })
}

// keepReading calls read again whenever its stream breaks. lost may be nil.
func keepReading(ctx context.Context, lost func(error), read func() (live bool, err error)) error {
	found := false // the address is known to be right
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		live, err := read()
		if final, ok := errors.AsType[stop](err); ok {
			return final.error
		}
		justLost := live || !found
		found = found || live || FromGateway(err)
		if ctx.Err() != nil || !found || !Transient(err) {
			return cmp.Or(ctx.Err(), err)
		}
		if justLost {
			pause = 10 * time.Millisecond
			if lost != nil {
				lost(err)
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (c *Client) read(ctx context.Context, s *Subscription) (live bool, err error) {
	if s.Opening != nil {
		if err := s.Opening(); err != nil {
			return false, err
		}
	}
	query := url.Values{}
	maps.Copy(query, s.Query)
	// A named reader resumes from the node's place.
	if !s.Query.Has("reader") || !s.wasLive {
		query.Set("after", s.After)
	}
	if s.FromNow {
		query.Set("from", "now")
	}
	response, err := c.Open(ctx, http.MethodGet, TopicPath(s.Topic)+"?"+query.Encode(), nil, nil)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	s.wasLive = true
	if lease := response.Header.Get("Muster-Lease"); lease != "" {
		s.Query.Set("reader", lease)
	}
	if doubt := response.Header.Get("Muster-Incomplete"); doubt != "" && s.Doubt != nil {
		s.Doubt(doubt)
	}
	s.After = cmp.Or(s.After, response.Header.Get("Muster-Cursor"))
	if s.Live != nil {
		if err := s.Live(s.After); err != nil {
			return true, stop{err}
		}
	}
	in := bufio.NewReaderSize(response.Body, 64<<10)
	for {
		raw, err := in.ReadBytes('\n')
		if err != nil {
			return true, err
		}
		ahead, _ := in.Peek(in.Buffered())
		line := Line{Raw: raw, More: startsWithMessage(ahead)}
		if err := json.Unmarshal(raw, &line); err != nil {
			return true, stop{errors.New("the stream is not a Muster node's; check --api")}
		}
		if line.Error != nil {
			return true, stop{line.Error}
		}
		if line.Type == "end" {
			return true, stop{nil}
		}
		if line.Type != "message" && line.Type != "gap" {
			continue
		}
		if err := s.Line(line); err != nil {
			return true, stop{err}
		}
		s.After = line.Cursor
	}
}

// startsWithMessage reports whether a whole message comes next. A heartbeat does not
// count: a caller that put off its flush for one would wait for the next message.
func startsWithMessage(ahead []byte) bool {
	return bytes.HasPrefix(ahead, []byte(`{"type":"message"`)) && bytes.IndexByte(ahead, '\n') >= 0
}
