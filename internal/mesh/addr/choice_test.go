package addr

import (
	"slices"
	"testing"
	"time"

	. "github.com/muster/muster/internal/testkit"
)

func TestTheChoiceOfTransport(t *testing.T) {
	const ms = time.Millisecond
	long := slices.Repeat([]time.Duration{40 * ms}, tripsForLong)
	for name, c := range map[string]struct {
		trips              []time.Duration
		ours, theirs, want Transport
	}{
		"nothing is measured":        {nil, Auto, Auto, Auto},
		"one short trip":             {[]time.Duration{ms}, Auto, Auto, TCP},
		"a busy start":               {long[1:], Auto, Auto, Auto},
		"a CPU that stays busy":      {slices.Repeat([]time.Duration{20 * ms, 90 * ms, 300 * ms, 45 * ms}, tripsForLong-1), Auto, Auto, Auto},
		"a long path with jitter":    {slices.Repeat([]time.Duration{44 * ms, 40 * ms, 90 * ms}, tripsForLong/2), Auto, Auto, QUIC},
		"a long path":                {long, Auto, Auto, QUIC},
		"a short path that was busy": {slices.Concat(long, []time.Duration{ms}, long), Auto, Auto, TCP},
		"neither short nor long":     {slices.Concat(long, []time.Duration{10 * ms}), Auto, Auto, Auto},
		"one prefers QUIC":           {[]time.Duration{ms}, Auto, QUIC, QUIC},
		"one prefers TCP":            {long, Auto, TCP, TCP},
		"they disagree":              {nil, TCP, QUIC, QUIC},
	} {
		t.Run(name, func(t *testing.T) {
			var trips Trips
			for _, took := range c.trips {
				trips.Add(took)
			}
			Equal(t, trips.Choose(c.ours, c.theirs), c.want)
			Equal(t, trips.Choose(c.theirs, c.ours), c.want)
		})
	}
}

func TestScopeCountsForMoreThanTransport(t *testing.T) {
	privateTCP, publicTCP := Must(Parse("/ip4/10.0.0.1/tcp/1")), Must(Parse("/ip4/203.0.113.1/tcp/1"))
	Equal(t, [3]bool{privateTCP.IsFallback(Auto), publicTCP.IsFallback(Auto), privateTCP.IsFallback(QUIC)}, [3]bool{false, true, true})
	Equal(t, privateTCP.Cost(Auto), privateTCP.Twin().Cost(Auto))
	costs := []int{privateTCP.Twin().Cost(QUIC), privateTCP.Cost(QUIC), publicTCP.Twin().Cost(QUIC), publicTCP.Cost(QUIC), Addr{Transport: Circuit}.Cost(QUIC)}
	Equal(t, slices.Equal(costs, slices.Compact(slices.Sorted(slices.Values(costs)))), true)
	Equal(t, costs[0], BestCost)
}
