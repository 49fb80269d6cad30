package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/documents/chunks"
)

const (
	// refreshEvery is how often a transfer asks who holds its document.
	refreshEvery = 50 * time.Millisecond
	// A part goes to another holder after overdueFactor times the usual, or overdueAfter if that is more.
	overdueFactor = 4
	overdueAfter  = time.Second
)

// Errors that callers tell apart.
var (
	ErrUnavailable = errors.New("no holder of the document can be reached")
	ErrLost        = errors.New("no member has the whole document")
	// ErrRefused means that every holder says that the document is not for this node.
	ErrRefused = errors.New("the holders refuse this node")
	ErrBusy    = errors.New("the node is moving too many documents at once; try again")
	ErrClosed  = errors.New("the node is stopping")

	errWrong   = errors.New("it sent wrong bytes")
	errOverdue = errors.New("it has stalled")
)

// Config describes a client.
type Config struct {
	Open func(context.Context, peer.ID) (Stream, error)
	// OnWrong is told of a holder that has sent wrong bytes. It must not block.
	OnWrong func(peer.ID, chunks.Hash)
}

// Client fetches documents.
type Client struct {
	cfg             Config
	streams         streams
	ctx             context.Context
	cancel          context.CancelCauseFunc
	fetching        sync.WaitGroup
	received, wrong atomic.Uint64

	// mu also guards each transfer's sources and wants.
	mu           sync.Mutex
	schedule     schedule
	dispatchedAt time.Time
	tickets      uint64
	readers      int
	borrowed     int // chunks that readers have ahead, beyond their own share
}

