package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/documents/store"
)

// The bounds on readers, and so on their memory. Each may have ownAhead chunks, and borrows
// up to maxAhead from the maxBorrowed that all share.
const (
	MaxReaders  = 256
	ownAhead    = 2
	maxAhead    = 32
	maxBorrowed = 128
)

// Patience is how long a reader waits while no holder delivers.
type Patience struct {
	// First holds until it has handed on a byte. Later should outlast a holder's restart.
	First, Later time.Duration
}

// Transfer describes the reading of one document.
type Transfer struct {
	chunks.Identity
	// Holders says who has the document now. Its error ends the transfer.
	Holders  func() (Holders, error)
	Patience Patience

	// File, if set, is read before any holder is asked, and is given what they send.
	File *store.File
	// OnDamage is told that a part of File is wrong. OnUnstored is told that a part could not be
	// written to it, and the transfer ends if it returns an error. Many goroutines call both.
	OnDamage   func(error)
	OnUnstored func(error) error
}

// Reader reads a document. It hands on only bytes that it has checked.
type Reader struct {
	Transfer
	client *Client
	ctx    context.Context
	end    func()

	manifest        chunks.Manifest
	releaseManifest func()

	sources     sources
	refreshing  sync.Mutex
	refreshedAt time.Time
	begun       atomic.Bool // it has handed on a byte

	// mu makes Read, Seek and Close take turns.
	mu       sync.Mutex
	offset   int64
	ahead    []*chunk // in order, from the one at offset
	limit    int      // for ahead. It grows while the reading is in order
	borrowed int
	closed   bool
}

