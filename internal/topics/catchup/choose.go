package catchup

import (
	"cmp"
	"slices"
	"time"
)

func (c *claim) direct() bool { return c.source.Peer == c.Publisher }

// better orders the sources of one stream, best first.
func (m *Machine) better(a, b *claim) int {
	slow := func(c *claim) time.Time { return latest(c.slow, m.now) }
	relayed := func(c *claim) int {
		if c.direct() {
			return 0
		}
		return 1
	}
	return cmp.Or(slow(a).Compare(slow(b)), relayed(a)-relayed(b), cmp.Compare(b.Last, a.Last),
		a.source.owes-b.source.owes, cmp.Compare(b.source.Link, a.source.Link))
}

// stallsAt returns when to leave the source that is asked. A holder that is busy
// sending other streams will come to this one. To ask elsewhere would bring some
// of it twice, which pays only if the other has less to do.
func (p *publisher) stallsAt(holders []*claim) time.Time {
	var busy time.Duration
	idler := func(c *claim) bool { return c.source.owes < p.asked.source.owes }
	if slices.Contains(holders, p.asked) && !slices.ContainsFunc(holders, idler) {
		busy = max(p.asked.source.sent.Sub(p.waiting), 0)
	}
	return p.waiting.Add(min(busy+stallAfter, Grace))
}

// countBacklogs sets what each source owes.
func (m *Machine) countBacklogs() {
	for _, s := range m.sources {
		s.owes = 0
	}
	for _, p := range m.busy {
		p.owed(1)
	}
}

// owed adds n to what the asked source owes, if the publisher is waited for.
func (p *publisher) owed(n int) {
	if p.asked != nil && !p.waiting.IsZero() {
		p.asked.source.owes += n
	}
}
