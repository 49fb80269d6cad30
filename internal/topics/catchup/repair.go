package catchup

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/topics/stream"
)

// maxRepairs bounds the damaged batches that are sought at once.
const maxRepairs = 4096

type repair struct {
	id stream.ID
	stream.Range
	since, asked time.Time
	tries        int
}

// Damaged notes that a stored batch cannot be read, and reports whether it is
// now being sought.
func (m *Machine) Damaged(now time.Time, id stream.ID, r stream.Range) bool {
	if !m.Repairing(id, r.First) && len(m.repairs) < maxRepairs {
		m.repairs = append(m.repairs, &repair{id: id, Range: r, since: now})
	}
	return m.Repairing(id, r.First)
}

// Repairing reports whether the batch that starts at first is being sought.
func (m *Machine) Repairing(id stream.ID, first uint64) bool {
	return slices.ContainsFunc(m.repairs, func(r *repair) bool { return r.id == id && r.First == first })
}

// Repaired ends the search for a batch.
func (m *Machine) Repaired(id stream.ID, first uint64) {
	m.repairs = slices.DeleteFunc(m.repairs, func(r *repair) bool { return r.id == id && r.First == first })
}

// planRepair asks each holder in turn, and reports whether it has given up.
func (m *Machine) planRepair(r *repair) bool {
	var holders []*claim
	if p := m.publishers[r.id.Publisher]; p != nil {
		holders = slices.DeleteFunc(slices.Clone(p.claims), func(c *claim) bool { return c.ID != r.id || !c.Holds(r.First) })
	}
	until := m.hopeUntil(r.since)
	if len(holders) > 0 {
		until = latest(r.since, m.returned).Add(Grace)
	}
	if m.due(until) {
		m.actions = append(m.actions, Lost{r.id, r.Range})
		return true
	}
	if len(holders) > 0 && m.due(r.asked.Add(stallAfter)) {
		slices.SortFunc(holders, m.better)
		m.actions = append(m.actions, Fetch{holders[r.tries%len(holders)].source.Source, r.id, r.First})
		r.asked = m.now
		r.tries++
	}
	m.due(m.now.Add(Settle))
	return false
}
