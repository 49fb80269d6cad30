package addr

import "time"

// On a short path the CPU is the limit, and TCP costs a fraction of what QUIC does. On a long one
// the path is the limit, and QUIC does not hold up every stream for one lost packet.
// docs/performance.md has the measurements. Between the two bounds either will do, so that two
// nodes whose measurements differ a little never pull in opposite ways.
const (
	shortPath = 5 * time.Millisecond
	longPath  = 15 * time.Millisecond
	// A busy CPU makes any path look long, and a cluster that then moved to QUIC would be busier still.
	// But such trips are scattered, while those of a long path keep close to the shortest.
	// It takes this many of those.
	tripsForLong = 10
)

// Auto is the Transport of a node that leaves the choice to measurement.
const Auto Transport = 0

// Trips sums up the round trips that have been timed on one path.
type Trips struct {
	shortest time.Duration
	// steady counts those that took at most a quarter longer than the shortest.
	steady int
}

// Add notes a round trip.
func (t *Trips) Add(took time.Duration) {
	isClose := func(longer, shorter time.Duration) bool { return longer <= shorter+shorter/4 }
	switch {
	case t.steady == 0, !isClose(t.shortest, took):
		t.shortest = took
		t.steady = 1
	case isClose(took, t.shortest):
		t.shortest = min(t.shortest, took)
		t.steady++
	}
}

// Choose returns the transport that two nodes should use on the path, given what each prefers.
// It returns Auto while either will do.
func (t *Trips) Choose(ours, theirs Transport) Transport {
	switch {
	case ours == QUIC, theirs == QUIC:
		return QUIC
	case ours == TCP, theirs == TCP:
		return TCP
	case t.steady > 0 && t.shortest < shortPath:
		return TCP
	case t.steady >= tripsForLong && t.shortest > longPath:
		return QUIC
	}
	return Auto
}

// IsFallback reports whether a node with the given preference dials a only after its twin.
// Nothing has been measured by then, so the scope stands in for the length of the path.
func (a Addr) IsFallback(preferred Transport) bool {
	if preferred == Auto {
		preferred = QUIC
		if a.Scope() <= Private {
			preferred = TCP
		}
	}
	return a.Transport != preferred && a.Twin().Transport == preferred
}

// BestCost is the Cost that nothing beats.
const BestCost = 2 * int(Private)

// Cost orders paths, lowest first: by scope, and then by whether they use the chosen transport.
func (a Addr) Cost(chosen Transport) int {
	// Loopback is no better than the LAN, so neither displaces the other.
	cost := 2 * int(max(a.Scope(), Private))
	if chosen != Auto && a.IsFallback(chosen) {
		cost++
	}
	return cost
}
