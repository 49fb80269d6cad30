package membership

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster/muster/internal/mesh/addr"
)

// When many nodes start together, handshakes take all the CPU. If each node
// then opened every dial at once, all would time out, and be tried again for
// ever. So dials go out a few at a time, at the pace at which answers come.
const (
	// maxDialing bounds the dials under way.
	maxDialing = 128
	// window bounds those of them that are still expected to be answered.
	window = 16
	// A node whose timers fire this late is short of CPU. For a while it uses
	// a narrow window, and expects slow answers.
	starvedAfter, starvedFor, narrowWindow = 40 * time.Millisecond, 2 * time.Second, 2
	// An answer is expected for at least minPatience, and at most maxPatience.
	minPatience = 100 * time.Millisecond
	maxPatience = 3 * time.Second
	// quicHeadStart is the least that TCP waits for QUIC at one host and port.
	quicHeadStart = 250 * time.Millisecond
)

// pacer lets the dials that are due go out.
type pacer struct {
	due     []addr.Addr
	dialing []*endpoint
	slowest time.Duration // of the recent answers
	starved time.Time     // until when
}

// woke takes note of how late a step is.
func (p *pacer) woke(now time.Time, late time.Duration) {
	// Much later than that is a freeze or a suspend, and the CPU may be idle.
	if late > starvedAfter && late < starvedFor {
		p.starved, p.slowest = now.Add(starvedFor), max(p.slowest, 8*late)
	}
}

func (p *pacer) patience() time.Duration { return min(max(2*p.slowest, minPatience), maxPatience) }

func (p *pacer) headStart() time.Duration { return max(p.patience(), quicHeadStart) }

func (p *pacer) ended(ep *endpoint, now time.Time, answered bool) {
	p.dialing = slices.DeleteFunc(p.dialing, func(other *endpoint) bool { return other == ep })
	if answered {
		p.slowest = max(now.Sub(ep.backoff.last), p.slowest-p.slowest/8)
	}
}

// startDials starts as many of the due dials as the window has room for. Those
// that have waited longest go first, so dead addresses cannot starve a live one.
func (m *Machine) startDials() {
	p := &m.pacer
	slices.SortStableFunc(p.due, func(a, b addr.Addr) int {
		return cmp.Or(m.endpoints[a].backoff.last.Compare(m.endpoints[b].backoff.last), cmp.Compare(a.Transport, b.Transport))
	})
	room := window
	if m.now.Before(p.starved) {
		room = narrowWindow
	}
	for _, ep := range p.dialing {
		if m.now.Sub(ep.backoff.last) < p.patience() {
			room--
		}
	}
	for _, a := range p.due {
		ep := m.endpoints[a]
		if ep.dialing || !m.due(m.afterTwin(a)) || len(p.dialing) >= maxDialing {
			continue
		}
		if room <= 0 {
			m.due(m.now.Add(p.patience() / 4))
			break
		}
		room--
		p.dialing = append(p.dialing, ep)
		m.start(a, ep)
	}
	p.due = p.due[:0]
}

// afterTwin returns when TCP has given QUIC its head start, or else zero.
func (m *Machine) afterTwin(a addr.Addr) time.Time {
	if quic := m.endpoints[a.Twin()]; a.Transport == addr.TCP && quic != nil && quic.dialing && quic.failures == 0 {
		return quic.backoff.last.Add(m.pacer.headStart())
	}
	return time.Time{}
}