// chunk is one that a goroutine is loading, or has loaded.
type chunk struct {
	index  int
	buf    *buffer
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func (ch *chunk) hasFailed() bool {
	select {
	case <-ch.done:
		return ch.err != nil
	default:
		return false
	}
}

// Open gets a document's manifest, and returns a reader that lasts no longer than ctx.
func (c *Client) Open(ctx context.Context, t Transfer) (*Reader, error) {
	c.mu.Lock()
	if c.readers == MaxReaders {
		c.mu.Unlock()
		return nil, ErrBusy
	}
	c.readers++
	c.mu.Unlock()

	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(c.ctx, func() { cancel(ErrClosed) })
	r := &Reader{Transfer: t, client: c, ctx: ctx, limit: ownAhead, releaseManifest: func() {}}
	r.sources.suspectUntil = map[peer.ID]time.Time{}
	r.end = func() {
		stop()
		cancel(fs.ErrClosed)
	}
	err := r.loadManifest()
	if err == nil && t.Size == 0 {
		// No Read will ever load the empty chunk, and a member could give any hash the size 0.
		_, err = r.current()
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	// A caller may count on ctx alone to free the reader's place.
	context.AfterFunc(ctx, func() { _ = r.Close() })
	return r, nil
}

func (r *Reader) loadManifest() error {
	fromFile := func() error {
		m, release, err := r.File.Manifest()
		if err == nil {
			r.manifest, r.releaseManifest = m, release
		}
		return err
	}
	if r.tryFile(fromFile) {
		return nil
	}
	m := make(chunks.Manifest, r.ManifestLength())
	p := r.newPart(Request{Identity: r.Identity, OfManifest: true})
	p.buf = m
	p.isRight = func() bool { return r.HasManifest(m) }
	if err := r.fetch(r.ctx, p); err != nil {
		if r.tryFile(fromFile) { // it may have been rebuilt meanwhile
			return nil
		}
		return err
	}
	r.manifest = m
	return r.store(func() error { return r.File.WriteManifest(m) })
}

func (r *Reader) newPart(request Request) *part {
	p := &part{request: request}
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	r.client.tickets++
	p.ticket = r.client.tickets
	return p
}

// tryFile reports whether there is a file, and read got a part from it.
func (r *Reader) tryFile(read func() error) bool {
	if r.File == nil {
		return false
	}
	err := read()
	if errors.Is(err, store.ErrDamaged) {
		r.OnDamage(err)
	}
	return err == nil
}

func (r *Reader) store(write func() error) error {
	if r.File == nil {
		return nil
	}
	if err := write(); err != nil {
		return r.OnUnstored(err)
	}
	return nil
}

func (r *Reader) loadChunk(ctx context.Context, p *part) error {
	index := p.request.Index
	fromFile := func() error { return r.File.ReadChunk(r.manifest, index, p.buf) }
	if r.tryFile(fromFile) {
		return nil
	}
	p.isRight = func() bool { return r.HasChunk(r.manifest, index, p.buf) }
	if err := r.fetch(ctx, p); err != nil {
		return err
	}
	return r.store(func() error { return r.File.WriteChunk(index, p.buf) })
}

// start loads a chunk in the background.
func (r *Reader) start(index int) *chunk {
	ctx, cancel := context.WithCancel(r.ctx)
	ch := &chunk{index: index, buf: buffers.Get().(*buffer), cancel: cancel, done: make(chan struct{})}
	p := r.newPart(Request{Identity: r.Identity, Index: index})
	p.buf = ch.buf[:r.Length(index)]

	c := r.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		ch.err = ErrClosed
		close(ch.done)
		return ch
	}
	c.fetching.Go(func() {
		defer close(ch.done)
		ch.err = r.loadChunk(ctx, p)
	})
	return ch
}

// borrow returns how many of so many chunks the reader may have at once.
func (r *Reader) borrow(wanted int) int {
	c := r.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.borrowed -= r.borrowed
	r.borrowed = min(max(wanted-ownAhead, 0), maxBorrowed-c.borrowed)
	c.borrowed += r.borrowed
	return min(wanted, ownAhead+r.borrowed)
}

// drop gives up the first so many chunks.
func (r *Reader) drop(count int) {
	for _, ch := range r.ahead[:count] {
		ch.cancel()
		select {
		case <-ch.done:
			buffers.Put(ch.buf)
		default: // its goroutine may still write to the buffer
		}
	}
	clear(r.ahead[:count])
	r.ahead = r.ahead[count:]
}

// current returns the chunk at the offset, and has those after it loaded.
func (r *Reader) current() (*chunk, error) {
	index := int(r.offset / chunks.Size)
	if len(r.ahead) == 0 || r.ahead[0].index != index {
		r.moveTo(index)
	}
	if r.ahead[0].hasFailed() {
		// That may have been long ago, if the caller is slow, and the holders may be back.
		r.drop(len(r.ahead))
		r.moveTo(index)
	}
	ch := r.ahead[0]
	select {
	case <-ch.done:
	case <-r.ctx.Done():
		return nil, context.Cause(r.ctx)
	}
	if ch.err != nil {
		r.drop(len(r.ahead)) // so that the next Read tries again
		return nil, ch.err
	}
	return ch, nil
}

func (r *Reader) moveTo(index int) {
	if len(r.ahead) > 0 && index > r.ahead[0].index && index < r.ahead[0].index+len(r.ahead) {
		r.drop(index - r.ahead[0].index)
		r.limit = min(r.limit+2, maxAhead)
	} else {
		r.drop(len(r.ahead))
		r.limit = ownAhead
	}
	allowed := r.borrow(min(r.limit, r.Count()-index))
	for len(r.ahead) < allowed {
		r.ahead = append(r.ahead, r.start(index+len(r.ahead)))
	}
}

// Read implements [io.Reader]. It returns [io.EOF] only at the document's true end.
func (r *Reader) Read(buf []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	if r.offset >= r.Size {
		return 0, io.EOF
	}
	ch, err := r.current()
	if err != nil {
		return 0, err
	}
	n := copy(buf, ch.buf[r.offset%chunks.Size:r.Length(ch.index)])
	r.offset += int64(n)
	r.begun.Store(true)
	return n, nil
}

// Seek implements [io.Seeker]. It fetches nothing.
func (r *Reader) Seek(offset int64, whence int) (int64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch whence {
	case io.SeekStart:
	case io.SeekCurrent:
		offset += r.offset
	case io.SeekEnd:
		offset += r.Size
	default:
		return 0, fmt.Errorf("%w: %d is no way to seek", fs.ErrInvalid, whence)
	}
	if offset < 0 {
		return 0, fmt.Errorf("%w: the place is before the document's start", fs.ErrInvalid)
	}
	r.offset = offset
	return offset, nil
}

// Close ends the transfer, and any Read that is waiting. It never fails.
func (r *Reader) Close() error {
	r.end()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil
	}
	r.closed = true
	r.drop(len(r.ahead))
	r.borrow(0)
	r.releaseManifest()
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	r.client.readers--
	return nil
}
