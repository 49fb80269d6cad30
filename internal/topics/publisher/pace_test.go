package publisher

import (
	"testing"
	"time"

	. "github.com/muster/muster/internal/testkit"
)

func TestStalledFollowersCostTheFloorRateAndNoMore(t *testing.T) {
	for _, c := range []census{{endangered: 1, moving: 3}, {endangered: 2, moving: 1}, {endangered: 1, moving: 2, lagging: 1}} {
		var p pacer
		start, passed := time.Unix(1, 0), 0
		for now := start; now.Sub(start) < 10*time.Second; now = now.Add(time.Millisecond) {
			// Callers that give up while they wait must leave no debt.
			for range 64 {
				if p.admit(now, c, 1<<20) == 0 {
					passed++
				}
			}
		}
		Equal(t, passed/10, floorRate>>20)
	}
}

// A wait too short to pay for one byte would be repeated for ever.
func TestOneWaitPaysTheSmallestDebt(t *testing.T) {
	now, c := time.Unix(1, 0), census{endangered: 1, moving: 3}
	p := pacer{debt: 1, settled: now}
	wait := p.admit(now, c, 1)
	Equal(t, wait > 0, true)
	Equal(t, p.admit(now.Add(wait), c, 1), 0)
}
