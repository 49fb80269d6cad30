package stream

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/testkit"
)

func TestHolesMatchASet(t *testing.T) {
	for seed := range uint64(200) {
		r, head, missing := rand.New(rand.NewPCG(seed, 0)), Head{Last: 60}, map[uint64]bool{}
		for range 30 {
			first := 1 + r.Uint64N(55)
			span, punch := Range{First: first, Last: first + r.Uint64N(6)}, r.IntN(2) == 0
			if punch {
				head.Holes = head.Holes.With(span)
			} else {
				head.Holes = head.Holes.Without(span)
			}
			for n := span.First; n <= span.Last; n++ {
				missing[n] = punch
			}
			for n := uint64(1); n <= 61; n++ {
				testkit.Equal(t, head.Holds(n), n <= 60 && !missing[n])
			}
		}
	}
}

func TestEpochsRiseWhateverTheClockDoes(t *testing.T) {
	r, epoch := rand.New(rand.NewPCG(1, 0)), uint64(0)
	for range 1000 {
		next := NewEpoch(time.Unix(r.Int64N(4e9)-1e9, 0), epoch, r.Uint64())
		testkit.Equal(t, next > epoch, true)
		epoch = next
	}
}

func nobody(peer.ID) bool { return false }

func TestOldEpochsCollapseIntoAFloor(t *testing.T) {
	var l Ledger
	for epoch := uint64(10); epoch < 1000; epoch++ {
		l.Take(at(epoch), Range{First: 1, Last: 5}, nil)
		l.Drop(at(epoch), 5)
		l.Age(time.Second, ID{}, nobody)
	}
	heads, _, _ := l.Since(Mark{})
	testkit.Equal(t, len(heads), MaxEpochs)
	testkit.Equal(t, l.Closed(at(500), false), true)
	testkit.Equal(t, l.Closed(at(1000), false), false)

	// A wiped node whose clock is behind says that its low epoch is new, and is believed.
	testkit.Equal(t, l.Closed(at(5), true), false)
	l.Take(at(5), Range{First: 1, Last: 1}, nil)
	testkit.Equal(t, l.Closed(at(5), false), false)
}

func at(epoch uint64) ID { return ID{"a", epoch} }

func TestAFullLedgerTakesNoNewStreamAndGoesOnWithTheOld(t *testing.T) {
	var l Ledger
	for epoch := range uint64(MaxStreams) {
		l.Take(ID{"a", epoch + 1}, Range{First: 1, Last: 1}, nil)
	}
	l.Age(time.Second, ID{}, nobody)
	testkit.Equal(t, l.Room(), 0)
	testkit.Equal(t, l.Closed(ID{"a", 1}, false), false)
}

func TestADepartedPublisherIsForgottenOnceNobodySpeaksOfIt(t *testing.T) {
	var l Ledger
	id := at(1)
	l.Take(id, Range{First: 1, Last: 5}, nil)
	l.Age(2*RememberFor, ID{}, nobody)
	testkit.Equal(t, l.Last(id), 5) // its messages are still retained
	_, _, mark := l.Since(Mark{})

	l.Drop(id, 5)
	l.Age(2*RememberFor, ID{}, func(peer.ID) bool { return true })
	heads, all, _ := l.Since(mark)
	testkit.Equal(t, len(heads) == 0 && all && l.Last(id) == 5, true)
	l.Age(RememberFor, ID{}, nobody)
	testkit.Equal(t, l.Heard("a"), false)
}

func TestEpochsWithinOneSecondSortByTime(t *testing.T) {
	now := time.Unix(1e9, 0)
	first := NewEpoch(now, 0, 1<<22-1)
	testkit.Equal(t, NewEpoch(now.Add(2*time.Millisecond), 0, 0) > first, true)
	testkit.Equal(t, first>>32, 1e9)
}

func TestExpiredPublishersMakeRoomAndAreNotTakenAgain(t *testing.T) {
	var l Ledger
	for i := range MaxStreams {
		id := ID{peer.ID(fmt.Sprintf("%05d", i)), 7}
		l.Take(id, Range{First: 1, Last: 3}, nil)
		l.Drop(id, 3)
	}
	_, _, mark := l.Since(Mark{})
	l.Age(time.Second, ID{}, func(peer.ID) bool { return true })
	testkit.Equal(t, l.Room(), MaxStreams/4-1)
	heads, all, _ := l.Since(mark)
	testkit.Equal(t, all && len(heads) == MaxStreams*3/4, true)

	// One that is now only a floor goes on from where it was.
	id := ID{"00000", 7}
	testkit.Equal(t, l.Get(id), nil)
	testkit.Equal(t, l.Last(id), 3)
	testkit.Equal(t, l.Closed(id, false), false)
	l.Take(id, Range{First: 4, Last: 4}, nil)
	testkit.Equal(t, fmt.Sprint(l.Get(id).Holes), "[{1 3}]")
}

func TestMessagesAfterALaterEpochAreLate(t *testing.T) {
	var l Ledger
	l.Take(at(1), Range{First: 1, Last: 3}, nil)
	l.Take(at(2), Range{First: 1, Last: 1}, nil)
	l.Take(at(1), Range{First: 4, Last: 6}, nil)
	testkit.Equal(t, l.Get(at(1)).Late(3), false)
	testkit.Equal(t, l.Get(at(1)).Late(4), true)
	testkit.Equal(t, l.Get(at(2)).Late(1), false)
}

func TestAGapIsPassedOnForTheRestOfItsTime(t *testing.T) {
	var l Ledger
	l.Backdate("a", AnnounceFor-time.Hour)
	l.TakeGap(at(1), Range{First: 1, Last: 3}, []byte("seal"))
	head, announced := l.Head(at(1))
	testkit.Equal(t, announced && head.Silent == AnnounceFor-time.Hour, true)
	l.Age(time.Hour, ID{}, nobody)
	_, announced = l.Head(at(1))
	testkit.Equal(t, announced, false)
}
