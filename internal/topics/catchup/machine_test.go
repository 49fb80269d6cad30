package catchup

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/stream"
)

// The simulator tries this package at large. These are the moments that it seldom hits.

var (
	theirs       = stream.ID{Publisher: "publisher", Epoch: 1}
	relay, owner = Source{"relay", 1}, Source{"owner", 2}
)

type clocked struct {
	*Machine
	at time.Time
}

// newMachine has message 1.
func newMachine() *clocked {
	ledger := new(stream.Ledger)
	ledger.Take(theirs, stream.Range{First: 1, Last: 1}, true, nil)
	return &clocked{New(ledger, func(stream.ID, []byte) uint64 { return stream.MaxSeq }), time.Unix(1, 0)}
}

// after lets time pass, and returns the kinds of action that are then due.
func (m *clocked) after(d time.Duration) (kinds string) {
	m.at = m.at.Add(d)
	for _, action := range m.Step(m.at) {
		kinds += fmt.Sprintf("%T", action)[len("catchup."):]
	}
	return kinds
}

func TestANodeThatReturnsIsHeardBeforeAnythingIsGivenUp(t *testing.T) {
	for _, holds := range []bool{true, false} {
		m := newMachine()
		m.SetAbsent(true)
		m.Damaged(m.at, theirs, stream.Range{First: 1, Last: 1})
		Check(t, m.Heads(relay, []stream.Head{{ID: theirs, Last: 3, Holes: []stream.Range{{First: 1, Last: 2}}}}, true))
		Equal(t, m.after(0)+m.after(Grace/2), "")
		m.SetAbsent(false)
		if Equal(t, m.after(0), ""); holds {
			Check(t, m.Heads(owner, []stream.Head{{ID: theirs, Last: 3}}, true))
			Equal(t, m.after(Settle/2), "WantFetch")
		} else {
			Equal(t, m.after(Settle), "GapLost")
		}
	}
}

func TestTheOnlySourceIsWaitedForWhileItsLinkIsBusy(t *testing.T) {
	m := newMachine()
	Check(t, m.Heads(relay, []stream.Head{{ID: theirs, Last: 2}}, true))
	Equal(t, m.after(0), "Want")
	for range 10 {
		m.Busy(relay, m.at)
		Equal(t, m.after(Grace/2), "")
	}
	Equal(t, m.Expects(theirs, 2), true)
	m.after(Grace)
	Equal(t, m.Expects(theirs, 2), false)
}

func TestABacklogNeedsNoStepUntilItEndsOrStalls(t *testing.T) {
	m := newMachine()
	for _, s := range []Source{relay, owner} {
		Check(t, m.Heads(s, []stream.Head{{ID: theirs, Last: 4}}, true))
	}
	Equal(t, m.after(0), "Want")
	took := func(seq uint64) bool {
		m.at = m.at.Add(stallAfter / 4)
		m.ledger.Take(theirs, stream.Range{First: seq, Last: seq}, true, nil)
		return m.Took(m.at, owner, theirs)
	}
	Equal(t, took(2), false)
	Equal(t, m.after(m.Wake().Sub(m.at)), "")
	Equal(t, m.after(m.Wake().Sub(m.at)), "WantWant") // to the other source
	Equal(t, took(3), false)
	Equal(t, took(4), true)
}

func TestABusySourceIsKeptForAsLongAsItMayComeToTheStream(t *testing.T) {
	for last, want := range map[uint64]time.Duration{3: Grace, 2: stallAfter} {
		m := newMachine()
		Check(t, m.Heads(relay, []stream.Head{{ID: theirs, Last: last}}, true))
		Equal(t, m.after(0), "Want")
		m.ledger.Take(theirs, stream.Range{First: 2, Last: 2}, true, nil)
		m.Took(m.at, relay, theirs)
		Check(t, m.Heads(owner, []stream.Head{{ID: theirs, Last: 3}}, true))
		start := m.at
		for m.after(0) == "" {
			m.Busy(relay, m.at)
			m.at = m.at.Add(stallAfter / 2)
		}
		Equal(t, m.at.Sub(start), want)
	}
}

func TestBacklogsAreSpreadOverTheSourcesOnceAndThenLeftThere(t *testing.T) {
	m := newMachine()
	var heads []stream.Head
	for _, publisher := range []peer.ID{"a", "b", "c", "d", "e"} {
		heads = append(heads, stream.Head{ID: stream.ID{Publisher: publisher, Epoch: 1}, Last: 9})
	}
	Check(t, m.Heads(relay, heads, true))
	Equal(t, m.after(0), strings.Repeat("Want", 5))
	Check(t, m.Heads(owner, heads, true))
	moves := func() int {
		m.Busy(relay, m.at.Add(stallAfter))
		m.Busy(owner, m.at.Add(stallAfter))
		return strings.Count(m.after(stallAfter), "WantWant")
	}
	Equal(t, moves(), 2)
	Equal(t, moves()+moves()+moves(), 0)
}

func TestTheGraceStartsAnewEachTimeTheHolderLeaves(t *testing.T) {
	for _, delivers := range []bool{true, false} {
		m := newMachine()
		m.SetAbsent(true)
		Check(t, m.Heads(relay, []stream.Head{{ID: theirs, Last: 9, Holes: []stream.Range{{First: 1, Last: 5}}}}, true))
		Equal(t, m.after(0)+m.after(Grace-Settle), "")
		m.Gone(relay)
		Check(t, m.Heads(owner, []stream.Head{{ID: theirs, Last: 9}}, true))
		if Equal(t, m.after(0), "Want"); delivers {
			m.ledger.Take(theirs, stream.Range{First: 2, Last: 2}, true, nil)
			m.Took(m.at, owner, theirs)
		}
		m.Gone(owner)
		Check(t, m.Heads(relay, []stream.Head{{ID: theirs, Last: 9, Holes: []stream.Range{{First: 1, Last: 5}}}}, true))
		Equal(t, m.after(Settle)+m.after(Grace-Settle), "")
		Equal(t, m.after(Settle), "Gap")
	}
}
