package sim

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/muster/muster/internal/directory"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
	. "github.com/muster/muster/internal/testkit"
)

// What a storm on the directory checks:
//
//  1. All nodes end with the same records, and so the same members and values.
//  2. A value that was replaced or deleted never comes back: not to a watcher, and not at the
//     end, while the disk of the node that replaced it is intact.
//  3. Where the clocks are right and no deletion is buried, the latest write wins.
//  4. A watcher ends with just what a list has.
//  5. A node's write wins over those before it, also after one from a clock that is a year out.

const year = 365 * 24 * time.Hour

// ledger is every write of one storm.
type ledger struct {
	*world
	writes   []*valueWrite
	watching map[*daemon]map[string]string
	// These say which checks the storm has left in force.
	wrongClocks, buries bool
}

type valueWrite struct {
	key, data string // no data for a deletion
	replaces  string // the data that the writer had
	expires   bool
	confirmed bool
	disk      *drive
}

var directoryFaults = []fault{
	{"a crash", 3, (*node).crash},
	{"a stop", 2, (*node).stop},
	{"a power cut", 2, (*node).cutPower},
	{"a split", 3, func(n *node) { n.split(func(int) int { return n.rand.IntN(2) }) }},
	{"packet loss", 1, func(n *node) { n.loss = 0.2 - n.loss }},
	{"a stalled disk", 1, (*node).stallDisk},
	{"failing calls", 1, (*node).failCalls},
	{"a full disk", 1, (*node).fillDisk},
	{"a flipped bit", 1, func(n *node) {
		if path, ok := n.pickDamage(); ok {
			n.disk.Flip(path, n.rand.IntN(1<<20))
		}
	}},
	{"a wipe", 2, func(n *node) {
		n.crash()
		n.wipe(n.rand.IntN(2) == 0)
	}},
	{"a long absence", 1, func(n *node) {
		n.crash()
		n.awayUntil = n.now.Add(4 * time.Minute)
	}},
	{wrongClock, 2, func(n *node) { n.skew = []time.Duration{0, year, -year, time.Hour, -30 * time.Second}[n.rand.IntN(5)] }},
}

const wrongClock = "a wrong clock"

// stop drains a node before it ends it.
func (n *node) stop() {
	d := n.daemon
	d.directory.Leave()
	d.Go(func() {
		d.directory.Drain(d.withTimeout(d.ctx, 2*time.Second))
		d.after(0, func() {
			if !d.dead {
				n.crash()
			}
		})
	})
}

func directoryStorm(seed uint64) *ledger {
	limits := directory.DefaultLimits
	l := &ledger{buries: seed%2 == 0, watching: map[*daemon]map[string]string{}}
	if l.buries {
		limits.DeletionsFor, limits.Deletions, limits.Removals = 20*time.Second, 3, 2
	}
	l.world = newWorld(seed, 3+int(seed%5)).withDirectories(limits)
	defer l.end()
	var deck []fault
	for _, f := range directoryFaults {
		for range f.weight * l.rand.IntN(2) {
			deck = append(deck, f)
			l.wrongClocks = l.wrongClocks || f.name == wrongClock
		}
	}
	for _, n := range l.nodes {
		n.bystander = true
		l.after(l.upTo(time.Second), n.start)
	}
	l.run(time.Second)
	for range 300 {
		l.disturb(l.nodes[l.rand.IntN(len(l.nodes))], deck)
		l.run(time.Millisecond + l.upTo([]time.Duration{50 * time.Millisecond, time.Second, 4 * time.Second}[l.rand.IntN(3)]))
	}
	l.run(3 * time.Second) // for a stop to end
	l.calm()
	l.run(10 * time.Minute) // for the last graves and burials
	if l.err == nil {
		l.audit()
	}
	return l
}

func (l *ledger) disturb(n *node, deck []fault) {
	switch dice := l.rand.IntN(100); {
	case n.daemon == nil:
		if !l.now.Before(n.awayUntil) {
			n.start()
		}
	case !n.up:
	case dice < 12 && len(deck) > 0:
		f := deck[l.rand.IntN(len(deck))]
		l.logf("%s: %s", n.name, f.name)
		f.do(n)
	case dice < 18:
		l.split(func(int) int { return 0 })
	case dice < 26:
		n.daemon.announce(map[string]string{"at": l.now.String()})
	case dice < 30:
		_ = n.daemon.directory.Remove(l.nodes[l.rand.IntN(len(l.nodes))].id) // it refuses one that is alive
		n.daemon.stir()
	default:
		l.watch(n.daemon)
		l.write(n, fmt.Sprint("key", l.rand.IntN(10)), dice < 55, dice > 92)
	}
}

func (l *ledger) write(n *node, key string, deletes, expires bool) {
	d := n.daemon
	l.serial++
	w := &valueWrite{key: key, expires: expires, disk: n.disk}
	var ttl time.Duration
	if expires {
		ttl = time.Second + l.upTo(10*time.Second)
	}
	if !deletes {
		w.data = fmt.Sprint(n.name, " ", l.serial)
	}
	d.Go(func() {
		ctx := d.withTimeout(d.ctx, 3*time.Second)
		if d.directory.AwaitLoaded(ctx) != nil || d.dead {
			return
		}
		if held, _ := d.directory.Get(ctx, key); held != nil {
			w.replaces = dataOf(held)
		}
		l.writes = append(l.writes, w)
		l.logf("%s writes %s = %q over %q, for %s", n.name, key, w.data, w.replaces, ttl)
		var err error
		if deletes {
			err = d.directory.Delete(ctx, key)
		} else {
			err = d.directory.Set(ctx, key, []byte(w.data), ttl)
		}
		w.confirmed = err == nil && !d.dead
		if err != nil && !errors.Is(err, directory.ErrUnsaved) && !errors.Is(err, directory.ErrClosed) {
			d.fail("%s cannot write: %v", n.name, err)
		}
	})
}

