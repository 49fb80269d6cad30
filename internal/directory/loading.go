package directory

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/table"
	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/wire"
)

const (
	// silentFor is how long a start waits for a neighbour that says nothing, if it has
	// the records of another.
	silentFor = 15 * time.Second
	// aloneFor is how long after its start a node with no neighbours keeps callers waiting.
	aloneFor = 3 * time.Second
)

// loading is how far a node that has started has got with catching up.
type loading struct {
	// settled is set while the node has the peers that it needs, and expects no more at once.
	settled bool
	// done is set for good once it has been both settled and caught up.
	done bool
	// informed is set once a round has ended with a peer that is itself loaded. lacking is set
	// if the node has heard of values that it does not have.
	informed, lacking bool

	changed sched.Signal
	checkAt time.Time
}

// Waiting says what the directory is waiting for, or returns "" if it has what its
// neighbours had when they connected.
func (d *Directory) Waiting() string {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	switch {
	case !d.storage.read:
		return "it has not been able to read its members and values from the disk"
	case d.isPartial() && !d.isPulling():
		return "it has only some of the values, and the peers that have them all are gone; bring one back, or restart this node to do without"
	case !d.isCaughtUp():
		return "it is catching up on members and values"
	}
	return ""
}

// Loaded reports whether the node has caught up with the peers that it needs, at least once.
func (d *Directory) Loaded() bool {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	return d.loading.done
}

// wasLoaded reports whether the node has caught up with the cluster, now or before a restart.
func (d *Directory) wasLoaded() bool { return d.loading.done || d.storage.wasLoaded }

// isPartial reports whether a new node knows that it has only some of the values. If its source
// dies then, other new nodes are no substitute: they would all agree on the same part.
func (d *Directory) isPartial() bool {
	return d.loading.lacking && !d.loading.informed && !d.wasLoaded()
}

// noteSummary learns from a peer's summary whether either side lacks values.
func (d *Directory) noteSummary(summary *wire.Summary) {
	theirs := summary.GetDigests()[uint32(record.KindValue)]
	own := d.table.Digest(table.Path{byte(record.KindValue)})
	isSame := bytes.Equal(theirs, own[:])
	if summary.GetPartial() || summary.GetLoaded() && theirs != nil && !isSame {
		d.loading.lacking = true
	}
	if isSame {
		d.values.unconfirmed = false
	}
}

func (d *Directory) isCaughtUp() bool {
	if d.isPulling() || d.isPartial() {
		return false
	}
	// Two new nodes may have found each other before either has heard from the rest.
	hasPeers := slices.ContainsFunc(d.members.neighbours, func(n *neighbour) bool { return !n.Old })
	return !hasPeers || slices.ContainsFunc(d.sessions, func(s *session) bool { return s.complete })
}

// isPulling reports whether the disk, or the first round with some neighbour, is still to come.
func (d *Directory) isPulling() bool {
	if !d.storage.read {
		return true
	}
	synced := map[peer.ID]bool{}
	heardAt := map[peer.ID]time.Time{}
	for _, s := range d.sessions {
		synced[s.peer] = synced[s.peer] || s.synced
		heardAt[s.peer] = s.heardAt
	}
	return slices.ContainsFunc(d.members.neighbours, func(n *neighbour) bool {
		silence := d.monitor.Now().Sub(cmp.Or(heardAt[n.ID], n.since))
		return !n.Old && !synced[n.ID] && silence < silentFor
	})
}

// standing is what a summary says of its sender.
type standing struct{ loading, loaded, partial bool }

func (d *Directory) standing() standing {
	return standing{loading: d.isLoading(), loaded: d.wasLoaded(), partial: d.isPartial()}
}

// isLoading does not depend on what the neighbours say of themselves, or
// nodes that start together would each wait for the others.
func (d *Directory) isLoading() bool { return !d.loading.done && d.isPulling() }

// progress follows whatever may have changed the answer of Waiting.
func (d *Directory) progress() {
	if !d.loading.done && d.loading.settled && d.isCaughtUp() {
		d.loading.done = true
		d.members.stale = true
		d.saveSoon()
		d.poke()
	}
	standing := d.standing()
	for _, s := range d.sessions {
		if s.told != standing {
			s.sendSummary()
		}
	}
	d.loading.changed.Fire()
	d.cfg.OnProgress()
}

// timeOutSilentPeers makes up for the event that a silent neighbour never sends.
func (d *Directory) timeOutSilentPeers() {
	awaited := func(s *session) bool { return !s.synced }
	waiting := !d.loading.done || slices.ContainsFunc(d.sessions, awaited) || len(d.sessions) < len(d.members.neighbours)
	if waiting && d.due(d.loading.checkAt) {
		d.loading.checkAt = d.monitor.Now().Add(time.Second)
		d.due(d.loading.checkAt)
		d.progress()
	}
}

// AwaitLoaded waits until the node has caught up for the first time, or has been without
// neighbours for a while since its start.
func (d *Directory) AwaitLoaded(ctx context.Context) error {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	return d.awaitLoaded(ctx)
}

func (d *Directory) awaitLoaded(ctx context.Context) error {
	aloneUntil := d.started.Add(aloneFor)
	for {
		hasWaited := !d.monitor.Now().Before(aloneUntil)
		switch {
		case d.closed:
			return ErrClosed
		case d.loading.done, hasWaited && d.isCaughtUp():
			return nil
		case hasWaited && !d.storage.read && d.storage.err != nil:
			return fmt.Errorf("%w: it cannot read them from its disk: %w", ErrNotReady, d.storage.err)
		case hasWaited && d.isPartial() && !d.isPulling():
			return fmt.Errorf("%w: the peers that have all the values are gone", ErrNotReady)
		case ctx.Err() != nil:
			return fmt.Errorf("%w: it is still catching up; try again (%w)", ErrNotReady, ctx.Err())
		case hasWaited:
			d.monitor.Await(ctx, &d.loading.changed)
		default:
			d.monitor.AwaitUntil(ctx, &d.loading.changed, aloneUntil)
		}
	}
}

// CheckKnows fails if the node has no ground to say that there is no such value or member.
func (d *Directory) CheckKnows() error {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	return d.checkKnows()
}

func (d *Directory) checkKnows() error {
	if d.wasLoaded() {
		return nil
	}
	return fmt.Errorf("%w: it has not reached the peers that it needs; `muster doctor` says why", ErrNotReady)
}
