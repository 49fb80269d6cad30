package directory

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"time"

	"github.com/muster/muster/internal/directory/journal"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/sched"
)

const (
	// readFor is how long Open waits for the file. The reading goes on after that.
	readFor = 2 * time.Second
	// lazyFor is how long a change waits for others to share its flush, unless it is a value,
	// a join or an order.
	lazyFor = time.Second
	// After a failure, the pause before the next try doubles between these.
	firstRetry = 250 * time.Millisecond
	maxRetry   = 15 * time.Second
	// maxUnsaved bounds the records that wait for a slow disk. Past it, the whole file is
	// written anew, from the table.
	maxUnsaved = 32 << 20
	// The file is also written anew once it has twice the bytes that it needs, and this many more.
	spareBytes = 1 << 20
)

// storage is the state of the journal, which one goroutine reads and then writes.
type storage struct {
	file journal.Journal
	read bool
	// An empty entry in the file marks that the node had caught up when it wrote all before it.
	// marked is set once the file has one, and wasLoaded if it had one and no damage at the start.
	marked, wasLoaded bool
	damaged           bool
	size              int64
	needed            int64 // the size of a file with just the records that are in the table
	rewrite           bool

	unsaved      [][]byte
	unsavedBytes int
	saveAt       time.Time // zero if there is nothing to save
	// Changes are counted as they are made, as attempts to save them end, and as those succeed.
	changes, tried, saved uint64
	wrote                 bool // there is something to save that no peer may have

	err       error
	busySince time.Time
	wake      sched.Signal // for that goroutine
	done      sched.Signal // an attempt has ended
}

// journalOf names the file after the cluster, so that a node which is moved to another
// cluster takes no records along. The name also has the format's version.
func journalOf(cfg Config) journal.Journal {
	sum := sha256.Sum256([]byte(cfg.Cluster))
	name := fmt.Sprintf("%x.v1", sum[:8])
	return journal.Journal{FS: cfg.FS, Path: filepath.Join(cfg.Dir, "directory", name), MaxBody: record.MaxBytes}
}

// isStored is false for links, which mean nothing after a restart.
func isStored(r *record.Record) bool { return r != nil && r.Slot.Kind() != record.KindLinks }

// replaced follows a change of the table. Either record may be nil.
func (s *storage) replaced(old, r *record.Record) {
	if isStored(old) {
		s.needed -= int64(journal.Overhead + len(old.Raw))
	}
	if isStored(r) {
		s.needed += int64(journal.Overhead + len(r.Raw))
	}
}

// save has a record written to the disk soon.
func (d *Directory) save(r *record.Record) {
	if !isStored(r) {
		return
	}
	s := &d.storage
	s.changes++
	s.unsavedBytes += len(r.Raw)
	s.unsaved = append(s.unsaved, r.Raw)
	if s.unsavedBytes > maxUnsaved {
		s.rewrite = true
		s.unsaved = nil
		s.unsavedBytes = 0
	}
	at := d.monitor.Now()
	if kind := r.Slot.Kind(); kind != record.KindValue && !kind.IsControl() {
		at = at.Add(lazyFor)
	}
	// While the disk fails, saveAt is the time of the next try.
	if s.saveAt.IsZero() || s.err == nil && at.Before(s.saveAt) {
		s.saveAt = at
		s.wake.Fire()
	}
}

// saveSoon has the mark written, now that the node has caught up.
func (d *Directory) saveSoon() {
	if s := &d.storage; !s.marked {
		s.changes++
		s.saveAt = d.monitor.Now()
		s.wake.Fire()
	}
}

// awaitSaved waits until every change so far is on the disk.
func (d *Directory) awaitSaved(ctx context.Context) error {
	s := &d.storage
	target := s.changes
	s.wrote = true
	s.saveAt = d.monitor.Now()
	s.wake.Fire()
	d.monitor.AwaitDisk(ctx, &s.done, func() bool { return s.tried >= target })
	switch {
	case s.saved >= target:
		return nil
	case s.tried >= target:
		return fmt.Errorf("%w: %w", ErrUnsaved, s.err)
	}
	return fmt.Errorf("%w yet: %w", ErrUnsaved, ctx.Err())
}

func (d *Directory) awaitFirstRead(ctx context.Context) {
	s := &d.storage
	deadline := d.monitor.Now().Add(readFor)
	for !s.read && s.err == nil && ctx.Err() == nil && d.monitor.Now().Before(deadline) {
		d.monitor.AwaitUntil(ctx, &s.done, deadline)
	}
}

