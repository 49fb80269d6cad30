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
	// stalledAfter is when a follower that takes nothing stops counting for most.
	stalledAfter = time.Second
	// maxCredit lets small messages through in runs, since timers are coarse.
	maxCredit = 64 << 10
)

// pacer is guarded by the topic's lock, but for due.
type pacer struct {
	due   atomic.Bool // a follower was behind after the last batch
	bytes uint64      // of this run's stream

	// debt is the bytes that were let through and are not yet paid for: by the
	// time since settled, or by what has been sent since, to all followers.
	debt, sent int
	settled    time.Time
}

// census counts the connected followers.
type census struct {
	behind        int // in danger
	live, lagging int // not stalled; and those of them that are in danger
}

func (t *Topic) census() (c census) {
	own := t.log.Ledger.Get(t.own)
	if own == nil || own.Last == 0 {
		return c
	}
	// While a backlog goes out, every other writer's comes in and takes room too.
	share := uint64(t.engine.cfg.Retention.Bytes) / 2 / uint64(t.log.Writers())
	backlog := max(share/(t.pacer.bytes/own.Last+1), 1)
	edge := max(t.log.Endangered(t.own), own.Last-min(backlog, own.Last))
	for _, f := range t.feeds {
		switch {
		case !f.follows || f.ownNext <= own.Dropped:
		case f.ownNext > edge:
			c.live++
		case time.Since(f.moved) < stalledAfter:
			c.behind, c.live, c.lagging = c.behind+1, c.live+1, c.lagging+1
		default:
			c.behind++
		}
	}
	return c
}

// admit charges size bytes and returns 0, or else returns how long to wait.
func (p *pacer) admit(now time.Time, c census, size int) time.Duration {
	most := 2*c.lagging > c.live
	if most {
		p.debt -= p.sent / (2 * c.live) // half their pace, so that they gain ground
	} else {
		p.debt -= int(min(now.Sub(p.settled), time.Minute).Seconds() * floorRate)
	}
	p.debt, p.sent, p.settled = max(p.debt, -maxCredit), 0, now
	switch {
	case c.behind == 0:
		p.debt = 0
	case p.debt <= 0:
		p.debt += size
	case most:
		return stalledAfter / 4
	default:
		return time.Duration(p.debt) * time.Second / floorRate
	}
	return 0
}

// pace waits until size more bytes may be published.
func (t *Topic) pace(ctx context.Context, size int) error {
	if !t.pacer.due.Load() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for !t.engine.draining.Load() {
		wait := t.pacer.admit(time.Now(), t.census(), size)
		if wait == 0 {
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
