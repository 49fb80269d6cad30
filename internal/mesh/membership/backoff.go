package membership

import (
	"math/rand/v2"
	"time"
)

// The delay between tries starts at firstRetry, and doubles up to one of these limits.
const (
	firstRetry = 100 * time.Millisecond
	// urgentLimit is for a seed, or a peer that was lost in the last minutes.
	urgentLimit = 5 * time.Second
	// refreshLimit is for a name whose addresses are all accounted for.
	refreshLimit = 10 * time.Second
	// proxyLimit is for an address that may lead to other nodes than the one that answered.
	proxyLimit = time.Minute
	// slowLimit is for a peer that is long gone, or a better path to a connected one.
	slowLimit = 5 * time.Minute
)

// backoff paces one thing that is tried again and again. A delay runs from the
// start of one try to the start of the next, and jitter only shortens it. So the
// limit is a true bound on the time between tries.
type backoff struct {
	tries  int
	last   time.Time // when the last try started
	jitter float64   // the next delay is multiplied by this, from 0.8 to 1
}

func (b *backoff) start(now time.Time, random *rand.Rand) {
	b.tries++
	b.last = now
	b.jitter = 1 - 0.2*random.Float64()
}

// reset makes the next try prompt. Tries stay firstRetry apart even so, or a
// stream of resets could become a stream of dials.
func (b *backoff) reset() { b.tries = min(b.tries, 1) }

// next returns when the next try is due, or zero if there has been none yet.
func (b *backoff) next(limit time.Duration) time.Time {
	if b.tries == 0 {
		return time.Time{}
	}
	doublings := min(b.tries-1, 20) // bounded so that the shift cannot overflow
	delay := min(firstRetry<<doublings, limit)
	return b.last.Add(time.Duration(float64(delay) * b.jitter))
}

// retryLimit returns the longest delay between dials to a peer that has been absent
// for so long: 5 s at first, a minute after an hour, and 5 minutes from 5 hours on.
func retryLimit(absent time.Duration) time.Duration {
	return min(max(absent/60, urgentLimit), slowLimit)
}
