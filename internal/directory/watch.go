package directory

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/sched"
)

// A watcher that is behind by more than this many changes, or this many bytes, is left with
// the last change of each key. So it costs a bounded amount, and still ends with the truth.
const (
	watchChanges = 4096
	watchBytes   = 16 << 20
)

// Change is a key's new value, or the end of its value.
type Change struct {
	// Record is the write. If the value has expired, it is the write that set it.
	Record  *record.Record
	Deleted bool
	created bool // the key had no value before
}

// Watcher follows the keys under a prefix.
type Watcher struct {
	directory *Directory
	prefix    string
	wake      sched.Signal
	queue     []Change
	closed    bool
	// These are as of the last time that the queue was compacted or empty.
	compactedTo int
	addedBytes  int64
}

// Watch returns the values under a prefix, by key, and a watcher of all that happens to
// them from then on. The watcher must be closed.
func (d *Directory) Watch(ctx context.Context, prefix string) ([]*record.Record, *Watcher, error) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	if err := cmp.Or(d.awaitLoaded(ctx), d.checkKnows()); err != nil {
		return nil, nil, err
	}
	if !d.advanceExpiryIfFree() {
		d.advanceExpiry()
	}
	records := d.liveUnder(prefix, d.values.asOf)
	w := &Watcher{directory: d, prefix: prefix}
	d.values.watchers = append(d.values.watchers, w)
	d.monitor.Unlocked(func() { sortByKey(records) })
	return records, w, nil
}

// Next waits for the next change. After an error of ctx, it can be called again.
func (w *Watcher) Next(ctx context.Context) (Change, error) {
	d := w.directory
	d.monitor.Lock()
	defer d.monitor.Unlock()
	for ctx.Err() == nil && len(w.queue) == 0 && !d.closed && !w.closed {
		d.monitor.Await(ctx, &w.wake)
	}
	switch {
	case ctx.Err() != nil:
		return Change{}, ctx.Err()
	case len(w.queue) == 0:
		return Change{}, ErrClosed
	}
	change := w.queue[0]
	w.queue[0] = Change{}
	w.queue = w.queue[1:]
	if len(w.queue) == 0 {
		w.compactedTo = 0
		w.addedBytes = 0
	}
	return change, nil
}

// Close ends the watch.
func (w *Watcher) Close() {
	d := w.directory
	d.monitor.Lock()
	defer d.monitor.Unlock()
	d.values.watchers = slices.DeleteFunc(d.values.watchers, func(other *Watcher) bool { return other == w })
	w.queue = nil
	w.closed = true
}

func (v *values) notify(change Change) {
	for _, w := range v.watchers {
		if !strings.HasPrefix(change.Record.Key, w.prefix) {
			continue
		}
		w.queue = append(w.queue, change)
		w.addedBytes += sizeOf(change.Record)
		if len(w.queue) > max(watchChanges, 2*w.compactedTo) || w.addedBytes > watchBytes {
			w.compact()
		}
		w.wake.Fire()
	}
}

// compact keeps the last change of each key. A key that has both come and gone since the
// watcher last heard of it is left out.
func (w *Watcher) compact() {
	type span struct{ first, last int }
	spans := map[string]span{}
	for i, change := range w.queue {
		s, seen := spans[change.Record.Key]
		if !seen {
			s.first = i
		}
		s.last = i
		spans[change.Record.Key] = s
	}
	var kept []Change
	for i, change := range w.queue {
		s := spans[change.Record.Key]
		change.created = w.queue[s.first].created
		cameAndWent := change.created && change.Deleted
		if i == s.last && !cameAndWent {
			kept = append(kept, change)
		}
	}
	w.queue = kept
	w.compactedTo = len(kept)
	w.addedBytes = 0
}