// NewClient returns a client. The caller must call Close.
func NewClient(cfg Config) *Client {
	c := &Client{cfg: cfg, streams: streams{open: cfg.Open}, schedule: schedule{holders: map[peer.ID]*holder{}}}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

// Counts returns the bytes that have been received and found right, and the parts that were wrong.
func (c *Client) Counts() (received, wrong uint64) { return c.received.Load(), c.wrong.Load() }

// Close ends every transfer.
func (c *Client) Close() {
	c.mu.Lock()
	c.cancel(ErrClosed)
	c.mu.Unlock()
	c.fetching.Wait()
}

// part is something to fetch from one holder: a chunk, or a whole manifest.
type part struct {
	want
	request Request
	buf     []byte
	isRight func() bool
}

// fetch fills a part's buffer from whichever holder delivers. It gives up when every holder has
// failed, and its patience has run out.
func (r *Reader) fetch(ctx context.Context, p *part) error {
	c := r.client
	p.sources = &r.sources
	p.granted = make(chan grant, 1)
	since := time.Now()
	for {
		g, err := r.awaitTurn(ctx, p, since)
		if err != nil {
			return err
		}
		err = c.attempt(ctx, g, p)
		if errors.Is(err, errWrong) {
			c.wrong.Add(1)
			c.cfg.OnWrong(g.id, r.Hash)
			// A holder sends its bytes unchecked. This has it find out that its copy has rotted.
			p.request.Check = true
			err = c.attempt(ctx, g, p)
		}

		c.mu.Lock()
		if err != nil && ctx.Err() == nil {
			p.fail(g.id, err, time.Now())
		}
		c.schedule.release(g, time.Now())
		c.mu.Unlock()
		if err == nil {
			c.received.Add(uint64(len(p.buf)))
			return nil
		}
		if errors.Is(err, Busy) {
			since = time.Now()
		}
	}
}

// awaitTurn waits for a place in the window of a holder.
func (r *Reader) awaitTurn(ctx context.Context, p *part, since time.Time) (grant, error) {
	c := r.client
	queued := false
	for {
		err := context.Cause(ctx)
		if err == nil {
			err = r.refresh()
		}
		c.mu.Lock()
		now := time.Now()
		if err == nil && len(p.granted) == 0 {
			err = r.checkPatience(p, now.Sub(since))
		}
		switch {
		case err != nil:
			c.schedule.withdraw(&p.want, now)
		case !queued:
			c.schedule.enqueue(&p.want, now)
			queued = true
		case now.Sub(c.dispatchedAt) >= firstRetry:
			// Time alone can end a pause, and bring a new holder.
			c.dispatchedAt = now
			c.schedule.dispatch(now)
		}
		c.mu.Unlock()
		if err != nil {
			return grant{}, err
		}
		select {
		case g := <-p.granted:
			return g, nil
		case <-time.After(refreshEvery):
		case <-ctx.Done():
		}
	}
}

func (r *Reader) refresh() error {
	r.refreshing.Lock()
	defer r.refreshing.Unlock()
	if time.Since(r.refreshedAt) < refreshEvery {
		return nil
	}
	holders, err := r.Holders()
	if err != nil {
		return err
	}
	r.refreshedAt = time.Now()
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	r.sources.Holders = holders
	return nil
}

// checkPatience returns the error with which a part is given up, or nil.
func (r *Reader) checkPatience(p *part, waited time.Duration) error {
	patience := r.Patience.Later
	isWholeNowhere := len(r.sources.Whole) == 0 && !r.sources.Away
	mayDeliver := func(id peer.ID) bool { return !errors.Is(p.failures[id].err, errWrong) }
	isWorthWaiting := r.sources.Away || slices.ContainsFunc(r.sources.Whole, mayDeliver)
	if !r.begun.Load() || !isWorthWaiting {
		patience = r.Patience.First
	}
	if waited < patience || p.hasUntried("") {
		return nil
	}
	if isWholeNowhere && !slices.ContainsFunc(slices.Collect(maps.Values(p.failures)), isUnanswered) {
		return fmt.Errorf("%w: each copy is lost or damaged; put it again", ErrLost)
	}
	if len(p.failures) == 0 {
		return fmt.Errorf("%w: each is down or cut off; `muster doc ls` names them", ErrUnavailable)
	}
	kind := ErrRefused
	var reasons []string
	for _, id := range slices.Sorted(maps.Keys(p.failures)) {
		reasons = append(reasons, fmt.Sprintf("%s: %v", id, p.failures[id].err))
		if !errors.Is(p.failures[id].err, Forbidden) {
			kind = ErrUnavailable
		}
	}
	return fmt.Errorf("%w: %s", kind, strings.Join(reasons[:min(len(reasons), 4)], "; "))
}

func isUnanswered(f failure) bool { return !errors.Is(f.err, Lacking) && !errors.Is(f.err, Damaged) }

// attempt asks one holder for a part, and checks the answer.
func (c *Client) attempt(ctx context.Context, g grant, p *part) error {
	request := p.request
	for at := 0; at == 0 || at < len(p.buf); at += chunks.Size {
		if err := c.exchange(ctx, g, &p.want, request, p.buf[at:min(at+chunks.Size, len(p.buf))]); err != nil {
			return err
		}
		request.Index++
	}
	if !p.isRight() {
		return errWrong
	}
	return nil
}

// exchange makes one request.
func (c *Client) exchange(ctx context.Context, g grant, w *want, request Request, buf []byte) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.mu.Lock()
	overdue := max(overdueFactor*g.took, overdueAfter)
	c.mu.Unlock()
	watch := time.AfterFunc(overdue, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if w.hasUntried(g.id) {
			cancel(errOverdue)
		}
	})
	defer watch.Stop()

	stream, err := c.streams.take(ctx, g.id)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	stopWatching := context.AfterFunc(ctx, func() { _ = stream.Reset() })
	began := time.Now()
	answered, err := ask(stream, request, buf)
	isIntact := stopWatching()
	if err != nil {
		_ = stream.Reset()
		return cmp.Or(context.Cause(ctx), err)
	}
	if isIntact {
		c.streams.giveBack(stream)
	}

	if len(buf) == chunks.Size {
		c.mu.Lock()
		defer c.mu.Unlock()
		g.measure(g.among, answered.Sub(began), time.Since(began))
	}
	return nil
}
