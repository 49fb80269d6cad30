package replicator

import (
	"cmp"
	"slices"
	"time"
)

const (
	// firstPatience is how long a source may send nothing before it is asked again,
	// or another is. That doubles with each failure, up to maxPatience.
	firstPatience = time.Second
	maxPatience   = 16 * time.Second
	// slowFor is how long after a failure other sources are preferred.
	slowFor = 5 * time.Second
)

func patience(failures int) time.Duration {
	return min(firstPatience<<min(failures, 8), maxPatience)
}

// choose keeps or moves a publisher's want, among the claims that hold the number
// next. No holder is ever ruled out: one that does not deliver is asked less often.
func (r *Replicator) choose(p *publisher, holders []*claim, next uint64) {
	id := holders[0].ID
	holders = slices.DeleteFunc(holders, func(c *claim) bool { return !r.due(c.retryAt) })
	if len(holders) == 0 {
		r.ask(p, nil)
		return
	}
	best := slices.MinFunc(holders, r.compare)

	// A source whose head is merely behind may have the message on its way.
	current := p.asked
	usable := current != nil && current.ID == id && !current.retryAt.After(r.now) && (current.Last < next || current.Holds(next))
	switch {
	case !usable:
	case r.due(r.leaveAt(p, holders)):
		current.failures++
		current.slowTill = r.now.Add(slowFor)
		best = slices.MinFunc(holders, r.compare)
	case best.direct() && !current.direct() && !best.slowTill.After(r.now):
		// The current source is delivering. But the publisher itself is now
		// connected, and that saves a hop and a signature check.
	default:
		return
	}
	r.ask(p, best)
	r.due(r.leaveAt(p, holders))
}

// leaveAt returns when the source that is asked has taken too long.
func (r *Replicator) leaveAt(p *publisher, holders []*claim) time.Time {
	current := p.asked
	since := latest(p.askedAt, p.progressAt)
	leastFailed := slices.MinFunc(holders, func(a, b *claim) int { return a.failures - b.failures })
	wait := patience(leastFailed.failures)

	// A connection that is busy with other streams will come to this one. To ask
	// again would bring some of it twice, which pays only if another holder is idler.
	isIdler := func(c *claim) bool { return c.link.backlog < current.link.backlog }
	if !slices.Contains(holders, current) || slices.ContainsFunc(holders, isIdler) {
		return since.Add(wait)
	}
	busyFor := max(current.link.busyAt.Sub(since), 0)
	if len(holders) == 1 {
		return since.Add(busyFor + wait)
	}
	return since.Add(min(busyFor+wait, maxPatience))
}

// compare orders the sources of one stream, best first.
func (r *Replicator) compare(a, b *claim) int {
	hops := func(c *claim) int {
		if c.direct() {
			return 1
		}
		return 2
	}
	return cmp.Or(
		latest(a.slowTill, r.now).Compare(latest(b.slowTill, r.now)),
		cmp.Compare(hops(a), hops(b)),
		cmp.Compare(a.failures, b.failures),
		cmp.Compare(b.Last, a.Last),
		cmp.Compare(a.link.backlog, b.link.backlog),
		cmp.Compare(b.link.Link, a.link.Link),
	)
}
