package membership

import (
	"math/rand/v2"
	"time"
)

// The pace of retries.
const (
	firstRetry = 100 * time.Millisecond
	// For a seed, or a peer that was lost in the last minutes.
	urgentCap = 5 * time.Second
	// For a name whose addresses are all accounted for.
	refreshCap = 10 * time.Second
	// For an address that may lead to other nodes than the one that answered.
	frontCap = time.Minute
	// For a peer that is long gone, or a better path to a connected one.
	patientCap = 5 * time.Minute
)

// backoff paces one thing that is tried again and again. It counts from start
// to start, and jitters only downward, so its cap is a true bound.
type backoff struct {
	tries  int
	last   time.Time
	jitter float64
}

func (b *backoff) start(now time.Time, random *rand.Rand) {
	b.tries++
	b.last, b.jitter = now, 1-0.2*random.Float64()
}

// reset makes the next try prompt. Tries stay firstRetry apart even so, or a
// stream of resets could become a stream of dials.
func (b *backoff) reset() { b.tries = min(b.tries, 1) }

func (b *backoff) next(limit time.Duration) time.Time {
	if b.tries == 0 {
		return time.Time{}
	}
	delay := min(firstRetry<<min(b.tries-1, 20), limit)
	return b.last.Add(time.Duration(float64(delay) * b.jitter))
}

// capAfter slows the search for a peer as it stays away: 5 s at first, a minute
// after an hour, and 5 minutes from 5 hours on.
func capAfter(absent time.Duration) time.Duration {
	return min(max(absent/60, urgentCap), patientCap)
}
