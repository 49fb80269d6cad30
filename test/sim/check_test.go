package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/topics/topic"
)

// The four promises, which are checked all through a run:
//
//  1. No reader gets a message twice, altered, or out of order without the mark late.
//  2. No gap covers a message that a connected honest node holds.
//  3. A node that is ready with lag 0 has all that its connected peers had offered.
//  4. A message that was confirmed as synced is never lost while one of those disks
//     is intact.

const (
	checkEvery = 100 * time.Millisecond
	// newsTakes is longer than it takes to ask a peer and hear its answer.
	newsTakes = 3 * time.Second
)

// facts is what really happened, which no node knows all of.
type facts struct {
	submitted map[string]submission
	bodies    map[stream.Position]string
	places    map[string]stream.Position
	streams   []stream.ID
	ranks     map[stream.ID]int // when each began, in the order of submissions
	heldSince map[holding]time.Time
	synced    []syncedMessage
	anyLiar   bool

	// For the test that the runs reach all of these.
	deliveries, gaps, lates, refusals int
}

type submission struct {
	by     peer.ID
	serial uint64
}

type holding struct {
	*daemon
	stream.Position
}

type syncedMessage struct {
	stream.Position
	disks []*drive
}

func newFacts() facts {
	return facts{
		submitted: map[string]submission{}, bodies: map[stream.Position]string{}, places: map[string]stream.Position{},
		ranks: map[stream.ID]int{}, heldSince: map[holding]time.Time{},
	}
}

// trims reports whether retention drops messages in this run.
func (w *world) trims() bool { return w.retention.Bytes < 64<<10 }

func (w *world) describe(at stream.Position) string {
	name := "a wiped node"
	if i := slices.IndexFunc(w.nodes, func(n *node) bool { return n.id == at.Publisher }); i >= 0 {
		name = w.nodes[i].name
	}
	return fmt.Sprintf("message %d of epoch %x of %s", at.Seq, at.Epoch>>22&0xfffff, name)
}

// noteMessage checks that a body is what its publisher was given, and that all
// agree on its number.
func (w *world) noteMessage(at stream.Position, body string) {
	origin, ok := w.submitted[body]
	if known, seen := w.bodies[at]; !ok || origin.by != at.Publisher || seen && known != body {
		w.fail("%s is altered: %.30q", w.describe(at), body)
	}
	if other, seen := w.places[body]; seen && other != at {
		w.fail("%s is also %s", w.describe(at), w.describe(other))
	}
	w.bodies[at], w.places[body] = body, at
	if _, seen := w.ranks[at.ID]; !seen {
		w.ranks[at.ID] = int(origin.serial)
		w.streams = append(w.streams, at.ID)
	}
}

// checkDelivery holds a reader to the first promise.
func (d *daemon) checkDelivery(p *place, m topic.Message) {
	n := d.node
	fmt.Fprintln(d.trace, d.now.UnixNano(), m.Stream.Epoch, m.Seq, m.Cursor)
	numbers := stream.Range{First: m.Seq, Last: m.Seq}
	if m.Gap != nil {
		numbers = *m.Gap
		d.logf("%s reads a gap from %s to %d", n.name, d.describe(stream.Position{ID: m.Stream, Seq: numbers.First}), numbers.Last)
	}
	if numbers.First == 0 {
		if !d.trims() && n.disk.damages == 0 {
			d.fail("%s got a gap with no numbers", n.name)
		}
		p.vague = true
		return
	}

	at := stream.Position{ID: m.Stream, Seq: numbers.First}
	switch got := p.got[m.Stream]; {
	case at.Seq <= got:
		d.fail("%s got %s twice", n.name, d.describe(at))
	case at.Seq > got+1 && !p.vague:
		d.fail("%s got %s straight after number %d", n.name, d.describe(at), got)
	}
	p.got[m.Stream] = numbers.Last
	if m.Gap != nil {
		d.gaps++
		// A gap in what the log has is for damage. The others are checked as they are entered.
		if state := d.topic.State(m.Stream); state.Wanted.Has(at.Seq) {
			d.checkGap(at)
		}
		return
	}

	d.deliveries++
	d.noteMessage(at, string(m.Data))
	rank := d.ranks[m.Stream]
	if rank < p.latest[m.Stream.Publisher] && !m.Late {
		d.fail("%s got %s after a later one, and it is not marked late", n.name, d.describe(at))
	}
	if m.Late {
		d.lates++
	}
	p.latest[m.Stream.Publisher] = max(p.latest[m.Stream.Publisher], rank)
}

// checkGap holds a node to the second promise, for a message that it has just given up.
func (d *daemon) checkGap(at stream.Position) {
	if d.node.disk.ruined {
		return
	}
	// The node may have decided before its own disk stalled.
	decided := d.now.Add(-newsTakes)
	if disk := d.node.disk; disk.stalledTill.After(decided) {
		decided = disk.stalledFrom.Add(-newsTakes)
	}
	for _, e := range d.node.ends {
		holder := e.other.owner
		connected := !e.cut && e.other.open && e.since.Before(decided)
		if !connected || holder.lies != (lies{}) || holder.disk.damages > 0 {
			continue
		}
		since, held := d.heldSince[holding{holder.daemon, at}]
		state := holder.daemon.topic.State(at.ID)
		if held && since.Before(decided) && state.Holds(at.Seq) && holder.disk.Has([]byte(d.bodies[at]), false) {
			d.fail("%s gave up %s, which %s holds", d.node.name, d.describe(at), holder.name)
		}
	}
}

