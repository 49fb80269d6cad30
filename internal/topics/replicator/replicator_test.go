package replicator

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

func (s *scene) play(t *testing.T, events ...[]string) string {
	s.out.Reset()
	for _, words := range events {
		s.do(t, words)
	}
	return s.out.String()
}

func event(words ...string) []string { return words }

func TestOnlyAPublisherCanCallItsEpochFresh(t *testing.T) {
	s := newScene()
	for epoch := range uint64(stream.MaxEpochs + 10) {
		id := s.stream(fmt.Sprint("P/", 100+epoch))
		s.ledger.Take(id, stream.Range{First: 1, Last: 1}, nil)
		s.ledger.Drop(id, 1)
	}
	s.ledger.Age(time.Second, stream.ID{}, s.Spoken)
	Lacks(t, s.play(t, event("connect", "A"), event("list", "A", "P/101 1 fresh"), event("batch", "A", "P/101", "1-1")), "want", "stored")
	Contains(t, s.play(t, event("connect", "P"), event("list", "P", "P/5 1 fresh")), "want P/5 from 1 at P")
}

func TestWantsAndClaimsDoNotPileUpForAPeerThatNeverReads(t *testing.T) {
	s := newScene()
	deaf := Source{ID("deaf"), 1}
	s.Connect(s.clock, deaf)
	for round := range 5 {
		frame := &wire.Sync{Replace: true, Complete: round%2 == 0}
		for i := range 100 {
			frame.Heads = append(frame.Heads, &wire.Head{Publisher: []byte(ID(fmt.Sprint(round, "-", i))), Epoch: 1, Last: 1})
		}
		Check(t, s.Receive(s.clock, deaf, frame))
		s.Step(s.clock)
	}
	Equal(t, fmt.Sprint(len(s.link(deaf).wants), len(s.link(deaf).claims), len(s.publishers)), "100 100 100")
}

// With a turn of one batch, a newcomer to many old streams would have the log load
// an index for each batch.
func TestStreamsTakeTurnsOfAWholeTransfer(t *testing.T) {
	s := newScene()
	s.play(t, event("have", "P/1", "6"), event("have", "Q/1", "6"), event("connect", "A"), event("list", "A"))
	to := s.peers["A"]
	Check(t, s.Receive(s.clock, to, &wire.Sync{Wants: encodeRequests([]request{{id: s.stream("P/1"), from: 1}, {id: s.stream("Q/1"), from: 1}})}))
	var turns []string
	for transfer, ok := s.NextTransfer(to); ok; transfer, ok = s.NextTransfer(to) {
		last := min(transfer.First+3, transfer.Last)
		turns = append(turns, fmt.Sprint(s.names[transfer.Stream.Publisher], transfer.First, "-", last))
		s.Sent(s.clock, to, transfer, last)
	}
	Equal(t, fmt.Sprint(turns), "[P1-4 Q1-4 P5-6 Q5-6]")
}

func TestAHeadWithTooManyHolesNeverDeniesAMessageThatIsHeld(t *testing.T) {
	s := newScene()
	id := s.stream("P/1")
	s.play(t, event("have", "P/1", "400"), event("connect", "A"))
	for seq := uint64(2); seq <= 400; seq += 2 {
		s.ledger.Damage(id, stream.Range{First: seq, Last: seq})
	}
	to := s.peers["A"]
	headAfter := func(frame *wire.Sync) stream.Head {
		Check(t, s.Receive(s.clock, to, frame))
		s.NextTransfer(to)
		frames := s.Frames(to)
		head := Must(decodeHeads(frames[slices.IndexFunc(frames, func(f *wire.Sync) bool { return len(f.GetHeads()) > 0 })].GetHeads()))[0]
		for seq := uint64(1); seq < 400; seq += 2 {
			Equal(t, head.Holds(seq), true)
		}
		return head
	}
	head := headAfter(&wire.Sync{Follow: true})
	Equal(t, head.Holds(10), true)
	head = headAfter(&wire.Sync{Wants: encodeRequests([]request{{id: id, from: 10}})})
	Equal(t, head.Holds(10), false)
}

// aged is a node among 63 others, each of which has published in so many epochs. It
// has all of their messages, and has heard their heads.
type aged struct {
	*scene
	publishers []peer.ID
	epochs     uint64
}

func newAged(t testing.TB, epochs uint64) aged {
	a := aged{scene: newScene(), epochs: epochs}
	for i := range 63 {
		a.publishers = append(a.publishers, ID(fmt.Sprint(i)))
	}
	for _, publisher := range append(a.publishers, a.Self) {
		for epoch := range epochs {
			a.ledger.Take(stream.ID{Publisher: publisher, Epoch: epoch + 1}, stream.Range{First: 1, Last: 1}, nil)
		}
	}
	all, _, _ := a.ledger.Since(stream.Mark{})
	for i, publisher := range a.publishers {
		from := Source{publisher, uint64(i)}
		a.Connect(a.clock, from)
		Check(t, a.Receive(a.clock, from, &wire.Sync{Replace: true}))
		for some := range slices.Chunk(all, itemsPerFrame) {
			Check(t, a.Receive(a.clock, from, &wire.Sync{Heads: encodeHeads(some)}))
			a.Step(a.clock)
		}
		Check(t, a.Receive(a.clock, from, &wire.Sync{Complete: true}))
		a.Step(a.clock)
		a.Frames(from)
	}
	return a
}

func TestFinishedEpochsCostNothingToPlan(t *testing.T) {
	planned := func(a aged) (claims int) {
		for _, p := range a.Replicator.publishers {
			claims += len(p.claims)
		}
		return claims
	}
	Equal(t, planned(newAged(t, 64)), planned(newAged(t, 1)))
}

// BenchmarkHeadsFrame takes in a frame in which every publisher is ahead, plans for
// each, stores their messages, and makes the frame that announces those.
func BenchmarkHeadsFrame(b *testing.B) {
	for _, epochs := range []uint64{1, 16, 64} {
		b.Run(fmt.Sprint("epochs=", epochs), func(b *testing.B) {
			a := newAged(b, epochs)
			heads := make([]stream.Head, len(a.publishers))
			for seq := uint64(2); b.Loop(); seq++ {
				for i, publisher := range a.publishers {
					heads[i] = stream.Head{ID: stream.ID{Publisher: publisher, Epoch: epochs}, Last: seq}
				}
				from := a.links[seq%63].Source
				Check(b, a.Receive(a.clock, from, &wire.Sync{Heads: encodeHeads(heads)}))
				a.Step(a.clock)
				for _, h := range heads {
					a.ledger.Take(h.ID, stream.Range{First: seq, Last: seq}, nil)
				}
				a.sendHeads(a.link(from))
				Equal(b, len(a.Frames(from)) > 0, true)
			}
		})
	}
}
