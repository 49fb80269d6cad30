package worker

import (
	"math/big"
	"sync"
	"time"
)

// The phases that a worker treats specially. Any other is only counted.
const (
	Hello   = 0
	Latency = 1
)

// Report is what a worker's application has received from others in one phase.
type Report struct {
	Calls      []time.Duration // how long each call of a timed load took
	Deliveries int
	Last       time.Time
	// Heard is when a message that is newer than this process first came from each series.
	Heard map[int]time.Time
	// Seen has a bit for each message, by series.
	Seen      map[int][]big.Word
	Latencies []time.Duration

	// Of the last Load.
	Began time.Time
	Sent  int
}

type tally struct {
	self   int
	born   time.Time
	mu     sync.Mutex
	phases [16]phase
}

type phase struct {
	deliveries int
	last       time.Time
	heard      [16]time.Time
	seen       [16][]big.Word
	latencies  []time.Duration
}

func (t *tally) deliver(m []byte) {
	series, number, now := int(m[seriesAt]-'0'), getHex(m[numberAt:timeAt]), time.Now()
	if series == t.self {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p := &t.phases[m[phaseAt]-'0']
	p.deliveries, p.last = p.deliveries+1, now
	for len(p.seen[series]) <= int(number/64) {
		p.seen[series] = append(p.seen[series], 0)
	}
	p.seen[series][number/64] |= 1 << (number % 64)
	sent := func() time.Time { return time.Unix(0, int64(getHex(m[timeAt:headerSize]))) }
	if p == &t.phases[Latency] {
		p.latencies = append(p.latencies, now.Sub(sent()))
	} else if p.heard[series].IsZero() && sent().After(t.born) {
		p.heard[series] = now
	}
}

func (t *tally) report(phase byte, full bool) Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := &t.phases[phase]
	r := Report{Deliveries: p.deliveries, Last: p.last, Heard: map[int]time.Time{}, Seen: map[int][]big.Word{}}
	for series, at := range p.heard {
		if !at.IsZero() {
			r.Heard[series] = at
		}
		if full && p.seen[series] != nil {
			r.Seen[series] = append([]big.Word(nil), p.seen[series]...)
		}
	}
	if full {
		r.Latencies = p.latencies
	}
	return r
}
