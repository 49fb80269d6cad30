package httpapi

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/framing"
)

// The bounds of a body that is split into messages, and of an idempotency key.
const (
	maxSplitBody = 32 << 20
	maxMessages  = 1 << 20
	maxKey       = 256
	// Each message costs 24 bytes beside its own, so many of them have a budget too.
	messagesBudget = 2 * maxMessages
	fewMessages    = 1 << 10
)

func (s *Server) publish(w http.ResponseWriter, r *http.Request) {
	p, err := parsePublication(r)
	if err != nil {
		fail(w, err)
		return
	}
	if p.isStream {
		s.publishStream(w, r, p)
		return
	}
	receipt, err := s.publishBody(w, r, p)
	if err != nil && receipt.Count == 0 && !errors.Is(err, muster.ErrUnconfirmed) {
		fail(w, err)
		return
	}
	replyWithReceipt(w, receipt, err)
}

func replyWithReceipt(w http.ResponseWriter, receipt muster.Receipt, err error) {
	f := failure{classify(err)}
	reply(w, f.status(), struct {
		failure
		muster.Receipt
	}{f, receipt})
}

// publication is what a request's query and headers ask for.
type publication struct {
	options  []muster.PublishOption
	split    framing.Split // or empty, for one message
	isStream bool
	timeout  time.Duration
}

func parsePublication(r *http.Request) (p publication, err error) {
	query, key := r.URL.Query(), r.Header.Get("Idempotency-Key")
	if len(key) > maxKey {
		return p, invalid("the Idempotency-Key has over %d bytes; use a shorter one", maxKey)
	}
	p.options = []muster.PublishOption{muster.IdempotencyKey(key)}
	if query.Has("acks") {
		acks, err := strconv.Atoi(query.Get("acks"))
		if err != nil {
			return p, invalid("acks %.40q: give the number of other nodes to wait for", query.Get("acks"))
		}
		p.options = append(p.options, muster.Acks(acks))
	}
	if query.Has("sync") {
		synced, err := strconv.ParseBool(query.Get("sync"))
		if err != nil {
			return p, invalid("sync %.40q: give sync=true to wait for the disk", query.Get("sync"))
		} else if synced {
			p.options = append(p.options, muster.Synced())
		}
	}
	if split := query.Get("split"); split != "" {
		if p.split, err = framing.Parse(split); err != nil {
			return p, invalid("split %.40q: %v, as in split=lines", split, err)
		}
	}
	if query.Has("stream") {
		if p.isStream, err = strconv.ParseBool(query.Get("stream")); err != nil || p.isStream && p.split == "" {
			return p, invalid("stream %.40q: give stream=true with a split, such as split=lines", query.Get("stream"))
		}
	}
	p.timeout, err = parseTimeout(query.Get("timeout"))
	return p, err
}

func (s *Server) publishBody(w http.ResponseWriter, r *http.Request, p publication) (none muster.Receipt, err error) {
	limit := s.maxBody
	if p.split != "" {
		limit = maxSplitBody
	}
	body, release, err := s.readBody(w, r, limit)
	if err != nil {
		return none, err
	}
	defer release()
	messages := [][]byte{body}
	if p.split != "" {
		count, _ := p.split.Whole(body, true)
		if count > maxMessages {
			return none, problem{http.StatusRequestEntityTooLarge, "too-large", fmt.Sprintf("the body has over %d lines or messages; send fewer at a time", maxMessages)}
		} else if count > fewMessages {
			if err := await(r.Context(), s.messages, int64(count)); err != nil {
				return none, err
			}
			defer s.messages.Release(int64(count))
		}
		if messages, err = splitAll(body, p.split, count); err != nil {
			return none, err
		}
	}
	ctx, cancel := within(w, r, p.timeout)
	defer cancel()
	return s.node.PublishBatch(ctx, r.PathValue("topic"), messages, p.options...)
}

func splitAll(body []byte, split framing.Split, count int) ([][]byte, error) {
	messages := make([][]byte, 0, count)
	for len(body) > 0 {
		size, message, err := split.Next(body, true)
		if err != nil {
			return nil, invalid("none is published, since message %d %v", len(messages)+1, err)
		}
		messages = append(messages, message)
		body = body[size:]
	}
	return messages, nil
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
