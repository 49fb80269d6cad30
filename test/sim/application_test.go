package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/publisher"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/topics/topic"
)

// application is the program beside a node. It keeps its place outside the node's
// disk, so it remembers all that it has read, whatever happens to that disk.
type application struct {
	node *node
	place
	saved place // an older one, to which it sometimes goes back
}

// place is a cursor, and what was read before it.
type place struct {
	cursor topic.Cursor
	got    map[stream.ID]uint64
	latest map[peer.ID]int // the rank of each publisher's latest epoch among that
	// vague is set once messages may have been passed with no numbers given.
	vague bool
}

func newPlace() place { return place{got: map[stream.ID]uint64{}, latest: map[peer.ID]int{}} }

func (p place) clone() place {
	p.got, p.latest = maps.Clone(p.got), maps.Clone(p.latest)
	return p
}

func newApplication(n *node) *application {
	return &application{node: n, place: newPlace(), saved: newPlace()}
}

// read reads for as long as the daemon runs, and resumes whenever it is stopped.
func (a *application) read(d *daemon) {
	for !d.dead {
		var ctx context.Context
		ctx, d.stopReading = context.WithCancel(d.ctx)
		if d.rand.IntN(3) == 0 && a.saved.cursor != (topic.Cursor{}) {
			a.place = a.saved.clone()
		}
		a.saved = a.clone()

		err := a.follow(ctx, d)
		n := a.node
		switch {
		case d.dead:
		case errors.Is(err, topic.ErrCursor) && (n.disk.damages > 0 || n.disk.faulted && n.disk.powerCuts > 0):
			d.logf("%s reads again from the start: %v", n.name, err)
			d.refusals++
			a.place, a.saved = newPlace(), newPlace()
		case errors.Is(err, topic.ErrStorage) || errors.Is(err, context.Canceled):
			d.sleep(d.upTo(time.Second))
		default:
			d.fail("the reader of %s: %v", n.name, err)
			return
		}
	}
}

// follow reads from a place until there is an error.
func (p *place) follow(ctx context.Context, d *daemon) error {
	var r *topic.Reader
	var err error
	if p.cursor == (topic.Cursor{}) {
		r, err = d.topic.ReadOldest(ctx)
	} else {
		r, err = d.topic.ReadAfter(ctx, p.cursor)
	}
	if err != nil || d.dead {
		return err
	}
	if p.cursor == (topic.Cursor{}) {
		p.cursor = r.Cursor()
		p.vague = p.cursor.Offset > 0 || d.node.disk.damages > 0 && d.trims()
	}
	for {
		m, err := r.Next(ctx)
		if err != nil || d.dead {
			return err
		}
		d.checkDelivery(p, m)
		p.cursor = m.Cursor
	}
}

// publish has the node publish a few messages in the background.
func (n *node) publish(o publisher.Options) {
	d := n.daemon
	bodies := make([][]byte, 1+n.rand.IntN(3))
	for i := range bodies {
		padding := n.rand.IntN(200)
		if n.rand.IntN(100) == 0 && n.trims() {
			padding = 20 << 10 // too large to be kept in memory
		}
		n.serial++
		bodies[i] = fmt.Appendf(nil, "<%s %d>%s", n.name, n.serial, strings.Repeat(".", padding))
		n.submitted[string(bodies[i])] = submission{n.id, n.serial}
	}
	d.Go(func() {
		last, stored, err := d.topic.Publish(d.withTimeout(d.ctx, 3*time.Second), bodies, o)
		if d.dead || stored == 0 {
			return
		}
		d.logf("%s published up to %s with %+v: %v", n.name, d.describe(last), o, err)
		d.noteMessage(last, string(bodies[stored-1]))
		if err == nil && o.Synced {
			d.checkSynced(last, bodies[stored-1], o.Acks)
		}
	})
}
