package directory

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Versions and expiry go by the cluster's time, which is this node's wall clock unless most
// of its neighbours disagree. So one wrong clock among three or more changes nothing.

const (
	// clockSlack is the disagreement that is left alone. Less could be the network's delay.
	clockSlack = 2 * time.Second
	// clockMemory is how long the neighbours' time is used once they have gone.
	clockMemory = 5 * time.Minute
	// maxVotes bounds the neighbours that are asked.
	maxVotes = 16
)

// clockReading is what a peer's wall clock showed at a moment of this node's monotonic one.
type clockReading struct{ wall, at time.Time }

func (r clockReading) wallAt(now time.Time) time.Time { return r.wall.Add(now.Sub(r.at)) }

// clusterClock has the two readings between which the median of all the clocks lies,
// whatever this node's own shows.
type clusterClock struct {
	earliest, latest clockReading
	validUntil       time.Time
}

func (s *session) readClock(unixNano int64) {
	d := s.directory
	now := d.monitor.Now()
	s.peerClock = clockReading{wall: time.Unix(0, unixNano), at: now}

	var readings []clockReading
	voted := map[peer.ID]bool{} // a peer with two connections has one vote
	for _, each := range slices.Backward(d.sessions) {
		if !each.peerClock.at.IsZero() && !voted[each.peer] {
			voted[each.peer] = true
			readings = append(readings, each.peerClock)
		}
		if len(readings) == maxVotes {
			break
		}
	}
	if len(readings) < 2 {
		return
	}
	slices.SortFunc(readings, func(a, b clockReading) int { return a.wallAt(now).Compare(b.wallAt(now)) })
	half := len(readings) / 2
	d.clock = clusterClock{earliest: readings[half-1], latest: readings[len(readings)-half], validUntil: now.Add(clockMemory)}
	d.poke() // values may have expired by the new time
}

// clockOffset returns what must be added to this node's wall clock.
func (d *Directory) clockOffset(wall time.Time) time.Duration {
	now := d.monitor.Now()
	if !now.Before(d.clock.validUntil) {
		return 0
	}
	behind := d.clock.earliest.wallAt(now).Sub(wall)
	ahead := wall.Sub(d.clock.latest.wallAt(now))
	switch {
	case behind > clockSlack:
		return behind
	case ahead > clockSlack:
		return -ahead
	}
	return 0
}

// now returns the cluster's time.
func (d *Directory) now() time.Time {
	wall := d.cfg.Clock()
	return wall.Add(d.clockOffset(wall))
}

// isClockConfirmed reports whether the time can be trusted with a step that is final.
// That takes a neighbour that agrees, unless this node is the only member.
func (d *Directory) isClockConfirmed() bool {
	now := d.now()
	agrees := func(s *session) bool {
		return !s.peerClock.at.IsZero() && s.peerClock.wallAt(d.monitor.Now()).Sub(now).Abs() < time.Minute
	}
	return d.members.roster.Len() <= 1 || slices.ContainsFunc(d.sessions, agrees)
}