// useDisk reads the file, and then keeps it up to date until Close.
func (d *Directory) useDisk() {
	s := &d.storage
	retry := firstRetry
	for last := false; !last; {
		d.awaitDiskWork()
		last = d.closed
		switch {
		case !s.read && !last:
			s.err = d.load()
		case s.read && d.hasWorkToSave():
			s.err = d.flush()
		}
		if s.err == nil {
			retry = firstRetry
		} else {
			s.saveAt = d.monitor.Now().Add(retry)
			retry = min(2*retry, maxRetry)
		}
		s.done.Fire()
	}
}

// hasWorkToSave keeps a new node from making its file before it has caught up.
func (d *Directory) hasWorkToSave() bool {
	s := &d.storage
	mayWrite := s.marked || s.wrote || d.loading.done
	return mayWrite && (s.saved < s.changes || s.rewrite)
}

func (d *Directory) awaitDiskWork() {
	s := &d.storage
	for !d.closed {
		switch {
		case s.read && !d.hasWorkToSave():
			d.monitor.Await(context.Background(), &s.wake)
		case d.monitor.Now().Before(s.saveAt):
			d.monitor.AwaitUntil(context.Background(), &s.wake, s.saveAt)
		default:
			return
		}
	}
}

// onDisk runs work without the lock.
func (d *Directory) onDisk(work func()) {
	d.storage.busySince = d.monitor.Now()
	d.monitor.Unlocked(work)
	d.storage.busySince = time.Time{}
}

func (d *Directory) load() error {
	s := &d.storage
	var records []*record.Record
	var found journal.Found
	var err error
	marked := false
	d.onDisk(func() {
		found, err = s.file.Load(func(body []byte) {
			marked = marked || len(body) == 0
			// The signature was checked when the record came, and the checksum covers it since.
			// What does not parse is a later release's, whose other nodes still have it.
			if r, err := record.Parse(body); err == nil {
				records = append(records, r)
			}
		})
	})
	if err != nil {
		d.progress()
		return err
	}
	if found.Damaged > 0 {
		d.cfg.OnTrouble(TroubleDamage, fmt.Sprintf("%d bytes of %s are damaged", found.Damaged, s.file.Path))
	}

	d.replay(records)
	d.refreshPolicy()
	s.read = true
	s.damaged = found.Damaged > 0
	s.wasLoaded = marked && !s.damaged
	s.marked = s.wasLoaded
	s.size = found.Size
	s.rewrite = s.rewrite || !found.Clean
	d.sendSummaries()
	d.progress()
	return nil
}

// replay takes the records in their old order, so that each write that lost is seen to lose
// once more. That is how the graves that were still pending outlive a crash.
func (d *Directory) replay(records []*record.Record) {
	anyDropped := false
	for _, r := range records {
		held := d.table.Get(r.Slot)
		if r.Slot.Kind() == record.KindValue && held != nil && d.isBuried(held) {
			d.dropValue(held)
			anyDropped = true
		}
		if r.Slot.Kind() != record.KindGraves {
			d.merge(r, origin{disk: true})
		} else if d.wants(r.Stamp) {
			// The file may have more graves than are kept. dropBuried picks the newest.
			d.put(r, origin{disk: true})
		}
	}
	if anyDropped {
		d.publishAllGraves()
	}
	d.dropBuried()
}

func (d *Directory) flush() error {
	s := &d.storage
	rewrite := s.rewrite || s.size+int64(s.unsavedBytes) > 2*s.needed+spareBytes
	if rewrite {
		// The losers are about to leave the file, and a crash would then forget their graves.
		d.publishAllGraves()
	}
	bodies := s.unsaved
	if rewrite {
		bodies = d.storedRecords()
	}
	if d.wasLoaded() && (rewrite || !s.marked) {
		bodies = append(bodies, nil)
		s.marked = true
	}
	target := s.changes
	s.unsaved, s.unsavedBytes = nil, 0
	s.rewrite = false
	s.saveAt = time.Time{}

	size := s.size
	var err error
	d.onDisk(func() {
		if rewrite {
			size, err = s.file.Rewrite(bodies)
		} else {
			size, err = s.file.Append(size, bodies)
		}
	})
	s.tried = target
	if err != nil {
		s.rewrite = true
		return err
	}
	s.saved = target
	s.size = size
	return nil
}

func (d *Directory) storedRecords() (bodies [][]byte) {
	for _, kind := range record.Kinds {
		for r := range d.table.All(kind) {
			if isStored(r) {
				bodies = append(bodies, r.Raw)
			}
		}
	}
	return bodies
}

func (s *storage) closeError() error {
	if s.err == nil || !s.read {
		return nil
	}
	return fmt.Errorf("the last changes to members and values are not on the disk: %w", s.err)
}
