// Package keeper does one node's part in keeping the cluster's documents.
//
// The directory says who has put each document, and who has a copy. Whenever that changes, or
// the members do, the keeper reviews the document: it makes a copy if it is this node's turn,
// and removes one that nobody wants any more. A review reads only memory. What takes the disk or
// the network is a job, of which a document has one at a time.
//
// Of Muster's packages it imports the others in its folder, and access, directory and text.
package keeper

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/documents/catalog"
	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/documents/store"
	"github.com/muster/muster/internal/documents/transfer"
)

// The codes of troubles.
const (
	TroubleDamage = "document-damaged"
	TroubleWrong  = "document-wrong-bytes"
	TroubleCopy   = "document-not-copied"
)

// Errors that callers tell apart.
var (
	ErrUnknown     = errors.New("there is no such document")
	ErrForbidden   = errors.New("not allowed")
	ErrQuota       = errors.New("the quota for documents is used up")
	ErrTooLarge    = errors.New("the document is too large")
	ErrInvalid     = errors.New("invalid")
	ErrStorage     = errors.New("the document cannot be stored")
	ErrUnconfirmed = errors.New("too few nodes hold the document")
)

// Timing is the keeper's waits. Only tests change them.
type Timing struct {
	Grace catalog.Grace
	// Patience is that of a caller's reader.
	Patience transfer.Patience
	// A node declines a copy that has made no progress for Stall, so that another takes over.
	Stall time.Duration
	// FirstRetry doubles with each copy that fails, up to LastRetry.
	FirstRetry, LastRetry time.Duration
	// Orphan is how long a file stays that no record mentions.
	Orphan time.Duration
	// Each copy's files are looked at every Look, and read through every Scrub.
	Look, Scrub time.Duration
}

// DefaultTiming is that of every real node.
var DefaultTiming = Timing{
	Grace:      catalog.DefaultGrace,
	Patience:   transfer.Patience{First: 3 * time.Second, Later: 2 * time.Minute},
	Stall:      20 * time.Second,
	FirstRetry: 2 * time.Second,
	LastRetry:  5 * time.Minute,
	Orphan:     10 * time.Minute,
	Look:       5 * time.Second,
	Scrub:      24 * time.Hour,
}

// Config describes a keeper.
type Config struct {
	Self      peer.ID
	Directory *directory.Directory
	Changes   *Changes
	Store     *store.Store
	// Open opens a stream of the documents' protocol to a member.
	Open func(context.Context, peer.ID) (transfer.Stream, error)
	// Quota returns how many bytes each member may have put.
	Quota     func() int64
	OnTrouble func(code, message string)
	Timing    Timing
}

// Keeper keeps a node's documents.
type Keeper struct {
	cfg     Config
	client  *transfer.Client
	server  *transfer.Server
	started time.Time
	repairs atomic.Uint64

	ctx    context.Context
	cancel context.CancelCauseFunc
	wg     sync.WaitGroup
	// reviewed is closed after the first review of everything.
	reviewed chan struct{}

	membersMu sync.Mutex
	members   []roster.Member

	// mu is taken before the directory's lock and the store's.
	mu      sync.Mutex
	entries map[chunks.Hash]*entry
	ledger  ledger
	lanes   [2]lane
	puts    int
	// changed is closed and replaced after each round of reviews, and when a job ends.
	changed chan struct{}
}

// New returns a keeper that serves what it has. It does nothing of its own until Start.
func New(cfg Config) *Keeper {
	k := &Keeper{
		cfg: cfg, started: time.Now(), reviewed: make(chan struct{}), changed: make(chan struct{}),
		entries: map[chunks.Hash]*entry{}, ledger: ledger{held: map[peer.ID]int64{}},
		lanes: [2]lane{{free: smallJobs}, {free: largeJobs}},
	}
	k.ctx, k.cancel = context.WithCancelCause(context.Background())
	k.client = transfer.NewClient(transfer.Config{Open: cfg.Open, OnWrong: k.nameWrongHolder})
	k.server = transfer.NewServer(k.readPart)
	return k
}

// Start starts the work in the background.
func (k *Keeper) Start() {
	k.wg.Go(k.reviewChanges)
	k.wg.Go(k.scrub)
}

// Close ends every transfer. A copy that is under way goes on after the next start.
func (k *Keeper) Close() {
	k.mu.Lock()
	k.cancel(transfer.ErrClosed)
	k.mu.Unlock()
	k.client.Close()
	k.wg.Wait()
}

func (k *Keeper) nameWrongHolder(holder peer.ID, hash chunks.Hash) {
	k.cfg.OnTrouble(TroubleWrong, fmt.Sprintf("%s sent wrong bytes of the document %s, which were not used", holder, hash))
}

// within returns a context that also ends when the keeper closes.
func (k *Keeper) within(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(k.ctx, func() { cancel(transfer.ErrClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// awaitReviewed waits while a node that has just started catches up.
func (k *Keeper) awaitReviewed(ctx context.Context) error {
	if k.ctx.Err() != nil {
		return transfer.ErrClosed
	}
	if err := k.cfg.Directory.AwaitLoaded(ctx); err != nil {
		return err
	}
	select {
	case <-k.reviewed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-k.ctx.Done():
		return transfer.ErrClosed
	}
}

// signalChange needs mu.
func (k *Keeper) signalChange() {
	close(k.changed)
	k.changed = make(chan struct{})
}

func (k *Keeper) nextChange() <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.changed
}

// cluster returns the members as they are now. Listing a thousand takes a while, so
// the list is kept until it changes.
func (k *Keeper) cluster() catalog.Cluster {
	k.membersMu.Lock()
	defer k.membersMu.Unlock()
	if !k.cfg.Changes.membersSeen.Swap(true) {
		k.members = k.cfg.Directory.Members()
	}
	c := catalog.Cluster{Members: k.members, Policy: k.cfg.Directory.Policy(), Grace: k.cfg.Timing.Grace, Started: k.started, Now: time.Now()}
	c.Time, _ = k.cfg.Directory.Time()
	return c
}

// assemble is [catalog.Assemble], less the claims that this node can tell are false.
func (k *Keeper) assemble(records []*record.Record, policy *access.Policy, now time.Time) (documents []catalog.Document) {
	for _, d := range catalog.Assemble(records, policy, now) {
		if file := k.cfg.Store.Find(d.Identity); file != nil {
			if key, known := file.Key(); known {
				d = d.Proven(key)
			}
		}
		if len(d.Claims) > 0 {
			documents = append(documents, d)
		}
	}
	return documents
}

// lookUp returns the documents of a hash. There are several only if a member has lied.
func (k *Keeper) lookUp(hash chunks.Hash, c catalog.Cluster) []catalog.Document {
	return k.assemble(k.cfg.Directory.Document(hash), c.Policy, c.Time)
}

// find returns the document of an identity.
func (k *Keeper) find(id chunks.Identity, c catalog.Cluster) (catalog.Document, bool) {
	for _, d := range k.lookUp(id.Hash, c) {
		if d.Identity == id {
			return d, true
		}
	}
	return catalog.Document{}, false
}

// own returns what this node says of a document.
func (k *Keeper) own(records []*record.Record) record.Document {
	for _, r := range records {
		if r.Writer == k.cfg.Self {
			return *r.Content.(*record.Document)
		}
	}
	return record.Document{}
}

// setCopy tells the cluster what this node has of a document.
func (k *Keeper) setCopy(id chunks.Identity, has record.Copy) error {
	return k.cfg.Directory.UpdateDocument(id.Hash, func(own *record.Document) {
		own.Identity = id
		own.Copy = has
	})
}
