package directory

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/directory/record"
)

// expirePause is the least time between two looks for values that have expired. It delays
// only a watch: a read goes by the very moment.
const expirePause = 100 * time.Millisecond

// values is the state behind the shared values.
type values struct {
	// This start of the node numbers its writes from 1.
	run, serial uint64
	draining    bool
	// unconfirmed is set from a write of this node's until a peer shows that it has all values.
	unconfirmed bool

	// live tallies the records that had a value at asOf, and gone the others.
	live, gone tally
	asOf       time.Time
	// No value expires after lastExpiry and before nextExpiry, which is 0 if none will.
	lastExpiry, nextExpiry int64
	expiredAt              time.Time

	watchers []*Watcher
}

type tally struct {
	count int
	bytes int64
}

func (t *tally) add(r *record.Record, sign int) {
	t.count += sign
	t.bytes += int64(sign) * sizeOf(r)
}

func valueOf(r *record.Record) *record.Value { return r.Content.(*record.Value) }

func sizeOf(r *record.Record) int64 { return int64(len(r.Key) + len(valueOf(r).Data)) }

func (v *values) isLive(r *record.Record) bool { return r != nil && valueOf(r).LiveAt(v.asOf) }

// count adds a record, which may be nil, to its tally, or with a sign of -1 takes it out.
func (v *values) count(r *record.Record, sign int) {
	switch {
	case v.isLive(r):
		v.live.add(r, sign)
	case r != nil:
		v.gone.add(r, sign)
	}
}

// Set gives a key a value, for ever if ttl is 0, and waits until that is on disk. The key
// and the data must be within the bounds of package record.
func (d *Directory) Set(ctx context.Context, key string, data []byte, ttl time.Duration) error {
	return d.writeValue(ctx, key, &record.Value{Data: data}, ttl)
}

// Delete takes a key's value away. It writes even if the key has none here, because it may
// have one on the other side of a split.
func (d *Directory) Delete(ctx context.Context, key string) error {
	return d.writeValue(ctx, key, &record.Value{Deleted: true}, 0)
}

func (d *Directory) writeValue(ctx context.Context, key string, value *record.Value, ttl time.Duration) error {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	if err := d.checkUnrestricted("write values"); err != nil {
		return err
	}
	// The version must beat what the cluster has, so that has to be here first.
	if err := d.awaitLoaded(ctx); err != nil {
		return err
	}
	v := &d.values
	if v.draining {
		return ErrClosed
	}
	if err := d.checkRoom(key, value); err != nil {
		return err
	}
	if ttl > 0 {
		now := d.now().UnixNano()
		value.Expires = now + min(int64(ttl), math.MaxInt64-now)
	}
	v.serial++
	value.Run = v.run
	value.Serial = v.serial
	if err := d.write(key, value); err != nil {
		return err
	}
	v.unconfirmed = true
	return d.awaitSaved(ctx)
}

// checkRoom refuses a write that would go past a limit. One that takes up no more than
// the key's last value always has room, so there is a way back from any excess.
func (d *Directory) checkRoom(key string, value *record.Value) error {
	v := &d.values
	limits := d.cfg.Limits
	held := d.table.Get(record.SlotOf(record.KindValue, key))
	growth := int64(len(key) + len(value.Data))
	if v.isLive(held) {
		growth -= sizeOf(held)
	}
	switch {
	case held == nil && !d.hasRoomForRecord(growth):
		return fmt.Errorf("%w: too many have expired or been deleted while this node was cut off; reconnect it", ErrFull)
	case value.Deleted:
		return nil
	case !v.isLive(held) && v.live.count >= limits.Keys:
		return fmt.Errorf("%w: the cluster has %d keys, and the limit is %d; delete some", ErrFull, v.live.count, limits.Keys)
	case growth > 0 && v.live.bytes+growth > limits.ValueBytes:
		return fmt.Errorf("%w: the cluster's keys and values have %d bytes, and the limit is %d; delete some", ErrFull, v.live.bytes, limits.ValueBytes)
	}
	return nil
}

// hasRoomForRecord is the bound on memory. It leaves room for both sides of a split.
func (d *Directory) hasRoomForRecord(growth int64) bool {
	v := &d.values
	limits := d.cfg.Limits
	countFits := v.live.count+v.gone.count < 2*(limits.Keys+2*limits.Deletions)
	bytesFit := v.live.bytes+v.gone.bytes+growth <= 2*(limits.ValueBytes+2*limits.DeletionBytes)
	return countFits && bytesFit
}

