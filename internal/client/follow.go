package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"
)

// Line is one line of a topic's stream.
type Line struct {
	Type   string `json:"type"`
	Cursor string `json:"cursor"`
	From   string `json:"from"`
	Epoch  string `json:"epoch"`
	Seq    uint64 `json:"seq"`
	Data   []byte `json:"data"`
	Late   bool   `json:"late"`
	First  uint64 `json:"first"`
	Last   uint64 `json:"last"`
	Error  *Error `json:"error"`

	Raw  []byte `json:"-"` // with its newline
	More bool   `json:"-"` // the next line has already arrived
}

// Subscription says what to read, and gets what is read.
type Subscription struct {
	Topic   string
	After   string
	FromNow bool
	// Live, if set, is called each time the stream opens, with its cursor.
	Live func(cursor string) error
	// Lost, if set, is called when it breaks, before it is opened again.
	Lost func(error)
	// Line gets each message and gap. An error ends the subscription.
	Line func(Line) error
}

// stop wraps an error that opening the stream again would not cure.
type stop struct{ error }

// Follow reads a topic until ctx ends. Once the stream has been open, it resumes
// by its cursor whenever the node goes away and returns.
func (c *Client) Follow(ctx context.Context, s Subscription) error {
	opened := false
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		live, err := c.read(ctx, &s)
		if final, ok := errors.AsType[stop](err); ok {
			return final.error
		}
		opened = opened || live
		if ctx.Err() != nil || !opened || !Transient(err) {
			return cmp.Or(ctx.Err(), err)
		}
		if live {
			pause = 10 * time.Millisecond
			if s.Lost != nil {
				s.Lost(err)
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (c *Client) read(ctx context.Context, s *Subscription) (live bool, err error) {
	query := url.Values{"after": {s.After}}
	if s.FromNow {
		query.Set("from", "now")
	}
	response, err := c.Open(ctx, http.MethodGet, TopicPath(s.Topic)+"?"+query.Encode(), nil, nil)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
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
		line := Line{Raw: raw, More: bytes.IndexByte(ahead, '\n') >= 0}
		if err := json.Unmarshal(raw, &line); err != nil {
			return true, stop{errors.New("the stream is not a Muster node's; check --api")}
		}
		if line.Error != nil {
			return true, stop{line.Error}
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
