package client

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
)

// maxList is above the JSON of all the values, or documents, that a node can hold.
const maxList = 2 << 30

var errNotMuster = errors.New("the answer is not a Muster node's; check --api")

// ValuePath returns a value's route.
func ValuePath(key string) string { return "/v1/values/" + Escape(key) }

func seconds(d time.Duration) string { return strconv.FormatFloat(d.Seconds(), 'f', -1, 64) + "s" }

// SetValue calls PUT /v1/values/{key}. A ttl of 0 is none.
func (c *Client) SetValue(ctx context.Context, key string, data []byte, ttl time.Duration) ([]byte, error) {
	path := ValuePath(key)
	if ttl > 0 {
		path += "?ttl=" + seconds(ttl)
	}
	return c.Call(ctx, http.MethodPut, path, nil, data)
}

// Value calls GET /v1/values/{key}.
func (c *Client) Value(ctx context.Context, key string) (muster.Value, error) {
	value := muster.Value{Key: key}
	response, err := c.Open(ctx, http.MethodGet, ValuePath(key), nil, nil)
	if err != nil {
		return value, err
	}
	defer response.Body.Close()
	value.From, err = peer.Decode(response.Header.Get("Muster-From"))
	err = errors.Join(err, value.Time.UnmarshalText([]byte(response.Header.Get("Muster-Time"))))
	if expires := response.Header.Get("Muster-Expires"); expires != "" {
		err = errors.Join(err, value.Expires.UnmarshalText([]byte(expires)))
	}
	if err != nil {
		return value, errNotMuster
	}
	value.Data, err = io.ReadAll(io.LimitReader(response.Body, maxReply))
	return value, err
}

// ValueList is the reply of GET /v1/values.
type ValueList struct {
	Values []muster.Value `json:"values"`
}

// ListValues calls GET /v1/values, and returns its JSON.
func (c *Client) ListValues(ctx context.Context, prefix string) ([]byte, error) {
	return c.getList(ctx, "/v1/values?prefix="+url.QueryEscape(prefix))
}

func (c *Client) getList(ctx context.Context, path string) ([]byte, error) {
	response, err := c.Open(ctx, http.MethodGet, path, nil, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(io.LimitReader(response.Body, maxList))
}

// ValueLine is one line of a watch.
type ValueLine struct {
	Type string `json:"type"`
	muster.Value
}

// ValueWatch says what to watch, and gets what happens.
type ValueWatch struct {
	Prefix string
	// Lost, if set, is called when the stream breaks, before it is opened again.
	Lost func(error)
	// Line gets each value and deletion. An error ends the watch.
	Line func(ValueLine) error

	known map[string]write // what Line has been told
}

type write struct {
	from peer.ID
	time int64
}

// WatchValues watches until ctx ends. Whenever the node goes away and returns, it goes on
// with just what has changed meanwhile, deletions included.
func (c *Client) WatchValues(ctx context.Context, w ValueWatch) error {
	w.known = map[string]write{}
	return keepReading(ctx, w.Lost, func() (bool, error) { return c.watch(ctx, &w) })
}

func (c *Client) watch(ctx context.Context, w *ValueWatch) (live bool, err error) {
	response, err := c.Open(ctx, http.MethodGet, "/v1/values?watch=true&prefix="+url.QueryEscape(w.Prefix), nil, nil)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	current, err := strconv.Atoi(response.Header.Get("Muster-Count"))
	if err != nil {
		return true, stop{errNotMuster}
	}
	in := bufio.NewReader(response.Body)
	missing := maps.Clone(w.known)
	for range current {
		line, err := w.next(in)
		if err != nil {
			return true, err
		}
		delete(missing, line.Key)
	}
	for _, key := range slices.Sorted(maps.Keys(missing)) {
		// The node no longer says who deleted it, or when.
		gone := muster.Value{Key: key, Data: []byte{}, From: missing[key].from, Time: time.Now()}
		if err := w.tell(ValueLine{Type: "deleted", Value: gone}); err != nil {
			return true, err
		}
	}
	for err == nil {
		_, err = w.next(in)
	}
	return true, err
}

// next reads one value or deletion, and passes it on.
func (w *ValueWatch) next(in *bufio.Reader) (line ValueLine, err error) {
	for line.Type != "value" && line.Type != "deleted" {
		raw, err := in.ReadBytes('\n')
		if err != nil {
			return line, err
		}
		if json.Unmarshal(raw, &line) != nil {
			return line, stop{errNotMuster}
		}
	}
	return line, w.tell(line)
}

func (w *ValueWatch) tell(line ValueLine) error {
	this := write{from: line.From, time: line.Time.UnixNano()}
	switch {
	case line.Type == "deleted":
		delete(w.known, line.Key)
	case w.known[line.Key] == this:
		return nil
	default:
		w.known[line.Key] = this
	}
	if err := w.Line(line); err != nil {
		return stop{err}
	}
	return nil
}
