package publisher

import (
	"context"
	"time"

	"github.com/muster/muster/internal/sched"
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

type pacer struct {
	bytes uint64 // of this run's stream
	moved sched.Signal

	// debt is the bytes that were let through and are not yet paid for: by the
	// time since settled, or by what has been sent since, to all followers.
	debt, sent int
	settled    time.Time
}

// census counts the connected followers.
type census struct {
	endangered int // about to lose messages
	moving     int // not stalled
	lagging    int // both
}

func (p *Publisher) census(now time.Time) (c census) {
	own := p.Topic.Ledger().Get(p.own)
	if own == nil || own.Last == 0 {
		return c
	}
	// A follower is in danger if it still needs a message up to edge.
	bytes, edge := p.Topic.Backlog(p.own)
	backlog := max(bytes/(p.pacer.bytes/own.Last+1), 1)
	edge = max(edge, own.Last-min(backlog, own.Last))

	for next, movedAt := range p.Topic.Progress() {
		switch {
		case next <= own.Dropped:
			// It is too late to help this one.
		case next > edge:
			c.moving++
		case now.Sub(movedAt) < stalledAfter:
			c.endangered++
			c.moving++
			c.lagging++
		default:
			c.endangered++
		}
	}
	return c
}

// admit charges size bytes and returns 0, or else returns how long to wait.
func (p *pacer) admit(now time.Time, c census, size int) time.Duration {
	mostLag := 2*c.lagging > c.moving
	if mostLag {
		p.debt -= p.sent / (2 * c.moving) // half their pace, so that they gain ground
	} else {
		p.debt -= int(min(now.Sub(p.settled), time.Minute).Seconds() * floorRate)
	}
	p.debt = max(p.debt, -maxCredit)
	p.sent = 0
	p.settled = now

	switch {
	case c.endangered == 0:
		p.debt = 0
	case p.debt <= 0:
		p.debt += size
	case mostLag:
		return stalledAfter / 4
	default:
		return max(time.Duration(p.debt)*time.Second/floorRate, time.Millisecond)
	}
	return 0
}

// pace waits until size more bytes may be published.
func (p *Publisher) pace(ctx context.Context, size int) error {
	for p.refusal == nil {
		now := p.Monitor.Now()
		wait := p.pacer.admit(now, p.census(now), size)
		if wait == 0 {
			return nil
		}
		p.Monitor.AwaitUntil(ctx, &p.pacer.moved, now.Add(wait))
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return p.refusal
}

// Sent notes that a follower has been sent more of this node's messages.
func (p *Publisher) Sent(bytes int) {
	p.pacer.sent += bytes
	p.pacer.moved.Fire()
}