func dataOf(r *record.Record) string { return string(r.Content.(*record.Value).Data) }

func byKey(records []*record.Record) map[string]string {
	values := map[string]string{}
	for _, r := range records {
		values[r.Key] = dataOf(r)
	}
	return values
}

// watch keeps a copy of a daemon's values by watching them, for as long as it runs.
func (l *ledger) watch(d *daemon) {
	if _, begun := l.watching[d]; begun {
		return
	}
	l.watching[d] = nil
	d.Go(func() {
		current, watcher, err := d.directory.Watch(d.ctx, "")
		if err != nil {
			delete(l.watching, d)
			return
		}
		values := byKey(current)
		l.watching[d] = values
		replaced := map[string]bool{}
		for {
			change, err := watcher.Next(d.ctx)
			if err != nil {
				return
			}
			key, data := change.Record.Key, dataOf(change.Record)
			if replaced[data] && !change.Deleted {
				d.fail("%s = %q came back at %s", key, data, d.node.name)
			}
			// An expired value is the same write, and is back if the clock is put back.
			if old, had := values[key]; had && (old != data || !l.wrongClocks) {
				replaced[old] = true
			}
			values[key] = data
			if change.Deleted {
				delete(values, key)
			}
		}
	})
}

func (l *ledger) list(n *node) map[string]string {
	return byKey(Must(n.daemon.directory.List(n.daemon.ctx, "")))
}

func (l *ledger) audit() {
	first := l.nodes[0]
	l.auditRecords()
	for _, n := range l.nodes {
		if watched := l.watching[n.daemon]; watched != nil && !maps.Equal(watched, l.list(n)) {
			l.fail("the watcher at %s has %v, and a list has %v", n.name, watched, l.list(n))
		}
		for _, other := range l.nodes {
			if m := n.member(other.id); m.State != roster.Alive || !maps.Equal(m.Tags, other.daemon.tags) {
				l.fail("%s lists %s as %+v", n.name, other.name, m)
			}
		}
		alive := 0
		for _, m := range n.daemon.directory.Members() {
			if m.State == roster.Alive {
				alive++
			}
		}
		if alive != len(l.nodes) {
			l.fail("%s lists %d members as alive", n.name, alive)
		}
	}
	if l.err != nil {
		return
	}
	l.auditValues(l.list(first))

	for _, writer := range append(l.nodes, first) {
		l.write(writer, "key0", false, false)
		l.run(2 * time.Second)
		for _, n := range l.nodes {
			if got, want := l.list(n)["key0"], l.writes[len(l.writes)-1].data; got != want {
				l.fail("%s has %q after the write of %q", n.name, got, want)
			}
		}
	}
}

// auditRecords allows for a burial that has only just been written.
func (l *ledger) auditRecords() {
	var odd *node
	for range 4 {
		odd = nil
		for _, n := range l.nodes {
			if n.daemon.directory.Waiting() != "" || n.daemon.directory.Digests() != l.nodes[0].daemon.directory.Digests() {
				odd = n
			}
		}
		if odd == nil {
			return
		}
		l.run(time.Second)
	}
	l.fail("%s has the records %x, and %s has %x", odd.name, odd.daemon.directory.Digests(), l.nodes[0].name, l.nodes[0].daemon.directory.Digests())
}

func (l *ledger) auditValues(values map[string]string) {
	isKept := func(w *valueWrite) bool {
		inUse := false
		for _, n := range l.nodes {
			inUse = inUse || n.disk == w.disk
		}
		return w.confirmed && inUse && w.disk.damages == 0
	}
	// The outcomes that a key may have: its last write that is surely kept, or any later one.
	allowed := map[string]map[string]bool{}
	for _, w := range l.writes {
		if isKept(w) && w.replaces != "" && values[w.key] == w.replaces {
			l.fail("%s = %q is back, though it was replaced by %q", w.key, w.replaces, w.data)
		}
		switch {
		case isKept(w):
			allowed[w.key] = map[string]bool{}
		case allowed[w.key] == nil:
			allowed[w.key] = map[string]bool{"": true}
		}
		if w.expires {
			allowed[w.key][""] = true
		} else {
			allowed[w.key][w.data] = true
		}
	}
	for key, outcomes := range allowed {
		if !l.wrongClocks && !l.buries && !outcomes[values[key]] {
			l.fail("%s is %q, and should be one of %v", key, values[key], outcomes)
		}
	}
}

func TestDirectoryStorms(t *testing.T) {
	t.Parallel()
	writes := 0
	// A storm here lasts a quarter of an hour, so there are a third as many.
	for seed := *firstSeed; seed < *firstSeed+(*seeds+2)/3; seed++ {
		l := directoryStorm(seed)
		if l.err != nil {
			t.Errorf("seed %d: %v; replay it with -run DirectoryStorms -seed %[1]d -seeds 1 -story", seed, l.err)
			if !*goOn {
				return
			}
		}
		writes += len(l.writes)
	}
	t.Logf("%d writes", writes)
	Equal(t, writes > 0, true)
}

func TestADirectoryStormReplaysExactly(t *testing.T) {
	t.Parallel()
	for seed := range min(*seeds, 6) {
		Equal(t, directoryStorm(seed).directories.sent, directoryStorm(seed).directories.sent)
	}
}
