package keeper

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/documents/catalog"
	"github.com/muster/muster/internal/documents/chunks"
)

const (
	// reviewEvery is for what changes with no event, such as a clock that is set.
	reviewEvery = 30 * time.Second
	// Going through every document takes at most one part in reviewShare of a core.
	reviewShare = 10
	// unsureRetry is how soon a removal is tried again that had to wait for a peer's word on the time.
	unsureRetry = 5 * time.Second
)

// entry is what the keeper remembers of one hash between reviews.
type entry struct {
	due    time.Time // for the next review, or zero
	job    *job
	charge charge
	health health

	// neededSince is from when this node has been in line to make a copy.
	neededSince time.Time
	// retryAt and backoff follow a copy that failed.
	retryAt time.Time
	backoff time.Duration
	// orphanSince is from when there has been a file, and no record.
	orphanSince time.Time

	// held is set while this node says that it has a whole copy.
	held    chunks.Identity
	isHeld  bool
	checked check
}

// round is one round of reviews.
type round struct {
	catalog.Cluster
	// mayDelete is set if the records are complete, and mayExpire if the time is sure as well.
	mayDelete, mayExpire bool
}

func (k *Keeper) newRound() round {
	dir := k.cfg.Directory
	_, isTimeSure := dir.Time()
	mayDelete := dir.CheckKnows() == nil && !dir.Stats().Unrepaired
	return round{Cluster: k.cluster(), mayDelete: mayDelete, mayExpire: mayDelete && isTimeSure}
}

// reviewChanges runs until the keeper closes.
func (k *Keeper) reviewChanges() {
	for k.cfg.Directory.AwaitLoaded(k.ctx) != nil {
		if !sleep(k.ctx, 100*time.Millisecond) {
			return
		}
	}
	markReviewed := sync.OnceFunc(func() { close(k.reviewed) })

	// Single documents are reviewed at once. A sweep, which goes through all the entries,
	// waits until restUntil.
	var wantsAll bool
	var sweepAt, restUntil, allAt time.Time
	for k.ctx.Err() == nil {
		hashes, all := k.cfg.Changes.take()
		began := time.Now()
		wantsAll = wantsAll || all || !began.Before(allAt)
		isSweep := (wantsAll || !began.Before(sweepAt)) && !began.Before(restUntil)
		if isSweep && wantsAll {
			wantsAll = false
			allAt = began.Add(reviewEvery)
			k.addAll(hashes)
		}
		if isSweep {
			sweepAt = catalog.Earliest(allAt, k.addDue(hashes, began))
		}
		sweepAt = catalog.Earliest(sweepAt, k.reviewEach(hashes))
		if isSweep {
			restUntil = began.Add(reviewShare * time.Since(began))
		}
		markReviewed()

		wait := time.Until(restUntil)
		if !wantsAll {
			wait = max(wait, time.Until(sweepAt))
		}
		select {
		case <-k.cfg.Changes.wake:
		case <-time.After(wait):
		case <-k.ctx.Done():
		}
	}
}

func (k *Keeper) addAll(hashes map[chunks.Hash]bool) {
	k.mu.Lock()
	known := slices.Collect(maps.Keys(k.entries))
	k.mu.Unlock()
	for _, hash := range slices.Concat(known, k.cfg.Directory.DocumentHashes(), k.cfg.Store.Hashes()) {
		hashes[hash] = true
	}
}

// addDue adds the hashes whose time has come, and returns when the next one's does.
func (k *Keeper) addDue(hashes map[chunks.Hash]bool, now time.Time) (next time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for hash, e := range k.entries {
		if !e.due.IsZero() && !e.due.After(now) {
			hashes[hash] = true
		} else {
			next = catalog.Earliest(next, e.due)
		}
	}
	return next
}

