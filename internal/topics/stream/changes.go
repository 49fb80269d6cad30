package stream

import "slices"

// Mark is a point in a ledger's history: what one peer has been told. The zero
// Mark is before all of it.
type Mark struct{ version, withdrawn uint64 }

func (l *Ledger) mark() Mark { return Mark{l.version, l.withdrawn + 1} }

func (l *Ledger) changed(s *State) {
	l.version++
	s.version = l.version
	if s.change == nil {
		s.change = l.changes.PushBack(s)
	} else {
		l.changes.MoveToBack(s.change)
	}
}

// withdraw makes the next Since of each peer a whole list. That is the only way
// to take a head back.
func (l *Ledger) withdraw() {
	l.withdrawn++
	l.collapsed = 0
}

// ChangedSince reports whether Since would have anything new.
func (l *Ledger) ChangedSince(mark Mark) bool { return mark != l.mark() }

// Since returns the heads that have changed since a mark, in order, and the new
// mark. If all is set, they are all the heads, and replace what was sent before.
// Its cost follows the number of heads that it returns.
func (l *Ledger) Since(mark Mark) (heads []Head, all bool, now Mark) {
	now = l.mark()
	all = mark.withdrawn != now.withdrawn
	for e := l.changes.Back(); e != nil; e = e.Prev() {
		s := e.Value.(*State)
		if !all && s.version <= mark.version {
			break
		}
		if head, ok := l.Head(s.ID); ok {
			heads = append(heads, head)
		}
	}
	slices.SortFunc(heads, func(a, b Head) int { return a.Compare(b.ID) })
	return heads, all, now
}

// Head returns what peers are told of a stream, if they are told of it.
func (l *Ledger) Head(id ID) (Head, bool) {
	s := l.streams[id]
	if s == nil || s.Last == 0 {
		return Head{}, false
	}
	head := s.Head
	head.Silent = l.publishers[id.Publisher].Silent
	if len(head.Holes) == 0 {
		head.Seal = nil // the batches are their own proof
	}
	return head, head.Silent < AnnounceFor
}
