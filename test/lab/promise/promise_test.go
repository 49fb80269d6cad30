package promise

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/muster/muster/internal/testkit"
)

// run is three connected nodes. Node 0 publishes, and time moves a little at each look.
type run struct {
	*Book
	clock time.Time
}

var stream = Stream{From: "a", Epoch: "1"}

func newRun() *run {
	r := &run{clock: time.Unix(1000, 0)}
	r.Book = New(3, func() time.Time {
		r.wait(time.Millisecond)
		return r.clock
	})
	r.Linked()
	return r
}

func (r *run) wait(d time.Duration) { r.clock = r.clock.Add(d) }

// publish returns the number of a confirmed message at the given place.
func (r *run) publish(terms Terms, in Stream, seq uint64) int {
	number := r.Submit(Lane{}, terms)
	r.Confirm(number, Place{in, seq})
	return number
}

func (r *run) deliver(number int, nodes ...int) {
	for _, i := range nodes {
		r.Reader(i).Message(r.messages[number].place, Body(number), false)
	}
}

// moveOn has node 1 deliver a new message of its own.
func (r *run) moveOn() {
	number := r.Submit(Lane{Node: 1}, Terms{})
	r.Confirm(number, Place{Stream{From: "b", Epoch: fmt.Sprint(number)}, 1})
	r.deliver(number, 1)
}

// heldByNode0 publishes a message that only node 0 gets, and lets the news of it spread.
func (r *run) heldByNode0() int {
	number := r.publish(Terms{}, stream, 1)
	r.deliver(number, 0)
	r.wait(2 * NewsTakes)
	r.moveOn()
	return number
}

func (r *run) newReaders() []*Reader {
	return []*Reader{r.NewReader(0), r.NewReader(1), r.NewReader(2)}
}

type scenario struct {
	name   string
	breach string // part of what is reported, or empty if all is well
	play   func(r *run)
}

func playAll(t *testing.T, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			r := newRun()
			s.play(r)
			report := strings.Join(r.Breaches, "\n")
			if s.breach == "" {
				Equal(t, report, "")
			}
			Contains(t, report, s.breach)
		})
	}
}

func TestDeliveries(t *testing.T) {
	later := Stream{From: "a", Epoch: "2"}
	overtaken := func(by Stream, late bool) func(r *run) {
		return func(r *run) {
			first := r.publish(Terms{}, stream, 1)
			r.deliver(r.publish(Terms{}, by, 1), 1)
			r.Reader(1).Message(Place{stream, 1}, Body(first), late)
		}
	}
	playAll(t, []scenario{
		{"in order", "", func(r *run) {
			r.deliver(r.publish(Terms{}, stream, 1), 0, 1)
			r.deliver(r.publish(Terms{}, stream, 2), 0, 1)
		}},
		{"twice", "twice", func(r *run) { r.deliver(r.publish(Terms{}, stream, 1), 1, 1) }},
		{"published twice", "published again", func(r *run) {
			r.Reader(1).Message(Place{later, 1}, Body(r.publish(Terms{}, stream, 1)), false)
		}},
		{"another's place", "in the place of", func(r *run) {
			r.publish(Terms{}, stream, 1)
			r.publish(Terms{}, stream, 1)
		}},
		{"a hole", "with no gap", func(r *run) { r.deliver(r.publish(Terms{}, stream, 2), 1) }},
		{"overtaken", "not marked late", overtaken(later, false)},
		{"overtaken and late", "", overtaken(later, true)},
		{"overtaken under a new key", "", overtaken(Stream{From: "new", Epoch: "2"}, false)},
	})
}

func TestEveryFlippedBitOfABodyIsNoticed(t *testing.T) {
	for bit := range 8 * len(Body(2)) {
		r := newRun()
		for seq := range uint64(10) {
			r.publish(Terms{}, stream, seq+1)
		}
		body := Body(2)
		body[bit/8] ^= 1 << (bit % 8)
		r.Reader(0).Message(Place{stream, 3}, body, false)
		Equal(t, r.Figures.Altered, 1)
	}
}

func TestFindTakesOnlyWholeBodies(t *testing.T) {
	file := bytes.Join([][]byte{Body(7), Body(8)[:10], Body(0), Body(9)[:20]}, []byte("\x00<lab"))
	Equal(t, fmt.Sprint(Find(file)), "[7 0]")
}

func TestRefusedCursors(t *testing.T) {
	playAll(t, []scenario{
		{"after a power cut", "refused a cursor", func(r *run) {
			r.Cut(map[int][]int{1: nil})
			r.Reader(1).Refused("")
		}},
		{"after damage", "", func(r *run) {
			r.Flipped(1)
			r.moveOn()
			r.Started(1)
			r.Reader(1).Refused("")
		}},
		{"long after damage", "refused a cursor", func(r *run) {
			r.Flipped(1)
			r.Started(1)
			r.moveOn()
			r.Reader(1).Refused("")
		}},
	})
}

