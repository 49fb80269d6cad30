package httpapi

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/muster/muster"
)

// The bounds of a body that is split into lines, and of an idempotency key.
const (
	maxLinesBody = 32 << 20
	maxLines     = 1 << 20
	maxKey       = 256
	// Each line costs 24 bytes beside its own, so many of them have a budget too.
	linesBudget = 2 * maxLines
	fewLines    = 1 << 10
)

func (s *Server) publish(w http.ResponseWriter, r *http.Request) {
	receipt, err := s.tryPublish(w, r)
	if err != nil && receipt.Count == 0 && !errors.Is(err, muster.ErrUnconfirmed) {
		fail(w, err)
		return
	}
	f := failure{classify(err)}
	reply(w, f.status(), struct {
		failure
		muster.Receipt
	}{f, receipt})
}

func (s *Server) tryPublish(w http.ResponseWriter, r *http.Request) (none muster.Receipt, err error) {
	query, key := r.URL.Query(), r.Header.Get("Idempotency-Key")
	acks, limit := 0, s.maxBody
	if query.Has("acks") {
		if acks, err = strconv.Atoi(query.Get("acks")); err != nil {
			return none, invalid("acks %.40q: give the number of other nodes to wait for", query.Get("acks"))
		}
	}
	options := []muster.PublishOption{muster.Acks(acks), muster.IdempotencyKey(key)}
	if query.Has("sync") {
		synced, err := strconv.ParseBool(query.Get("sync"))
		if err != nil {
			return none, invalid("sync %.40q: give sync=true to wait for the disk", query.Get("sync"))
		} else if synced {
			options = append(options, muster.Synced())
		}
	}
	switch split := query.Get("split"); {
	case len(key) > maxKey:
		return none, invalid("the Idempotency-Key has over %d bytes; use a shorter one", maxKey)
	case split == "lines":
		limit = maxLinesBody
	case split != "":
		return none, invalid("split %.40q: the only way to split is split=lines", split)
	}
	body, release, err := s.readBody(w, r, limit)
	if err != nil {
		return none, err
	}
	defer release()
	messages := [][]byte{body}
	if query.Get("split") != "" {
		count := int64(bytes.Count(body, []byte("\n")))
		if count > maxLines {
			return none, problem{http.StatusRequestEntityTooLarge, "too-large", fmt.Sprintf("the body has over %d lines; send fewer at a time", maxLines)}
		} else if count > fewLines {
			if err := await(r.Context(), s.lines, count); err != nil {
				return none, err
			}
			defer s.lines.Release(count)
		}
		messages = appendLines(make([][]byte, 0, count+1), body)
	}
	ctx, cancel, err := withTimeout(w, r, query.Get("timeout"))
	if err != nil {
		return none, err
	}
	defer cancel()
	return s.node.PublishBatch(ctx, r.PathValue("topic"), messages, options...)
}

// appendLines cuts at LF or CRLF. An empty line is an empty message.
func appendLines(lines [][]byte, body []byte) [][]byte {
	for line := range bytes.Lines(body) {
		if line, ended := bytes.CutSuffix(line, []byte("\n")); ended {
			lines = append(lines, bytes.TrimSuffix(line, []byte("\r")))
		} else {
			lines = append(lines, line)
		}
	}
	return lines
}

func (s *Server) unfollow(w http.ResponseWriter, r *http.Request) {
	if err := s.node.Unfollow(r.PathValue("topic")); err != nil {
		fail(w, err)
		return
	}
	reply(w, http.StatusOK, struct {
		Topic string `json:"topic"`
	}{r.PathValue("topic")})
}
