package topic

import (
	"fmt"
	"time"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/catchup"
	"github.com/muster/muster/internal/topics/msglog"
)

// These methods need the topic's lock.

// damaged starts the repair of a record that could not be read. Damage seldom
// comes alone, and a reader should wait once for all of it.
func (t *Topic) damaged(r msglog.Record) {
	if t.err != nil || r.Offset < t.log.First() || t.knownDamaged(r) {
		return
	}
	now := time.Now()
	// Its segment may have been closed since the caller read it.
	if again, ok := t.log.Find(r.Stream, r.First); ok {
		for _, each := range append([]msglog.Record{again}, t.log.Following(again, checkAhead)...) {
			if _, err := each.Read(nil); err != nil {
				t.seekRepair(now, each)
			}
		}
	} else {
		t.seekRepair(now, r)
	}
	t.announce()
	t.step()
}

const checkAhead = 1024

func (t *Topic) knownDamaged(r msglog.Record) bool {
	return t.lost[r.Offset] || t.machine.Repairing(r.Stream, r.First)
}

func (t *Topic) seekRepair(now time.Time, r msglog.Record) {
	if t.knownDamaged(r) {
		return
	}
	t.log.Ledger.Damage(r.Stream, r.Range)
	t.stats.Damaged++
	t.engine.cfg.OnTrouble(TroubleDamage, fmt.Sprintf("topic %s: the stored messages %d to %d from %s are damaged; asking peers for them",
		t.name, r.First, r.Last, r.Stream.Publisher))
	if t.plain || !t.machine.Damaged(now, r.Stream, r.Range) {
		t.giveUp(catchup.Lost{Stream: r.Stream, Range: r.Range})
	}
}

func (t *Topic) giveUp(lost catchup.Lost) {
	if r, ok := t.log.Find(lost.Stream, lost.First); ok {
		t.lost[r.Offset] = true
		t.stats.Gaps++
		t.stats.Missed += lost.Last - lost.First + 1
	}
	t.grown.fire()
}

func (t *Topic) repair(b batch.Batch, encoded []byte) {
	r, ok := t.log.Find(b.Stream, b.First)
	if ok && t.log.Repair(r, encoded) != nil {
		return // another peer is asked
	}
	t.machine.Repaired(b.Stream, b.First)
	t.grown.fire()
	t.announce()
	for _, f := range t.feeds {
		f.offer(b.Stream)
	}
}