func TestGaps(t *testing.T) {
	gapAfter := func(fault func(r *run)) func(r *run) {
		return func(r *run) {
			r.heldByNode0()
			fault(r)
			r.Reader(1).Gap(Gap{stream, 1, 1})
		}
	}
	playAll(t, []scenario{
		{"a connected peer holds it", "check 2", gapAfter(func(*run) {})},
		{"the holder's disk is paused", "check 2", gapAfter(func(r *run) { r.Hindered(0) })},
		{"the holder is cut off", "", gapAfter(func(r *run) { r.Unlinked(0) })},
		{"the holder is damaged", "", gapAfter(func(r *run) { r.Flipped(0) })},
		{"a power cut took it", "", gapAfter(func(r *run) { r.Cut(map[int][]int{0: nil}) })},
		{"the holder is only just back", "", gapAfter(func(r *run) {
			r.Unlinked(0)
			r.Linked()
		})},
		{"it may have been decided before a pause", "", func(r *run) {
			r.Unlinked(0)
			number := r.publish(Terms{}, stream, 1)
			r.wait(2 * NewsTakes)
			r.Hindered(1)
			r.deliver(number, 2)
			r.wait(2 * NewsTakes)
			r.moveOn()
			r.Unhindered(1)
			r.Reader(1).Gap(Gap{stream, 1, 1})
		}},
		{"its publisher has only just got it", "check 2", func(r *run) {
			r.wait(2 * NewsTakes)
			r.publish(Terms{}, stream, 1)
			r.Reader(1).Gap(Gap{stream, 1, 1})
		}},
		{"damage that a peer could have mended", "check 2", func(r *run) {
			r.deliver(r.publish(Terms{}, stream, 1), 0, 1)
			r.wait(2 * NewsTakes)
			r.Flipped(1)
			r.NewReader(1).Gap(Gap{stream, 1, 1})
		}},
		{"no numbers", "no numbers", func(r *run) { r.Reader(1).Gap(Gap{}) }},
	})
}

func TestReadiness(t *testing.T) {
	report := func(ready bool, lag uint64) func(r *run) {
		return func(r *run) {
			r.heldByNode0()
			r.Reported(1, r.clock, ready, lag)
			r.moveOn()
		}
	}
	playAll(t, []scenario{
		{"behind, and says nothing", "check 3", report(true, 0)},
		{"behind, and has lag", "", report(true, 1)},
		{"behind, and unready", "", report(false, 0)},
		{"only its reader is behind", "", func(r *run) {
			number := r.heldByNode0()
			r.Reported(1, r.clock, true, 0)
			r.deliver(number, 1)
			r.moveOn()
		}},
		{"the news is too fresh", "", func(r *run) {
			r.wait(2 * NewsTakes)
			r.deliver(r.publish(Terms{}, stream, 1), 0)
			r.Reported(1, r.clock, true, 0)
			r.moveOn()
		}},
	})
}

func TestSyncedMessages(t *testing.T) {
	cut := func(terms Terms, keepers ...int) func(r *run) {
		return func(r *run) {
			number := r.publish(terms, stream, 1)
			found := map[int][]int{0: nil, 1: nil, 2: nil}
			for _, i := range keepers {
				found[i] = []int{number}
			}
			r.Cut(found)
		}
	}
	goneAfterWiping := func(acks int, nodes ...int) func(r *run) {
		return func(r *run) {
			r.publish(Terms{Sync: true, Acks: acks}, stream, 1)
			for _, i := range nodes {
				r.Wiped(i)
			}
			r.CheckKept(r.newReaders())
		}
	}
	playAll(t, []scenario{
		{"unsynced", "", cut(Terms{Acks: 2})},
		{"on enough disks", "", cut(Terms{Sync: true, Acks: 1}, 0, 2)},
		{"on too few disks", "at most 2 disks", cut(Terms{Sync: true, Acks: 2}, 0, 2)},
		{"not on its publisher's", "publisher's disk", cut(Terms{Sync: true}, 1, 2)},
		{"not delivered at home", "no longer delivers", goneAfterWiping(0, 1, 2)},
		{"one of its disks is left", "no node delivers", goneAfterWiping(1, 0)},
		{"both of its disks may be gone", "", goneAfterWiping(1, 0, 2)},
	})
}

func TestEachReaderIsOwedWhatAnyNodeHolds(t *testing.T) {
	r := newRun()
	number := r.publish(Terms{}, stream, 1)
	readers := r.newReaders()
	readers[0].Message(Place{stream, 1}, Body(number), false)
	var owed []int
	for i := range 3 {
		r.deliver(number, i)
		count, _ := r.Owed(readers)
		owed = append(owed, count)
	}
	Check(t, Expect(slices.Equal(owed, []int{2, 1, 0}), "the readers were owed %v", owed))
}
