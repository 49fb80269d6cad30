package httpapi

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"strconv"
	"time"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/daemon/setting"
)

// valueTimeout bounds the wait for the disk, and for a node that has just started to catch up.
const valueTimeout = 10 * time.Second

func (s *Server) setValue(w http.ResponseWriter, r *http.Request) {
	replyWithKey(w, r, s.storeValue(w, r))
}

func (s *Server) storeValue(w http.ResponseWriter, r *http.Request) error {
	var options []muster.ValueOption
	if query := r.URL.Query(); query.Has("ttl") {
		ttl, err := setting.ParseDuration(query.Get("ttl"))
		if err != nil {
			return invalid("ttl %.40q: %v", query.Get("ttl"), err)
		}
		options = append(options, muster.TTL(ttl))
	}
	body, release, err := s.readBody(w, r, muster.MaxValueBytes)
	if p := classify(err); p != nil && p.Status == http.StatusRequestEntityTooLarge {
		p.Message = fmt.Sprintf("the value is over the limit of %d bytes; split it over several keys", muster.MaxValueBytes)
		return *p
	}
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithTimeout(r.Context(), valueTimeout)
	defer cancel()
	return s.node.SetValue(ctx, r.PathValue("key"), body, options...)
}

func (s *Server) deleteValue(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), valueTimeout)
	defer cancel()
	replyWithKey(w, r, s.node.DeleteValue(ctx, r.PathValue("key")))
}

func (s *Server) getValue(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), valueTimeout)
	defer cancel()
	value, err := s.node.Value(ctx, r.PathValue("key"))
	if err == nil {
		w.Header().Set("Muster-From", value.From.String())
		w.Header().Set("Muster-Time", value.Time.Format(time.RFC3339Nano))
	}
	if !value.Expires.IsZero() {
		w.Header().Set("Muster-Expires", value.Expires.Format(time.RFC3339Nano))
	}
	replyWithBytes(w, value.Data, err)
}

func (s *Server) values(w http.ResponseWriter, r *http.Request) {
	watch, err := switchOf(r, "watch")
	switch {
	case err != nil:
	case watch && r.URL.Query().Has("limit"):
		err = invalid("a watch has no limit; leave one of the two out")
	case watch:
		err = s.watchValues(w, r)
	default:
		err = s.listValues(w, r)
	}
	if err != nil {
		fail(w, err)
	}
}

func (s *Server) listValues(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	limit, err := limitOf(r)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), valueTimeout)
	defer cancel()
	values, err := s.node.Values(ctx, query.Get("prefix"))
	if err != nil {
		return err
	}
	replyWithList(w, "values", values, limit)
	return nil
}

// valueLine is one line of a watch.
type valueLine struct {
	Type string `json:"type"`
	muster.Value
}

func lineOf(value muster.Value) valueLine {
	if value.Deleted {
		return valueLine{"deleted", value}
	}
	return valueLine{"value", value}
}

func (s *Server) watchValues(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	// The limit is only on the wait for the watch to begin.
	tooSlow := time.AfterFunc(valueTimeout, cancel)
	current, changes, err := s.node.WatchValues(ctx, r.URL.Query().Get("prefix"))
	tooSlow.Stop()
	if err != nil {
		return err
	}
	// The count tells a client when it has all the current values. One that has reconnected
	// can then work out which were deleted while it was away.
	count := 0
	for range current {
		count++
	}
	w.Header().Set("Muster-Count", strconv.Itoa(count))
	out := openStream(w, r, s.heartbeat)
	if r.Method == http.MethodHead {
		return nil
	}
	for value := range current {
		add(out, lineOf(value))
		if len(out.buf) >= flushBytes && out.flush() != nil {
			return nil // the client has gone
		}
	}
	if out.flush() == nil {
		sendAll(out, linesOf(changes), cancel)
	}
	return nil
}

// linesOf ends with the changes, which is when the client has gone or the node stops.
func linesOf(changes iter.Seq2[muster.Value, error]) iter.Seq[valueLine] {
	return func(yield func(valueLine) bool) {
		for value, err := range changes {
			if err != nil || !yield(lineOf(value)) {
				return
			}
		}
	}
}
