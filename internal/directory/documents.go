package directory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/documents/chunks"
)

// The directory says who has put each document, and who has a copy. The bytes are elsewhere.

const (
	// A record of a document stays for documentSlack after its last time, so that nodes whose
	// clocks differ all take it for expired before any drops it.
	documentSlack = time.Hour
	// sweepEvery is how often those past that are dropped.
	sweepEvery = 10 * time.Minute
)

// ErrTooManyDocuments reports that the directory has no room for another record of a document.
var ErrTooManyDocuments = errors.New("there are too many documents")

// documents indexes the records of documents.
type documents struct {
	byHash   map[chunks.Hash][]*record.Record // each by writer
	byWriter map[peer.ID]int
	sweepAt  time.Time
}

func documentOf(r *record.Record) *record.Document { return r.Content.(*record.Document) }

func (x *documents) search(r *record.Record) (records []*record.Record, i int) {
	records = x.byHash[documentOf(r).Hash]
	i, _ = slices.BinarySearchFunc(records, r, func(a, b *record.Record) int { return cmp.Compare(a.Writer, b.Writer) })
	return records, i
}

func (d *Directory) documentReplaced(old, r *record.Record) {
	x := &d.documents
	hash := documentOf(r).Hash
	records, i := x.search(r)
	if old == nil {
		x.byHash[hash] = slices.Insert(records, i, r)
		x.byWriter[r.Writer]++
	} else {
		records[i] = r
	}
	d.cfg.OnDocument(hash)
}

func (d *Directory) dropDocument(r *record.Record) {
	d.drop(r)
	x := &d.documents
	hash := documentOf(r).Hash
	records, i := x.search(r)
	x.byHash[hash] = slices.Delete(records, i, i+1)
	x.byWriter[r.Writer]--
	if len(x.byHash[hash]) == 0 {
		delete(x.byHash, hash)
	}
	if x.byWriter[r.Writer] == 0 {
		delete(x.byWriter, r.Writer)
	}
	d.cfg.OnDocument(hash)
}

func (d *Directory) admitsDocument(r *record.Record) bool {
	if d.table.Get(r.Slot) != nil {
		return true
	}
	if isSpent(r, d.now()) && d.mayExpire() {
		return false
	}
	// Nodes drop spent records at different moments, so they take more than a writer may write.
	if err := d.checkDocumentRoom(r.Writer, 2); err != nil {
		d.cfg.OnTrouble(TroubleFull, fmt.Sprintf("this node does not know of every document: %v", err))
		return false
	}
	return true
}

func (d *Directory) checkDocumentRoom(writer peer.ID, factor int) error {
	const advice = "a removed one counts until it would have expired, so keep them for less long"
	limits := d.cfg.Limits
	if count := d.documents.byWriter[writer]; count >= factor*limits.MemberDocuments {
		return fmt.Errorf("%w: %s has put or holds %d; %s", ErrTooManyDocuments, writer, count, advice)
	}
	if count := d.table.Count(record.KindDocument); count >= factor*limits.Documents {
		return fmt.Errorf("%w: the cluster has %d copies of them; %s", ErrTooManyDocuments, count, advice)
	}
	return nil
}

// isSpent reports whether a record has nothing more to say, and nothing more to keep out.
func isSpent(r *record.Record, now time.Time) bool {
	last := max(r.Time, documentOf(r).PutUntil, documentOf(r).Copy.Until)
	return last < now.Add(-documentSlack).UnixNano()
}

// mayExpire reports whether the time is sure enough to delete a document by.
func (d *Directory) mayExpire() bool { return d.loading.done && d.isClockConfirmed() }

func (d *Directory) dropSpentDocuments() {
	x := &d.documents
	if len(x.byHash) == 0 || !d.due(x.sweepAt) || !d.mayExpire() {
		return
	}
	x.sweepAt = d.monitor.Now().Add(sweepEvery)
	now := d.now()
	for _, r := range slices.Collect(d.table.All(record.KindDocument)) {
		if isSpent(r, now) {
			d.dropDocument(r)
		}
	}
}

// Time returns the cluster's time, and whether that is sure enough to delete a document by.
func (d *Directory) Time() (now time.Time, sure bool) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	return d.now(), d.mayExpire()
}

// ExpectsRecords reports whether a peer that has just connected has records that are still to come.
func (d *Directory) ExpectsRecords() bool {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	return d.isPulling() || slices.ContainsFunc(d.sessions, func(s *session) bool { return s.clearing })
}

// DocumentHashes returns the hash of each document that has a record.
func (d *Directory) DocumentHashes() []chunks.Hash {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	return slices.Collect(maps.Keys(d.documents.byHash))
}

// Document returns the records about a document, by writer.
func (d *Directory) Document(hash chunks.Hash) []*record.Record {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	return slices.Clone(d.documents.byHash[hash])
}

// UpdateDocument changes what this node says of a document. change runs with the lock held, and
// must not alter the Put that it is given, though it may replace it.
func (d *Directory) UpdateDocument(hash chunks.Hash, change func(own *record.Document)) error {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	if d.closed {
		return ErrClosed
	}
	key := record.DocumentKey(hash, d.cfg.Self)
	held := d.table.Get(record.SlotOf(record.KindDocument, key))
	var own record.Document
	if held != nil {
		own = *documentOf(held)
	} else if err := d.checkDocumentRoom(d.cfg.Self, 1); err != nil {
		return err
	}
	change(&own)
	if held != nil && held.Says(&own) {
		return nil
	}
	return d.write(key, &own)
}

// AwaitSaved waits until every record that this node has is on its disk.
func (d *Directory) AwaitSaved(ctx context.Context) error {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	return d.awaitSaved(ctx)
}
