package directory

import (
	"errors"
	"time"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/table"
	"github.com/muster/muster/internal/wire"
)

const (
	// These bound one pull.
	maxPullSlots = 512
	maxPullPaths = 64
	// maxWants bounds the stamps of one peer's news that wait to be pulled.
	maxWants = 4096
	// fetchFor is how long a record that one peer was asked for is not asked of another.
	fetchFor = 300 * time.Millisecond
)

// pulls is what the sessions share, so that they do not all pull the same records.
type pulls struct {
	fetching map[record.Slot]fetch
	// bulk is the session whose round may pull in bulk, until bulkUntil.
	bulk      *session
	bulkUntil time.Time
}

// fetch is a record that has been asked for.
type fetch struct {
	stamp record.Stamp
	from  *session
	until time.Time
	bulk  bool
}

// puller is a session's state of asking. It has one pull under way at most.
type puller struct {
	wants   []record.Stamp // from the peer's news
	round   *round
	pulling *pull
	// deferred is set while it waits to see whether another session gets a record.
	deferred bool
}

type pull struct {
	slots []record.Slot
	paths []table.Path
}

func (p *puller) isIdle() bool { return p.pulling == nil && p.round == nil && len(p.wants) == 0 }

func (s *session) receiveStamp(stamp record.Stamp) {
	switch {
	case !s.needs(stamp):
	case len(s.wants) < maxWants:
		s.wants = append(s.wants, stamp)
	default:
		// The news come faster than they can be pulled. A round will find the rest.
		s.startBlindRound()
	}
}

// nextPull returns the next pull, or nil if it is not the time for one.
func (s *session) nextPull() *wire.Pull {
	if s.pulling != nil {
		return nil
	}
	s.deferred = false
	p := new(pull)
	s.wants = s.takeWants(p, s.wants, false)
	s.advanceRound(p)
	if len(p.slots)+len(p.paths) == 0 {
		return nil
	}

	s.pulling = p
	encoded := new(wire.Pull)
	for _, slot := range p.slots {
		encoded.Slots = append(encoded.Slots, slot[:]...)
	}
	for _, path := range p.paths {
		encoded.Paths = append(encoded.Paths, path)
	}
	return encoded
}

// takeWants moves wants into a pull, and returns those that must wait.
func (s *session) takeWants(p *pull, wants []record.Stamp, bulk bool) []record.Stamp {
	d := s.directory
	var waiting []record.Stamp
	for i, stamp := range wants {
		if len(p.slots) == maxPullSlots {
			return append(waiting, wants[i:]...)
		}
		other, underWay := d.pulls.fetching[stamp.Slot]
		covered := underWay && !stamp.Beats(other.stamp)
		switch {
		case !d.wants(stamp):
			// It has come since, from somewhere.
		case covered && other.from == s:
			// It is in this very pull.
		case covered && !s.due(other.until):
			waiting = append(waiting, stamp)
			s.deferred = true
		default:
			d.pulls.fetching[stamp.Slot] = fetch{stamp: stamp, from: s, until: d.monitor.Now().Add(fetchFor), bulk: bulk}
			p.slots = append(p.slots, stamp.Slot)
		}
	}
	return waiting
}

// pulledInBulk reports whether a record was asked for by a round that has found many.
func (s *session) pulledInBulk(r *record.Record) bool {
	f := s.directory.pulls.fetching[r.Slot]
	return f.from == s && f.bulk
}

func (s *session) receivePulled(pulled *wire.Pulled) error {
	if pulled == nil {
		return nil
	}
	if s.pulling == nil || len(pulled.GetBranches()) != len(s.pulling.paths) {
		return errors.New("its answer fits no pull")
	}
	for i, branch := range pulled.GetBranches() {
		if err := s.receiveBranch(s.pulling.paths[i], branch); err != nil {
			return err
		}
	}
	s.endPull()
	return nil
}

// endPull lets other sessions ask for whatever this one's pull has not brought.
func (s *session) endPull() {
	if s.pulling == nil {
		return
	}
	d := s.directory
	for _, slot := range s.pulling.slots {
		if d.pulls.fetching[slot].from == s {
			delete(d.pulls.fetching, slot)
		}
	}
	s.pulling = nil
	for _, other := range d.sessions {
		if other.deferred {
			other.wake.Fire()
		}
	}
}