// reviewEach returns when the first of the hashes is due again.
func (k *Keeper) reviewEach(hashes map[chunks.Hash]bool) (next time.Time) {
	if len(hashes) == 0 {
		return next
	}
	r := k.newRound()
	for hash := range hashes {
		k.mu.Lock()
		next = catalog.Earliest(next, k.review(hash, r))
		k.mu.Unlock()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.signalChange()
	return next
}

func (k *Keeper) entry(hash chunks.Hash) *entry {
	e := k.entries[hash]
	if e == nil {
		e = &entry{}
		k.entries[hash] = e
	}
	return e
}

// review brings this node into line with the records of one hash. It needs mu, and returns when
// the hash is due again.
func (k *Keeper) review(hash chunks.Hash, r round) time.Time {
	e := k.entry(hash)
	if e.job != nil && e.job.isPut {
		return time.Time{} // it is reviewed when the put ends
	}
	records := k.cfg.Directory.Document(hash)
	own := k.own(records)
	documents := k.assemble(records, r.Policy, r.Time)
	d, standing := k.choose(documents, own, r)

	e.due = standing.Changes
	e.isHeld = false
	e.health.update(d, standing, k.cfg.Self, r.Now)
	if d.IsFor(k.cfg.Self, r.Policy) {
		e.orphanSince = time.Time{}
		k.tend(e, d, standing, own, r)
	} else {
		k.letGo(e, hash, records, r)
	}
	if len(documents) == 0 && e.job == nil && e.due.IsZero() {
		k.ledger.set(e, charge{})
		delete(k.entries, hash)
	}
	return e.due
}

// choose returns the one of a hash's documents that this node goes by, or the zero Document.
func (k *Keeper) choose(documents []catalog.Document, own record.Document, r round) (chosen catalog.Document, standing catalog.Standing) {
	// A node that has had all the bytes knows which identity is true.
	knowsTruth := own.Put != nil || own.Copy.State == record.Held
	best := -1
	for _, d := range documents {
		isOwn := d.Identity == own.Identity
		if knowsTruth && !isOwn {
			continue
		}
		s := r.Stand(d, k.cfg.Self)
		rank := 0
		switch {
		case isOwn && own.Copy.State == record.Partial:
			rank = 4
		case s.Needed && !isOwn: // the one that it has declined may be the false one
			rank = 3
		case s.Needed:
			rank = 2
		case d.IsFor(k.cfg.Self, r.Policy):
			rank = 1
		}
		if rank > best {
			best, chosen, standing = rank, d, s
		}
	}
	return chosen, standing
}

// tend looks after a document that this node may have.
func (k *Keeper) tend(e *entry, d catalog.Document, standing catalog.Standing, own record.Document, r round) {
	claims := d.ClaimsFor(k.cfg.Self, r.Policy)
	lastPut, expires := catalog.Latest(claims)
	has := d.CopyOf(k.cfg.Self)
	file := k.cfg.Store.Find(d.Identity)
	for _, other := range k.cfg.Store.FilesOf(d.Hash) {
		if other != file && (e.job == nil || e.job.id != other.Identity) {
			other.SetKept(false)
		}
	}
	if !standing.Needed {
		e.neededSince = time.Time{}
	}

	switch {
	case e.job != nil:
		// The job reports how it went.
	case has.State == record.Held && file != nil:
		file.SetKept(true)
		e.held, e.isHeld = d.Identity, true
		k.report(d.Identity, record.Copy{State: record.Held, Until: max(has.Until, expires)})
	case has.State == record.Held:
		k.markDamaged(d.Identity, "its file is gone")
	case standing.Needed:
		k.takeTurn(e, d, standing, r, has.State == record.Declined && has.Answers >= lastPut)
	default:
		// Others have the copies that are wanted. What this node has of it may yet save a fetch.
		if file != nil {
			file.SetKept(false)
		}
		if own.Copy.State != record.NoCopy {
			k.report(own.Identity, record.Copy{})
		}
	}
	if e.job == nil {
		k.ledger.set(e, k.chargeFor(e, d, claims, has.State != record.NoCopy && file != nil))
	}
}

// takeTurn starts a copy once it is this node's turn.
func (k *Keeper) takeTurn(e *entry, d catalog.Document, standing catalog.Standing, r round, hasDeclined bool) {
	e.neededSince = cmp.Or(e.neededSince, r.Now)
	startAt := e.neededSince.Add(standing.Wait)
	if hasDeclined && e.retryAt.After(startAt) {
		startAt = e.retryAt
	}
	if r.Now.Before(startAt) {
		e.due = catalog.Earliest(e.due, startAt)
		return
	}
	// While every holder is away there is nothing to copy. A review follows when one is back.
	whole, _ := r.Sources(d, k.cfg.Self)
	isBegun := d.CopyOf(k.cfg.Self).State == record.Partial
	if len(whole) > 0 || isBegun || k.cfg.Store.Find(d.Identity) != nil {
		k.startCopy(e, d, d.ClaimsFor(k.cfg.Self, r.Policy), hasDeclined)
	}
}

// letGo removes what this node has of a document that is gone, or is no longer for it.
func (k *Keeper) letGo(e *entry, hash chunks.Hash, records []*record.Record, r round) {
	if e.job != nil {
		k.stopCopy(e) // a review follows when it has ended
		return
	}
	k.ledger.set(e, charge{})
	own := k.own(records)
	files := k.cfg.Store.FilesOf(hash)
	if len(files) == 0 && own.Copy.State == record.NoCopy {
		return
	}

	// Deleting is final. A clock that is ahead, or records that are yet to come, must not cause it.
	isForSelf := func(d catalog.Document) bool { return d.IsFor(k.cfg.Self, r.Policy) }
	hasExpired := slices.ContainsFunc(k.assemble(records, r.Policy, time.Unix(0, 0)), isForSelf)
	if !r.mayDelete || hasExpired && !r.mayExpire {
		e.due = catalog.Earliest(e.due, r.Now.Add(unsureRetry))
		return
	}
	if len(records) == 0 {
		e.orphanSince = cmp.Or(e.orphanSince, r.Now)
		if goesAt := e.orphanSince.Add(k.cfg.Timing.Orphan); r.Now.Before(goesAt) {
			e.due = goesAt
			return
		}
	}
	for _, file := range files {
		file.Discard()
	}
	if own.Copy.State != record.NoCopy {
		k.report(own.Identity, record.Copy{})
	}
}

// report is setCopy for the background, where there is no caller to tell.
func (k *Keeper) report(id chunks.Identity, has record.Copy) {
	if err := k.setCopy(id, has); err != nil && k.ctx.Err() == nil {
		k.cfg.OnTrouble(TroubleCopy, fmt.Sprintf("this node cannot tell the cluster what it has of the document %s: %v", id.Hash, err))
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
