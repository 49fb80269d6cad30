// Package traffic publishes numbered messages to a cluster over HTTP, reads them
// at every node, and checks what arrived. The check goes by the numbers in the
// bodies alone, and trusts none of Muster's own. Of Muster's packages it imports
// only client.
package traffic

import (
	"fmt"
	"maps"
	"slices"
)

// Tally is what the check found, summed over the readers.
type Tally struct {
	Sent, Received             int
	Lost, Repeated, OutOfOrder int
	Gaps                       int
}

// Clean reports whether every reader got every message, once and in order.
func (t Tally) Clean() bool { return t.Lost+t.Repeated+t.OutOfOrder+t.Gaps == 0 }

func (t Tally) String() string {
	return fmt.Sprintf("%d sent, %d received, %d lost, %d repeated, %d out of order, %d gaps", t.Sent, t.Received, t.Lost, t.Repeated, t.OutOfOrder, t.Gaps)
}

// reach is how far each series goes. A series is what one publisher sent,
// numbered from 1.
type reach map[string]int

func (r reach) extend(other reach) {
	for series, n := range other {
		r[series] = max(r[series], n)
	}
}

// item is the nth message of a series.
type item struct {
	series string
	n      int
}

// reader judges each message as it comes, so a tally costs the same however
// long the run has been, and never holds up the reading that it waits for.
type reader struct {
	name    string
	highest reach
	skipped map[item]bool
	ended   bool // its log is gone, so it is due only what it has passed

	received, repeated, outOfOrder, gaps int
}

func newReader(name string) *reader {
	return &reader{name: name, highest: reach{}, skipped: map[item]bool{}}
}

func (r *reader) got(series string, n int) {
	r.received++
	switch highest := r.highest[series]; {
	case n > highest:
		for skipped := highest + 1; skipped < n; skipped++ {
			r.skipped[item{series, skipped}] = true
		}
		r.highest[series] = n
	case r.skipped[item{series, n}]:
		delete(r.skipped, item{series, n})
		r.outOfOrder++
	default:
		r.repeated++
	}
}

// behind counts what is due and lies beyond the reader.
func (r *reader) behind(due reach) (count int) {
	for series, n := range due {
		if !r.ended {
			count += max(n-r.highest[series], 0)
		}
	}
	return count
}

// lacks says what the reader is missing, a line for each series.
func (r *reader) lacks(due reach) (lines []string) {
	skips := map[string][]int{}
	for each := range r.skipped {
		skips[each.series] = append(skips[each.series], each.n)
	}
	for _, series := range slices.Sorted(maps.Keys(skips)) {
		all := skips[series]
		lines = append(lines, fmt.Sprintf("%s skipped %d of %s, from %d to %d", r.name, len(all), series, slices.Min(all), slices.Max(all)))
	}
	for _, series := range slices.Sorted(maps.Keys(due)) {
		if !r.ended && r.highest[series] < due[series] {
			lines = append(lines, fmt.Sprintf("%s has %d of the %d of %s", r.name, r.highest[series], due[series], series))
		}
	}
	return lines
}

// dueTo returns what every reader must get: what was confirmed as published, and
// whatever a reader has got from a log that still exists.
func dueTo(readers []*reader, confirmed reach) reach {
	due := reach{}
	due.extend(confirmed)
	for _, r := range readers {
		if !r.ended {
			due.extend(r.highest)
		}
	}
	return due
}

func check(readers []*reader, due reach) (t Tally) {
	for _, n := range due {
		t.Sent += n
	}
	for _, r := range readers {
		t.Received += r.received
		t.Lost += len(r.skipped) + r.behind(due)
		t.Repeated += r.repeated
		t.OutOfOrder += r.outOfOrder
		t.Gaps += r.gaps
	}
	return t
}
