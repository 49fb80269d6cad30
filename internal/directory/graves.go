package directory

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/ranges"
)

// A deletion is a record, and cannot be kept for ever. But once it is dropped, a node that
// was away all that time could bring the old value back. Graves prevent that.
//
// Each write is numbered by its writer. When it loses its slot, its number goes into the
// graves: ranges of numbers, which take a few bytes for any count of writes in a row. Every
// node drops and refuses a record that is in the graves. An old deletion is put there too,
// and so all nodes drop it alike, whatever their clocks say.

const (
	// The node whose write won publishes the loser's grave after publishAfter, together with
	// all others until then. Each node that saw it does so after backupAfter, if need be.
	publishAfter = time.Minute
	backupAfter  = 2 * time.Minute
	// buryEvery is how often old deletions are looked for. With too many, it is buryPause.
	buryEvery = time.Hour
	buryPause = time.Second
)

// graves is the state of the records of that kind. Their keys are called pages here.
type graves struct {
	pending   map[string]*pendingGraves
	publishAt time.Time // the earliest of their times, or zero
	// grown is the pages that have changed since dropBuried.
	grown    map[string]bool
	newest   newest
	buriedAt time.Time
}

// pendingGraves is writes that this node knows to be dead, and that a page may not list yet.
type pendingGraves struct {
	// lostTo has them by the writer that replaced them, in case a ban makes its writes void.
	lostTo    map[peer.ID]*numbers
	publishAt time.Time
}

// numbers is a set to which it is cheap to add.
type numbers struct {
	sorted   ranges.Ranges
	unsorted []ranges.Range
}

func (n *numbers) add(more []ranges.Range) {
	n.unsorted = append(n.unsorted, more...)
	// Sorting only now and then keeps the cost of each write constant.
	if len(n.unsorted) > max(len(n.sorted), 1024) {
		n.sort()
	}
}

func (n *numbers) sort() {
	n.sorted = ranges.Union(n.sorted, n.unsorted)
	n.unsorted = nil
}

func (d *Directory) published(page string) ranges.Ranges {
	if r := d.table.Get(record.SlotOf(record.KindGraves, page)); r != nil {
		return r.Content.(*record.Graves).Dead
	}
	return nil
}

func (d *Directory) isBuried(r *record.Record) bool {
	page, number := r.Grave()
	if pending := d.graves.pending[page]; pending != nil {
		for _, dead := range pending.lostTo {
			if dead.sorted.Has(number) {
				return true
			}
		}
	}
	return d.published(page).Has(number)
}

// noteLoser notes a write that has lost its slot to another.
func (d *Directory) noteLoser(loser, winner *record.Record) {
	ownWin := winner.Writer == d.cfg.Self
	// Once a key's deletion is buried, its versions start afresh from the clock. So if that
	// deletion's version was above the clock, and a peer that was long away brings it back, it
	// beats the newer write. Only a node that is still loading lacks the graves to refuse it.
	aboveClock := winner.Generation > loser.Generation || winner.Time > d.now().UnixNano()
	if aboveClock && !d.loading.done && !ownWin && loser.Writer != d.cfg.Self {
		return
	}
	page, number := loser.Grave()
	d.addPending(page, winner.Writer, ranges.Range{First: number, Last: number})
}

// spareLosersTo takes back the graves, not yet published, of what a writer has replaced.
func (d *Directory) spareLosersTo(writer peer.ID) {
	for _, p := range d.graves.pending {
		delete(p.lostTo, writer)
	}
}

// addPending notes writes that are dead by the doing of winner.
func (d *Directory) addPending(page string, winner peer.ID, dead ...ranges.Range) *numbers {
	g := &d.graves
	p := g.pending[page]
	now := d.monitor.Now()
	if p == nil {
		p = &pendingGraves{lostTo: map[peer.ID]*numbers{}, publishAt: now.Add(backupAfter + time.Duration(d.members.roster.Rank())*rankPause)}
		g.pending[page] = p
	}
	if winner == d.cfg.Self && now.Add(publishAfter).Before(p.publishAt) {
		p.publishAt = now.Add(publishAfter)
	}
	if g.publishAt.IsZero() || p.publishAt.Before(g.publishAt) {
		g.publishAt = p.publishAt
	}
	if p.lostTo[winner] == nil {
		p.lostTo[winner] = new(numbers)
	}
	p.lostTo[winner].add(dead)
	return p.lostTo[winner]
}

func (d *Directory) publishDueGraves() {
	g := &d.graves
	if !g.publishAt.IsZero() && d.due(g.publishAt) {
		d.publishGraves(func(p *pendingGraves) bool { return d.due(p.publishAt) })
	}
}

func (d *Directory) publishAllGraves() {
	d.publishGraves(func(*pendingGraves) bool { return true })
}

