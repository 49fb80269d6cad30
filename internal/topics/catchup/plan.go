package catchup

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster/muster/internal/topics/stream"
)

// Step returns what is due. After a Gap, it must be called again.
func (m *Machine) Step(now time.Time) []Action {
	m.now, m.wake, m.actions = now, time.Time{}, nil
	if m.wasAbsent && !m.absent {
		m.returned = now
	}
	m.wasAbsent = m.absent
	m.countBacklogs()
	slices.SortFunc(m.busy, func(a, b *publisher) int { return cmp.Compare(a.id, b.id) })
	m.busy = slices.DeleteFunc(m.busy, func(p *publisher) bool {
		p.owed(-1)
		p.busy = m.plan(p)
		if p.owed(1); len(p.claims) == 0 {
			p.busy = false
			delete(m.publishers, p.id)
		}
		return !p.busy
	})
	m.repairs = slices.DeleteFunc(m.repairs, m.planRepair)
	return m.actions
}

// Wake returns when Step is next due if nothing happens, or the zero time.
func (m *Machine) Wake() time.Time { return m.wake }

// due reports whether t has come, and otherwise asks to be woken then.
func (m *Machine) due(t time.Time) bool {
	if t.After(m.now) && (m.wake.IsZero() || t.Before(m.wake)) {
		m.wake = t
	}
	return !t.After(m.now)
}

// plan serves one publisher, and reports whether it needs another look.
func (m *Machine) plan(p *publisher) (busy bool) {
	if !m.due(p.pause) {
		m.ask(p, nil)
		return true
	}
	// Epochs are taken oldest first, which keeps the order across restarts.
	var offers []*claim
	var newest uint64
	for _, c := range p.claims {
		if !c.source.complete || m.ledger.Closed(c.ID, c.Fresh) {
			continue
		}
		if !m.due(c.shunned) {
			busy = true
			continue
		}
		newest = max(newest, c.Epoch)
		switch {
		case c.Last <= m.ledger.Last(c.ID):
		case len(offers) == 0 || c.Epoch < offers[0].Epoch:
			offers = append(offers[:0], c)
		case c.Epoch == offers[0].Epoch:
			offers = append(offers, c)
		}
	}
	if len(offers) == 0 {
		p.waiting, p.blocked = time.Time{}, time.Time{}
		m.standBy(p, newest)
		return busy
	}

	id := offers[0].ID
	next := m.ledger.Last(id) + 1
	holders := slices.DeleteFunc(slices.Clone(offers), func(c *claim) bool { return !c.Holds(next) })
	if len(holders) == 0 {
		m.unblock(p, offers, next)
		return true
	}
	p.patient, p.blocked = false, time.Time{}
	if p.waiting.IsZero() {
		p.waiting = m.now
	}
	current := p.asked
	if current != nil && (current.ID != id || current.shunned.After(m.now) || current.Last >= next && !current.Holds(next)) {
		current = nil
	}
	switch {
	case current == nil:
	case len(holders) == 1 && holders[0] == current:
		// A source that is busy sending other streams is no liar.
		if m.due(latest(p.waiting, current.source.sent).Add(Grace)) {
			current.shunned, m.wake = m.now.Add(shunFor), m.now
			m.ask(p, nil)
		}
		return true
	case m.due(p.stallsAt(holders)):
		current.slow = m.now.Add(5 * stallAfter)
		holders = slices.DeleteFunc(holders, func(c *claim) bool { return c == current })
	default:
		// Leave a source that works only for the publisher itself.
		if best := slices.MinFunc(holders, m.better); !best.direct() || current.direct() || best.slow.After(m.now) {
			return true
		}
	}
	m.ask(p, slices.MinFunc(holders, m.better))
	p.waiting = m.now
	m.due(m.now.Add(stallAfter))
	return true
}

// standBy keeps a want open when nothing is missing, so that the next message
// comes with no round trip: at the publisher, or else where the last came from.
func (m *Machine) standBy(p *publisher, newest uint64) {
	best := p.asked
	for _, c := range p.claims {
		live := c.Fresh || c.Epoch == newest
		if c.direct() && live && c.source.complete && !c.shunned.After(m.now) && !m.ledger.Closed(c.ID, c.Fresh) &&
			(best == nil || !best.direct() || c.source.Link > best.source.Link || c.source == best.source && c.Fresh && !best.Fresh) {
			best = c
		}
	}
	if best != p.asked {
		m.ask(p, best)
	}
}

// unblock waits for a holder of next, and then gives up as little as it can.
func (m *Machine) unblock(p *publisher, offers []*claim, next uint64) {
	m.ask(p, nil)
	if p.waiting = (time.Time{}); p.blocked.IsZero() {
		p.blocked = m.now
	}
	// If the publisher itself has dropped it, that was retention. And a newcomer
	// has no claim on what was dropped before it came.
	hope, until := m.ledger.Knows(p.id) && !slices.ContainsFunc(offers, (*claim).direct), p.blocked.Add(Settle)
	if p.patient = hope && m.absent; hope {
		until = m.hopeUntil(p.blocked)
	}
	if !m.due(until) {
		m.due(m.now.Add(Settle)) // the absent may have come back with nothing
		return
	}
	c := slices.MinFunc(offers, func(a, b *claim) int { return cmp.Or(cmp.Compare(a.Next(next), b.Next(next)), m.better(a, b)) })
	// A gap is final, so it takes the publisher's word that the messages existed.
	if last := c.Next(next) - 1; m.proves(c.ID, c.Seal) >= last {
		m.actions = append(m.actions, Gap{c.ID, stream.Range{First: next, Last: last}, c.Seal})
	} else {
		c.shunned = m.now.Add(shunFor)
	}
	m.wake = m.now
}

// hopeUntil returns when to stop waiting for a holder. A node that has just
// returned has its time to say what it holds.
func (m *Machine) hopeUntil(since time.Time) time.Time {
	if m.absent {
		return since.Add(Grace)
	}
	return latest(since, m.returned).Add(Settle)
}

// ask moves a publisher's want to c, or cancels it if c is nil.
func (m *Machine) ask(p *publisher, c *claim) {
	if old := p.asked; old != nil && (c == nil || c.source != old.source) {
		m.actions = append(m.actions, Want{Source: old.source.Source, Stream: old.ID})
	}
	if p.asked = c; c != nil {
		m.actions = append(m.actions, Want{c.source.Source, c.ID, m.ledger.Last(c.ID) + 1})
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
