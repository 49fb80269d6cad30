package membership

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
)

// When many nodes start together, handshakes take all the CPU. If each node
// then opened every dial at once, all would time out, and be tried again for
// ever. So dials go out a few at a time, at the pace at which answers come.
const (
	// maxDialing bounds the dials under way.
	maxDialing = 128
	// window bounds those of them that are still expected to be answered.
	window = 16
	// A node whose timers fire starvedAfter late is short of CPU. For starvedFor
	// it uses narrowWindow, and expects slow answers.
	starvedAfter = 40 * time.Millisecond
	starvedFor   = 2 * time.Second
	narrowWindow = 2
	// maxCheckPause lets a node with a full window time several of its timers within starvedFor.
	maxCheckPause = starvedFor / 8
	// These bound how long a dial holds its place in the window.
	minAnswerWait = 100 * time.Millisecond
	maxAnswerWait = 3 * time.Second
	// minHeadStart is the least that a fallback waits for its twin.
	minHeadStart = 250 * time.Millisecond
)

// pacer lets the dials that are due go out.
type pacer struct {
	queue        []addr.Addr // the dials that the current plan found due
	dialing      []*endpoint
	slowest      time.Duration // the time that the slowest of the recent answers took
	starvedUntil time.Time
	checkAt      time.Time // when a full window is next looked at
}

// nextCheck returns when to look at a full window again. The time holds until it has come. If each
// step moved it, a node that is busy with events would never see a timer fire, and so none fire late.
func (p *pacer) nextCheck(now time.Time) time.Time {
	if !p.checkAt.After(now) {
		p.checkAt = now.Add(min(p.answerWait()/4, maxCheckPause))
	}
	return p.checkAt
}

// noteLateness takes a late step as a sign that the CPU is short. A very late one
// is ignored: the process was frozen or suspended, and the CPU may well be idle.
func (p *pacer) noteLateness(now time.Time, late time.Duration) {
	if late > starvedAfter && late < starvedFor {
		p.starvedUntil = now.Add(starvedFor)
		p.slowest = max(p.slowest, 8*late)
	}
}

// answerWait is how long a dial is expected to be answered. After that it goes on,
// but leaves its place in the window to another.
func (p *pacer) answerWait() time.Duration {
	return min(max(2*p.slowest, minAnswerWait), maxAnswerWait)
}

// headStart is how long a fallback waits for its twin.
func (p *pacer) headStart() time.Duration { return max(p.answerWait(), minHeadStart) }

func (p *pacer) dialEnded(ep *endpoint, now time.Time, answered bool) {
	p.dialing = slices.DeleteFunc(p.dialing, func(other *endpoint) bool { return other == ep })
	if answered {
		// The estimate rises at once, and falls by an eighth with each quick answer.
		took := now.Sub(ep.backoff.last)
		p.slowest = max(took, p.slowest-p.slowest/8)
	}
}

// room returns how many more dials fit in the window. It can be negative.
func (p *pacer) room(now time.Time) int {
	room := window
	if now.Before(p.starvedUntil) {
		room = narrowWindow
	}
	for _, ep := range p.dialing {
		if now.Sub(ep.backoff.last) < p.answerWait() {
			room--
		}
	}
	return room
}

// startDials starts as many of the due dials as the window has room for. Those
// that have waited longest go first, so dead addresses cannot starve a live one.
func (m *Machine) startDials() {
	p := &m.pacer
	slices.SortStableFunc(p.queue, func(a, b addr.Addr) int {
		byLastTry := m.endpoints[a].backoff.last.Compare(m.endpoints[b].backoff.last)
		return cmp.Or(byLastTry, cmp.Compare(m.dialRank(a), m.dialRank(b)))
	})
	room := p.room(m.now)
	for _, a := range p.queue {
		ep := m.endpoints[a]
		if ep.dialing {
			// The address was queued twice.
			continue
		}
		// This very loop may have just started a dial to its twin.
		if !m.dueOrWake(m.headStartEnd(a)) {
			continue
		}
		if len(p.dialing) >= maxDialing {
			continue
		}
		if room <= 0 {
			// Places in the window also come free with time, which no event tells of.
			m.dueOrWake(p.nextCheck(m.now))
			break
		}
		room--
		p.dialing = append(p.dialing, ep)
		m.startDial(a, ep)
	}
	p.queue = p.queue[:0]
}

// dialRank orders the dials that are due together: first choices, then fallbacks, then relays.
func (m *Machine) dialRank(a addr.Addr) int {
	switch {
	case a.Transport == addr.Circuit:
		return 2
	case a.IsFallback(m.cfg.Transport):
		return 1
	}
	return 0
}

// headStartEnd returns until when a fallback must wait for the dial under way to its
// twin, or zero if it need not. The twin gets no head start once it has failed, unless its
// port has only just been found closed: most likely a node is about to start there.
func (m *Machine) headStartEnd(a addr.Addr) time.Time {
	if !a.IsFallback(m.cfg.Transport) {
		return time.Time{}
	}
	twin := m.endpoints[a.Twin()]
	switch {
	case twin == nil:
	case twin.failures > 0 && twin.outcome.Cause == link.PortClosed:
		return twin.failingSince.Add(minHeadStart)
	case twin.failures == 0 && twin.dialing:
		return twin.backoff.last.Add(m.pacer.headStart())
	}
	return time.Time{}
}
