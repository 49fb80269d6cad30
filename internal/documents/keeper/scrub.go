package keeper

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/documents/store"
)

const (
	// scrubRate is the bytes a second at which copies are read through.
	scrubRate = 32 << 20
	// Looking at the files takes at most one part in lookShare of the time.
	lookShare = 100
)

// check is when a copy was last found right, and when its file had been written then.
// Both are zero at a start.
type check struct{ at, modified time.Time }

// scrub finds the copies that have been lost or have rotted, before anybody needs them.
func (k *Keeper) scrub() {
	limiter := rate.NewLimiter(scrubRate, scrubRate)
	for pause := k.cfg.Timing.Look / 5; sleep(k.ctx, pause); {
		k.cfg.Store.Relieve()
		began := time.Now()
		due := k.lookAtCopies()
		pause = max(k.cfg.Timing.Look, lookShare*time.Since(began))
		for _, file := range due {
			k.readThrough(file, limiter)
			if time.Since(began) > pause || k.ctx.Err() != nil {
				pause = 0 // the rest comes after another look
				break
			}
		}
	}
}

// lookAtCopies returns the copies that are to be read through, those that something has
// written to first.
func (k *Keeper) lookAtCopies() []*store.File {
	checks := map[*store.File]check{}
	k.mu.Lock()
	for _, e := range k.entries {
		if file := k.cfg.Store.Find(e.held); e.isHeld && file != nil {
			checks[file] = e.checked
		}
	}
	k.mu.Unlock()

	var changed, due []*store.File
	for file, last := range checks {
		modified, err := file.Modified()
		switch {
		case err != nil:
			k.noteReadError(file, err)
		case !last.modified.IsZero() && !last.modified.Equal(modified):
			changed = append(changed, file)
		case time.Since(last.at) > k.cfg.Timing.Scrub:
			due = append(due, file)
		case last.modified.IsZero():
			k.setChecked(file, check{at: last.at, modified: modified})
		}
	}
	return append(changed, due...)
}

func (k *Keeper) readThrough(file *store.File, limiter *rate.Limiter) {
	modified, err := file.Modified()
	if err == nil {
		err = file.Verify(func(bytes int) error { return limiter.WaitN(k.ctx, max(bytes, minCharge)) })
	}
	if err != nil {
		k.noteReadError(file, err)
		return
	}
	k.setChecked(file, check{at: time.Now(), modified: modified})
}

func (k *Keeper) setChecked(file *store.File, c check) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if e := k.entries[file.Hash]; e != nil {
		e.checked = c
	}
}

// noteReadError has a copy repaired, if the error shows that it is damaged. Any other says
// that the file has just been removed, or that the read can be tried again.
func (k *Keeper) noteReadError(file *store.File, err error) {
	if !errors.Is(err, store.ErrDamaged) {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	own := k.own(k.cfg.Directory.Document(file.Hash))
	if own.Identity == file.Identity && own.Copy.State == record.Held {
		k.markDamaged(file.Identity, err.Error())
	}
}

// markDamaged stops this node's copy from counting. That puts the node first in line to make one.
func (k *Keeper) markDamaged(id chunks.Identity, cause string) {
	k.repairs.Add(1)
	k.cfg.OnTrouble(TroubleDamage, fmt.Sprintf("this node's copy of the document %s needs repair: %s", id.Hash, cause))
	own := k.own(k.cfg.Directory.Document(id.Hash))
	k.report(id, record.Copy{State: record.Partial, Until: own.Copy.Until})
}
