package promise

import "slices"

// checkSyncedAreOnDisk holds the disks that have just lost power to the fourth promise.
func (b *Book) checkSyncedAreOnDisk(onDisk map[*node]set) {
	for _, m := range b.messages {
		if !m.isSynced() {
			continue
		}
		// Nobody is told which peers confirmed. So each disk that was not searched, or
		// has been harmed since, may be one of them.
		lacking := 0
		ownLacks := false
		for n, found := range onDisk {
			if !n.intactFor(m) {
				continue
			}
			b.Figures.SyncedSoughtOnDisk++
			if !found.has(m.number) {
				lacking++
				ownLacks = ownLacks || n.index == m.lane.Node
			}
		}
		switch {
		case ownLacks:
			b.Figures.Lost++
			b.breach(4, "a power cut took %v from its publisher's disk", m)
		case len(b.nodes)-lacking < 1+m.terms.Acks:
			b.Figures.Lost++
			b.breach(4, "after a power cut, %v is on at most %d disks", m, len(b.nodes)-lacking)
		}
	}
}

// mustSurvive reports whether one of the disks that flushed a message is intact for certain.
func (b *Book) mustSurvive(m *message) bool {
	if !m.isSynced() {
		return false
	}
	harmed := 0
	for _, n := range b.nodes {
		if !n.intactFor(m) {
			harmed++
		}
	}
	return b.nodes[m.lane.Node].intactFor(m) || harmed < 1+m.terms.Acks
}

// CheckKept takes a new reader of each node, in the order of the nodes, that has caught
// up with no fault since it began. It checks that the nodes still deliver what they must.
func (b *Book) CheckKept(readers []*Reader) {
	for _, m := range b.messages {
		own := readers[m.lane.Node]
		if m.confirmed.IsZero() || !m.confirmed.Before(own.began) {
			continue
		}
		dueAnywhere := b.mustSurvive(m)
		if dueAnywhere {
			b.Figures.SyncedSoughtByReader++
		}
		has := func(r *Reader) bool { return r.got.has(m.number) }
		switch {
		case own.node.keptItsOwn(m) && !has(own):
			b.Figures.Lost++
			b.breach(4, "its publisher no longer delivers %v", m)
		case dueAnywhere && !slices.ContainsFunc(readers, has):
			b.Figures.Lost++
			b.breach(4, "no node delivers %v", m)
		}
	}
}