// publishGraves writes the pages that are due, unless they already list what is pending.
func (d *Directory) publishGraves(isDue func(*pendingGraves) bool) {
	g := &d.graves
	g.publishAt = time.Time{}
	for _, page := range slices.Sorted(maps.Keys(g.pending)) {
		p := g.pending[page]
		if !isDue(p) {
			if g.publishAt.IsZero() || p.publishAt.Before(g.publishAt) {
				g.publishAt = p.publishAt
			}
			continue
		}
		delete(g.pending, page)
		published := d.published(page)
		all := published
		for _, dead := range p.lostTo {
			all = ranges.Union(all, dead.sorted, dead.unsorted)
		}
		if !slices.Equal(all, published) && !d.isRestricted() {
			d.writeOrReport(page, &record.Graves{Dead: all})
			d.sendSummaries()
		}
	}
	d.dropBuried()
}

func (d *Directory) admitsGraves(r *record.Record) bool {
	return d.table.Get(r.Slot) != nil || d.graves.newest.admits(r, d.table.Count(record.KindGraves), d.cfg.Limits.Graves)
}

func (d *Directory) gravesReplaced(old, r *record.Record) {
	g := &d.graves
	if g.grown == nil {
		g.grown = map[string]bool{}
	}
	g.grown[r.Key] = true
	if old == nil {
		return
	}
	// Two nodes may write one page at once. Those that held the losing record add to the
	// winner what it lacks, so a grave is never lost.
	winner := r.Content.(*record.Graves).Dead
	lacking := slices.DeleteFunc(slices.Clone(old.Content.(*record.Graves).Dead), winner.Covers)
	if len(lacking) > 0 {
		d.addPending(r.Key, old.Writer, lacking...).sort()
	}
}

// dropBuried drops the values that new graves list, and reports whether there were any.
func (d *Directory) dropBuried() bool {
	g := &d.graves
	if len(g.grown) == 0 {
		return false
	}
	var buried []*record.Record
	for r := range d.table.All(record.KindValue) {
		if page, _ := r.Grave(); g.grown[page] && d.isBuried(r) {
			buried = append(buried, r)
		}
	}
	for _, r := range buried {
		d.dropValue(r)
	}
	g.grown = nil
	if len(buried) > 0 {
		// Until now, a deletion has kept out what it replaced. That falls to the graves.
		d.publishAllGraves()
	}

	if limit := d.cfg.Limits.Graves; d.table.Count(record.KindGraves) > limit {
		for _, r := range g.newest.excess(slices.Collect(d.table.All(record.KindGraves)), limit) {
			d.drop(r)
		}
	}
	return len(buried) > 0
}

// buryOldDeletions puts deleted and expired values in the graves, once they are old or many.
func (d *Directory) buryOldDeletions() {
	v := &d.values
	limits := d.cfg.Limits
	if !d.loading.done || v.gone.count == 0 || d.isRestricted() {
		return
	}
	crowded := v.gone.count > limits.Deletions || v.gone.bytes > limits.DeletionBytes
	pause := min(buryEvery, limits.DeletionsFor)
	if crowded {
		pause = buryPause
	}
	if !d.due(d.graves.buriedAt.Add(pause)) {
		return
	}
	d.graves.buriedAt = d.monitor.Now()
	d.due(d.graves.buriedAt.Add(pause))

	chosen := d.chooseBurials()
	for _, r := range chosen {
		page, number := r.Grave()
		d.addPending(page, d.cfg.Self, ranges.Range{First: number, Last: number})
	}
	if len(chosen) > 0 {
		// That includes what the deletions replaced, which must never be in the graves later than they.
		d.publishAllGraves()
	}
}

// chooseBurials returns the deleted and expired values that are to go now.
func (d *Directory) chooseBurials() []*record.Record {
	v := &d.values
	limits := d.cfg.Limits
	// The first node keeps to the limits. The others step in only if it does not.
	if rank := d.members.roster.Rank(); rank > 0 {
		limits.Deletions *= 2
		limits.DeletionBytes *= 2
		limits.DeletionsFor += time.Duration(1+rank%24) * min(buryEvery, limits.DeletionsFor)
	}
	// A clock that is ahead makes values look expired, and burying one is final.
	trustsClock := d.isClockConfirmed()
	var gone []*record.Record
	for r := range d.table.All(record.KindValue) {
		if valueOf(r).Deleted || trustsClock && !v.isLive(r) {
			gone = append(gone, r)
		}
	}
	endOf := func(r *record.Record) int64 { return cmp.Or(valueOf(r).Expires, r.Time) }
	slices.SortStableFunc(gone, func(a, b *record.Record) int { return cmp.Compare(endOf(a), endOf(b)) })

	left := v.gone
	room := tally{count: limits.Deletions, bytes: limits.DeletionBytes}
	if left.count > room.count || left.bytes > room.bytes {
		// Making some room to spare turns a steady stream of deletions into a few writes.
		room = tally{count: d.cfg.Limits.Deletions * 3 / 4, bytes: d.cfg.Limits.DeletionBytes * 3 / 4}
	}
	oldBefore := d.now().Add(-limits.DeletionsFor).UnixNano()
	for i, r := range gone {
		isOld := trustsClock && endOf(r) < oldBefore
		if !isOld && left.count <= room.count && left.bytes <= room.bytes {
			return gone[:i]
		}
		left.add(r, -1)
	}
	return gone
}
