package directory

import (
	"errors"
	"slices"
	"time"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/table"
	"github.com/muster/muster/internal/wire"
)

const (
	// A round that has found more than bulkAfter records of a kind is in bulk, as a new
	// node's is. Such rounds take turns of bulkTurn, or each would list all the records.
	bulkAfter = 256
	bulkTurn  = 2 * time.Second
	// maxBranches bounds a round's stack. A real tree never gets near it.
	maxBranches = 1 << 15
)

// round finds and pulls what a peer has and this node lacks. It has one stage for each
// kind, in the order of record.Kinds.
type round struct {
	roots []branch // of the stages to come
	peer  standing // as it was in the summary

	// The stage under way.
	stack []branch
	wants []record.Stamp
	found int
}

// branch is a place in the peer's tree, and the peer's digest of it.
type branch struct {
	path   table.Path
	digest table.Digest
}

// startRound starts a round. One that is under way ends its stage, and then starts over.
func (s *session) startRound(summary *wire.Summary) {
	if s.round == nil {
		s.round = new(round)
	}
	s.round.peer = standing{loading: summary.GetLoading(), loaded: summary.GetLoaded()}
	s.round.roots = nil
	for _, kind := range record.Kinds {
		digest := summary.GetDigests()[uint32(kind)]
		if len(digest) == len(table.Digest{}) {
			s.round.roots = append(s.round.roots, branch{path: table.Path{byte(kind)}, digest: table.Digest(digest)})
		}
	}
}

// startBlindRound starts a round with no summary, which therefore looks into every kind.
func (s *session) startBlindRound() {
	if s.round == nil {
		s.round = &round{peer: standing{loading: !s.complete}}
	}
	s.round.roots = s.round.roots[:0]
	for _, kind := range record.Kinds {
		s.round.roots = append(s.round.roots, branch{path: table.Path{byte(kind)}, digest: table.Digest{0: 1}})
	}
}

// advanceRound adds the round's next step to a pull, or ends the round.
func (s *session) advanceRound(p *pull) {
	for s.round != nil {
		r := s.round
		bulk := r.found > bulkAfter
		if bulk && !s.takeBulkTurn() {
			return
		}
		slotsBefore := len(p.slots)
		r.wants = s.takeWants(p, r.wants, bulk)
		s.takeBranches(p)
		stageGoesOn := len(p.slots) > slotsBefore || len(p.paths)+len(r.wants)+len(r.stack) > 0
		if stageGoesOn {
			return
		}

		s.endStage()
		if len(r.roots) == 0 || !record.Kind(r.roots[0].path[0]).IsControl() {
			s.noteBansKnown()
		}
		if len(r.roots) > 0 {
			r.stack = append(r.stack, r.roots[0])
			r.roots = r.roots[1:]
			continue
		}
		s.round = nil
		s.synced = true
		s.complete = s.complete || !r.peer.loading
		s.directory.loading.informed = s.directory.loading.informed || r.peer.loaded
		s.directory.progress()
	}
}

// takeBranches moves branches into a pull. Each is compared only now, because other
// sessions may have brought its records since the peer described it.
func (s *session) takeBranches(p *pull) {
	r := s.round
	// The leaves of one answer can fill several pulls. Those go first, which bounds the wants.
	for len(r.stack) > 0 && len(p.paths) < maxPullPaths && len(r.wants) < maxPullSlots {
		b := r.stack[len(r.stack)-1]
		r.stack = r.stack[:len(r.stack)-1]
		if s.directory.table.Digest(b.path) != b.digest {
			p.paths = append(p.paths, b.path)
		}
	}
}

func (s *session) receiveBranch(path table.Path, described *wire.Branch) error {
	const digestBytes = len(table.Digest{})
	r := s.round
	children := described.GetChildren()
	if len(children) == 0 {
		if len(described.GetStamps()) > table.LeafSize*record.StampBytes {
			return errors.New("a leaf of its tree is too large")
		}
		return record.EachStamp(described.GetStamps(), func(stamp record.Stamp) {
			if s.needs(stamp) {
				r.wants = append(r.wants, stamp)
				r.found++
			}
		})
	}

	if len(children) != table.Fanout*digestBytes || len(path) == table.MaxPath || len(r.stack) > maxBranches {
		return errors.New("a branch of its tree is malformed")
	}
	for digit, digest := range slices.Collect(slices.Chunk(children, digestBytes)) {
		child := branch{path: path.Child(digit), digest: table.Digest(digest)}
		if child.digest != (table.Digest{}) {
			r.stack = append(r.stack, child)
		}
	}
	return nil
}

// takeBulkTurn reports whether this session may pull in bulk now. A turn is short, so
// a peer that is slow or stuck keeps the others waiting only for a moment.
func (s *session) takeBulkTurn() bool {
	shared := &s.directory.pulls
	free := shared.bulk == nil || s.due(shared.bulkUntil)
	if free {
		shared.bulk = s
		shared.bulkUntil = s.directory.monitor.Now().Add(bulkTurn)
	}
	return shared.bulk == s
}

// endStage tells the neighbours of the records that came in bulk, which were no news.
func (s *session) endStage() {
	if s.round == nil {
		return
	}
	d := s.directory
	if s.round.found > bulkAfter {
		d.sendSummaries()
	}
	if d.pulls.bulk == s {
		d.pulls.bulk = nil
	}
	s.round.found = 0
}