// checkSynced notes the disks that have a message which was just confirmed as synced.
func (d *daemon) checkSynced(at stream.Position, body []byte, acks int) {
	m, safe, excused := syncedMessage{Position: at}, 0, 0
	for _, n := range d.nodes {
		var state stream.State
		if n.up {
			state = n.daemon.topic.State(at.ID)
		}
		if n.disk.Has(body, true) {
			safe++
		}
		if state.Synced >= at.Seq && state.Holds(at.Seq) {
			m.disks = append(m.disks, n.disk)
		}
		if n.disk.damages > 0 || d.trims() || n.disk.born.After(d.now.Add(-newsTakes)) {
			excused++ // it may have lost the message since it said so
		}
	}
	if safe+excused < 1+acks {
		d.fail("%s was confirmed as synced on %d disks, and is safe on %d", d.describe(at), 1+acks, safe)
	}
	d.synced = append(d.synced, m)
}

// keepChecking checks every node from now on.
func (w *world) keepChecking() {
	for _, n := range w.nodes {
		if n.up {
			n.daemon.check()
		}
	}
	w.after(checkEvery, w.keepChecking)
}

func (d *daemon) check() {
	stats := d.topic.Stats()
	if stats.Disk.Failing != nil && !d.node.disk.faulted && d.node.disk.damages == 0 {
		d.fail("%s says that a sound disk is failing: %v", d.node.name, stats.Disk.Failing)
	}
	if len(stats.Forks)+len(stats.Declined) > 0 && !d.anyLiar {
		d.fail("%s blames an honest publisher: %v %v", d.node.name, stats.Forks, stats.Declined)
	}
	d.caughtUp = d.caughtUp || d.engine.CaughtUp()
	d.observe()
	if d.caughtUp {
		d.checkSyncedAreKept()
	}
	if d.caughtUp && d.engine.Stalled() == "" && stats.Lag == 0 {
		d.checkHasAllOffered()
	}
}

// observe finds what the log has taken in since the last check.
func (d *daemon) observe() {
	if d.observed == nil {
		d.observed = map[stream.ID]uint64{}
	}
	for _, id := range d.streams {
		state := d.topic.State(id)
		for seq := d.observed[id] + 1; seq <= state.Last; seq++ {
			at := stream.Position{ID: id, Seq: seq}
			if state.Holds(seq) {
				d.heldSince[holding{d, at}] = d.now
			} else if d.loaded && seq > state.Dropped && !state.Wanted.Has(seq) {
				d.checkGap(at)
			}
		}
		d.observed[id] = state.Last
	}
	// What the log had when it opened was given up in an earlier run.
	d.loaded = d.loaded || d.topic.Stats().Retained > 0 || d.caughtUp
}

// checkHasAllOffered holds a node to the third promise.
func (d *daemon) checkHasAllOffered() {
	for _, e := range d.node.ends {
		for _, id := range d.streams {
			offered := e.conn.offered[id]
			lied := d.anyLiar && id.Publisher == d.node.id // it knows better
			if offered > d.observed[id] && !lied {
				d.fail("%s is ready with lag 0, and lacks %s, which %s offered", d.node.name, d.describe(stream.Position{ID: id, Seq: offered}), e.other.owner.name)
			}
		}
	}
}

// checkSyncedAreKept holds a node to the fourth promise.
func (d *daemon) checkSyncedAreKept() {
	disk := d.node.disk
	if disk.damages > 0 {
		return
	}
	for _, m := range d.synced {
		if !slices.Contains(m.disks, disk) {
			continue
		}
		if state := d.topic.State(m.ID); !state.Holds(m.Seq) && m.Seq > state.Dropped {
			d.fail("%s has lost %s, which was confirmed as synced", d.node.name, d.describe(m.Position))
		}
	}
}

// audit checks, once all is calm, that every node has all that any node holds, and
// that its readers have got it.
func (w *world) audit() {
	for _, n := range w.nodes {
		d := n.daemon
		if stats := d.topic.Stats(); stats.Lag > 0 || len(stats.Stalls) > 0 || stats.Disk.Failing != nil || !d.engine.CaughtUp() {
			w.fail("%s has not recovered: %+v", n.name, stats)
		}
		fresh := newPlace()
		ctx, cancel := context.WithCancel(d.ctx)
		d.Go(func() { _ = fresh.follow(ctx, d) })
		w.run(w.auditTakes())
		cancel()
		d.stir()
		for _, id := range w.streams {
			w.auditStream(n, id, fresh)
		}
	}
}

// auditTakes leaves time for a repair of any damage that reading finds.
func (w *world) auditTakes() time.Duration {
	if slices.ContainsFunc(w.nodes, func(n *node) bool { return n.disk.mayBeDamaged() }) {
		return 5 * time.Second
	}
	return 50 * time.Millisecond
}

func (w *world) auditStream(n *node, id stream.ID, fresh place) {
	state := n.daemon.topic.State(id)
	last := stream.Position{ID: id, Seq: state.Last}
	if n.app.got[id] < state.Last && (!n.app.vague || state.Holds(state.Last)) {
		w.fail("the reader of %s has stopped at %d, short of %s", n.name, n.app.got[id], w.describe(last))
	}
	if fresh.got[id] < state.LastHeld() {
		w.fail("a new reader of %s stops at %d, short of %s", n.name, fresh.got[id], w.describe(last))
	}
	for _, other := range w.nodes {
		theirs := other.daemon.topic.State(id)
		if held := theirs.LastHeld(); held > state.Last {
			w.fail("%s lacks %s, which %s holds", n.name, w.describe(stream.Position{ID: id, Seq: held}), other.name)
		}
		for _, damaged := range state.Wanted {
			if theirs.Holds(damaged.First) {
				w.fail("%s has not repaired %s, which %s holds", n.name, w.describe(stream.Position{ID: id, Seq: damaged.First}), other.name)
			}
		}
	}
}