func (d *Directory) admitsValue(r *record.Record) bool {
	if d.isBuried(r) {
		return false
	}
	held := d.table.Get(r.Slot)
	shrinks := held != nil && sizeOf(r) <= sizeOf(held)
	if shrinks || d.hasRoomForRecord(sizeOf(r)) {
		return true
	}
	d.cfg.OnTrouble(TroubleFull, fmt.Sprintf("the cluster has over twice the values that it may, so this node lacks some, such as %q", r.Key))
	return false
}

func (d *Directory) valueReplaced(old, r *record.Record) {
	v := &d.values
	d.advanceExpiryIfFree()
	v.count(old, -1)
	v.count(r, +1)
	v.noteExpiry(r)
	if v.isLive(old) || v.isLive(r) {
		v.notify(Change{Record: r, Deleted: !v.isLive(r), created: !v.isLive(old)})
	}
	if old != nil {
		d.noteLoser(old, r)
	}
}

// dropValue takes a record out that is in the graves.
func (d *Directory) dropValue(r *record.Record) {
	v := &d.values
	d.drop(r)
	v.count(r, -1)
	if v.isLive(r) {
		v.notify(Change{Record: r, Deleted: true})
	}
}

func (v *values) noteExpiry(r *record.Record) {
	expires := valueOf(r).Expires
	switch {
	case expires == 0:
	case expires <= v.asOf.UnixNano():
		v.lastExpiry = max(v.lastExpiry, expires)
	case v.nextExpiry == 0 || expires < v.nextExpiry:
		v.nextExpiry = expires
	}
}

// advanceExpiryIfFree brings asOf up to date if that changes no value, and reports whether it did.
func (d *Directory) advanceExpiryIfFree() bool {
	v := &d.values
	now := d.now()
	free := v.lastExpiry <= now.UnixNano() && (v.nextExpiry == 0 || now.UnixNano() < v.nextExpiry)
	if free {
		v.asOf = now
	}
	return free
}

// expireValues tells the tallies and the watchers of values that have expired. If a clock
// that was ahead has been put right, it tells them of those that have not, after all.
func (d *Directory) expireValues() {
	v := &d.values
	if !d.advanceExpiryIfFree() && d.due(v.expiredAt.Add(expirePause)) {
		d.advanceExpiry()
	}
	if wait := time.Unix(0, v.nextExpiry).Sub(d.now()); v.nextExpiry != 0 && wait > 0 {
		d.due(d.monitor.Now().Add(wait))
	} else if v.nextExpiry != 0 {
		d.due(v.expiredAt.Add(expirePause))
	}
}

func (d *Directory) advanceExpiry() {
	v := &d.values
	before := v.asOf
	v.asOf = d.now()
	v.expiredAt = d.monitor.Now()
	v.live, v.gone = tally{}, tally{}
	v.lastExpiry, v.nextExpiry = 0, 0
	for r := range d.table.All(record.KindValue) {
		v.count(r, +1)
		v.noteExpiry(r)
		if wasLive := valueOf(r).LiveAt(before); wasLive != v.isLive(r) {
			v.notify(Change{Record: r, Deleted: wasLive, created: !wasLive})
		}
	}
}

// Get returns the record of a key that has a value, or nil.
func (d *Directory) Get(ctx context.Context, key string) (*record.Record, error) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	if err := d.awaitLoaded(ctx); err != nil {
		return nil, err
	}
	r := d.table.Get(record.SlotOf(record.KindValue, key))
	switch {
	case r == nil:
		return nil, d.checkKnows()
	case !valueOf(r).LiveAt(d.now()):
		return nil, nil
	}
	return r, nil
}

// List returns the records of the keys under a prefix that have values, by key.
func (d *Directory) List(ctx context.Context, prefix string) ([]*record.Record, error) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	if err := cmp.Or(d.awaitLoaded(ctx), d.checkKnows()); err != nil {
		return nil, err
	}
	records := d.liveUnder(prefix, d.now())
	d.monitor.Unlocked(func() { sortByKey(records) })
	return records, nil
}

func (d *Directory) liveUnder(prefix string, at time.Time) (records []*record.Record) {
	for r := range d.table.All(record.KindValue) {
		if strings.HasPrefix(r.Key, prefix) && valueOf(r).LiveAt(at) {
			records = append(records, r)
		}
	}
	return records
}

func sortByKey(records []*record.Record) {
	slices.SortFunc(records, func(a, b *record.Record) int { return strings.Compare(a.Key, b.Key) })
}
