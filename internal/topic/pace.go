package topic

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"
)

// A publisher is slowed only while a connected follower is about to lose its
// messages to retention. If most are, the publisher is too fast, and goes at
// their pace. If few are, those are too slow, and may not hold up the rest.
const (
	// floorRate, in bytes a second, is as far as the few can slow a publisher.
	floorRate = 4 << 20
	// stalledAfter is when followers that take nothing count as the few.
	stalledAfter = time.Second
)

// pacer is guarded by the topic's lock, but for due.
type pacer struct {
	due   atomic.Bool // a follower was behind after the last batch
	bytes uint64      // of this run's stream
	moved time.Time   // when a follower was last sent some of it
	floor time.Time   // when what has been let through is paid for, at floorRate
}

// stragglers counts the connected followers that are in danger, and all of them.
func (t *Topic) stragglers() (behind, followers int) {
	own := t.log.Ledger.Get(t.own)
	if own == nil || own.Last == 0 {
		return 0, 0
	}
	// While a backlog goes out, every other writer's comes in and takes room too.
	share := uint64(t.engine.cfg.Retention.Bytes) / 2 / uint64(t.log.Writers())
	backlog := max(share/(t.pacer.bytes/own.Last+1), 1)
	edge := max(t.log.Endangered(t.own), own.Last-min(backlog, own.Last))
	for _, f := range t.feeds {
		if f.follows && f.ownNext > own.Dropped {
			if followers++; f.ownNext <= edge {
				behind++
			}
		}
	}
	return behind, followers
}

// pace waits until size more bytes may be published.
func (t *Topic) pace(ctx context.Context, size int) error {
	p := &t.pacer
	if !p.due.Load() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	turn := time.Now().Add(max(time.Until(p.floor), 0) + time.Duration(size)*time.Second/floorRate)
	for p.floor = turn; !t.engine.draining.Load(); {
		wait := time.Until(turn)
		switch behind, followers := t.stragglers(); {
		case behind == 0:
			wait, p.floor = 0, time.Time{}
		case 2*behind > followers:
			wait = max(wait, stalledAfter-time.Since(p.moved))
		}
		if wait <= 0 {
			break
		}
		brief, cancel := context.WithTimeout(ctx, wait)
		_ = t.await(brief, &t.sent) // either way, it looks again
		cancel()
		if err := cmp.Or(t.err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}
