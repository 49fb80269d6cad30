// Package ranges has sets of numbers from 1 up. It imports nothing else of Muster's.
package ranges

import (
	"cmp"
	"slices"
	"sort"
)

// Range is the numbers from First to Last, both included.
type Range struct{ First, Last uint64 }

// Len returns how many numbers the range has.
func (r Range) Len() uint64 { return r.Last - r.First + 1 }

// Ranges is a set of numbers: sorted ranges, no two of which touch. No method
// changes a set in place, so one can be shared.
type Ranges []Range

// From returns the ranges that end at seq or later.
func (rs Ranges) From(seq uint64) Ranges {
	return rs[sort.Search(len(rs), func(i int) bool { return rs[i].Last >= seq }):]
}

// Find returns the range that has seq.
func (rs Ranges) Find(seq uint64) (Range, bool) {
	if rest := rs.From(seq); len(rest) > 0 && rest[0].First <= seq {
		return rest[0], true
	}
	return Range{}, false
}

// Has reports whether seq is in the set.
func (rs Ranges) Has(seq uint64) bool {
	_, ok := rs.Find(seq)
	return ok
}

// With returns the set with r added.
func (rs Ranges) With(r Range) Ranges {
	after := rs.From(r.First - 1)
	before := rs[:len(rs)-len(after)]
	for len(after) > 0 && after[0].First <= r.Last+1 {
		r = Range{min(r.First, after[0].First), max(r.Last, after[0].Last)}
		after = after[1:]
	}
	return slices.Concat(before, Ranges{r}, after)
}

// Union returns the set of all the numbers in some ranges, which may overlap and be
// in any order.
func Union(lists ...[]Range) Ranges {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	var set Ranges
	for _, r := range all {
		last := len(set) - 1
		if last >= 0 && r.First <= set[last].Last+1 {
			set[last].Last = max(set[last].Last, r.Last)
		} else {
			set = append(set, r)
		}
	}
	return set
}

// Covers reports whether all of r is in the set.
func (rs Ranges) Covers(r Range) bool {
	found, ok := rs.Find(r.First)
	return ok && found.Last >= r.Last
}

// Without returns the set with r taken out.
func (rs Ranges) Without(r Range) Ranges {
	var rest Ranges
	for _, each := range rs {
		if each.First < r.First {
			rest = append(rest, Range{each.First, min(each.Last, r.First-1)})
		}
		if each.Last > r.Last {
			rest = append(rest, Range{max(each.First, r.Last+1), each.Last})
		}
	}
	return rest
}
