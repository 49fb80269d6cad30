package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/documents/catalog"
	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/documents/store"
	"github.com/muster/muster/internal/documents/transfer"
	"github.com/muster/muster/internal/text"
)

// Small copies have a lane of their own, so that none waits for the large ones.
const (
	smallJobs, largeJobs = 8, 3
	largeFrom            = 32 << 20
)

// job is the making or the repair of a copy, or the last step of a put.
type job struct {
	id     chunks.Identity
	isPut  bool
	begun  bool
	ctx    context.Context
	cancel context.CancelCauseFunc
	// lastPut and expires are the latest of the claims that it answers.
	lastPut, expires int64
	progress         atomic.Int64
}

// lane runs a few jobs at a time. It takes the newest first, since a caller is likely to be
// waiting for that, while the older ones restore what a lost member had.
type lane struct {
	free    int
	waiting []*job
}

// startCopy needs mu.
func (k *Keeper) startCopy(e *entry, d catalog.Document, claims []catalog.Claim, hasDeclined bool) {
	j := &job{id: d.Identity}
	j.lastPut, j.expires = catalog.Latest(claims)
	err := k.chargeCopy(e, d, claims)
	// A node that tries again stays declined until it succeeds, so that it holds up no other.
	if err == nil && !hasDeclined {
		err = k.setCopy(d.Identity, record.Copy{State: record.Partial, Until: j.expires})
	}
	if err != nil {
		k.giveUp(e, j, err)
		return
	}
	j.ctx, j.cancel = context.WithCancelCause(k.ctx)
	e.job = j
	l := &k.lanes[0]
	if d.Size >= largeFrom {
		l = &k.lanes[1]
	}
	l.waiting = append(l.waiting, j)
	if l.free > 0 && k.ctx.Err() == nil {
		l.free--
		k.wg.Go(func() { k.work(l) })
	}
}

// stopCopy ends an entry's job, unless that is a put. It needs mu. One that has begun ends
// a moment later.
func (k *Keeper) stopCopy(e *entry) {
	j := e.job
	j.cancel(context.Canceled)
	if !j.isPut && !j.begun {
		k.endJob(j)
	}
}

func (k *Keeper) work(l *lane) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for len(l.waiting) > 0 && k.ctx.Err() == nil {
		last := len(l.waiting) - 1
		j := l.waiting[last]
		l.waiting[last] = nil
		l.waiting = l.waiting[:last]
		if j.ctx.Err() != nil {
			continue
		}
		j.begun = true
		k.mu.Unlock()
		err := k.makeCopy(j)
		k.mu.Lock()
		k.conclude(j, err)
		k.endJob(j)
	}
	l.free++
}

func (k *Keeper) conclude(j *job, err error) {
	e := k.entry(j.id.Hash)
	switch {
	case j.ctx.Err() != nil:
	case err != nil:
		k.giveUp(e, j, err)
	default:
		e.backoff = 0
		e.checked = check{at: time.Now()}
		k.report(j.id, record.Copy{State: record.Held, Until: j.expires})
	}
}

// endJob needs mu.
func (k *Keeper) endJob(j *job) {
	j.cancel(nil)
	k.entry(j.id.Hash).job = nil
	k.cfg.Changes.Document(j.id.Hash)
	k.signalChange()
}

// giveUp declines a copy, and sets the time for the next try.
func (k *Keeper) giveUp(e *entry, j *job, err error) {
	e.backoff = min(max(2*e.backoff, k.cfg.Timing.FirstRetry), k.cfg.Timing.LastRetry)
	e.retryAt = time.Now().Add(e.backoff)
	e.due = catalog.Earliest(e.due, e.retryAt)
	k.decline(j, err.Error())
	// That there is no copy to be had is no trouble of this node's.
	if !errors.Is(err, transfer.ErrUnavailable) && !errors.Is(err, transfer.ErrLost) {
		k.cfg.OnTrouble(TroubleCopy, fmt.Sprintf("this node cannot keep a copy of the document %s: %v", j.id.Hash, err))
	}
}

func (k *Keeper) decline(j *job, reason string) {
	k.report(j.id, record.Copy{State: record.Declined, Until: j.expires, Reason: text.Clip(reason, record.MaxReason), Answers: j.lastPut})
}

// makeCopy reads the document through, which fetches each chunk that the file lacks or has wrong.
func (k *Keeper) makeCopy(j *job) error {
	defer k.watch(j)()
	file, err := k.cfg.Store.Keep(j.id)
	if err != nil {
		return err
	}
	err = k.fill(j, file)
	if errors.Is(err, store.ErrFull) && file.IsNew() {
		file.Discard()
	}
	if err != nil {
		return err
	}
	if err := file.Flush(); err != nil {
		return err
	}
	// Without the putter's record on this disk, the copy would be an orphan after a power cut.
	return k.cfg.Directory.AwaitSaved(j.ctx)
}

func (k *Keeper) fill(j *job, file *store.File) error {
	advance := func(bytes int) error {
		j.progress.Add(int64(bytes))
		return context.Cause(j.ctx)
	}
	_, release, err := file.Manifest()
	if err == nil {
		defer release()
	}
	if errors.Is(err, store.ErrDamaged) {
		// This may be the only copy. If its bytes are wrong as well, a holder is asked below.
		_ = file.RebuildManifest(advance)
	}

	// It waits for a holder that is away only until another node would take over.
	patience := transfer.Patience{First: k.cfg.Timing.Patience.First, Later: k.cfg.Timing.Stall}
	reader, err := k.client.Open(j.ctx, transfer.Transfer{
		Identity: j.id, Holders: k.holdersOf(j.id), Patience: patience,
		File: file, OnDamage: func(error) {}, OnUnstored: func(err error) error { return err },
	})
	if err != nil {
		return err
	}
	defer reader.Close()
	_, err = io.Copy(progressWriter(advance), reader)
	return err
}

// progressWriter is told of the length of each write.
type progressWriter func(bytes int) error

func (w progressWriter) Write(data []byte) (int, error) { return len(data), w(len(data)) }

// watch declines a job that has stalled, as on a disk that hangs. The job goes on, and its copy
// counts if it ever ends.
func (k *Keeper) watch(j *job) (stop func()) {
	ctx, cancel := context.WithCancel(j.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		var before int64
		for sleep(ctx, k.cfg.Timing.Stall) {
			if j.progress.Load() == before {
				k.decline(j, "its disk, or the holder that it is copying from, has stalled")
				return
			}
			before = j.progress.Load()
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
