package replicator

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// The simulator tries this package at large. The files in testdata are the moments
// that it seldom hits. Each line is an event, and the indented lines after it are what
// the replicator then does. P/2 is epoch 2 of the publisher P.
//
//	have P/1 5                   this node's log has that stream up to 5
//	damage P/1 2-3               and those of its messages are damaged
//	connect A [old]              A connects; an old release knows no pings
//	list A [HEAD; HEAD…]         A sends all its heads; a head is P/1 9 [lacks 1-5] [unproven] [fresh]
//	heads A HEAD…                A sends changed heads
//	batch A P/1 6-7 [after 1 5]  A sends a batch, which may name the epoch before
//	pong A, busy A, forged A P/1, leave A, absent yes|no, wait 5s, status

var rewrite = flag.Bool("rewrite", false, "write the output into the scenario files")

type scene struct {
	*Replicator
	ledger *stream.Ledger
	began  time.Time
	clock  time.Time
	wake   time.Time
	names  map[peer.ID]string
	peers  map[string]Source
	old    map[string]bool
	out    strings.Builder
}

func newScene() *scene {
	s := &scene{ledger: new(stream.Ledger), began: time.Unix(1e9, 0), names: map[peer.ID]string{}, peers: map[string]Source{}, old: map[string]bool{}}
	s.clock = s.began
	s.Replicator = New(Config{Topic: "t", Self: ID("self"), Ledger: s.ledger, Rules: Rules{GapAfter: 15 * time.Second}})
	return s
}

func (s *scene) id(name string) peer.ID {
	s.names[ID(name)] = name
	return ID(name)
}

func (s *scene) stream(text string) stream.ID {
	name, epoch, _ := strings.Cut(text, "/")
	return stream.ID{Publisher: s.id(name), Epoch: number(epoch)}
}

func number(text string) uint64 { return Must(strconv.ParseUint(text, 10, 64)) }

func numbers(text string) stream.Range {
	first, last, _ := strings.Cut(text, "-")
	return stream.Range{First: number(first), Last: number(last)}
}

func (s *scene) seal(h batch.Header) []byte {
	h.Topic = "t"
	_, seal, err := batch.Encode(nil, h, make([][]byte, h.Len()), KeyOf(s.names[h.Stream.Publisher]))
	return Must(seal, err)
}

func (s *scene) heads(text string) []*wire.Head {
	var heads []stream.Head
	for each := range strings.SplitSeq(text, ";") {
		words := strings.Fields(each)
		if len(words) == 0 {
			continue
		}
		h := stream.Head{ID: s.stream(words[0]), Last: number(words[1]), Fresh: slices.Contains(words, "fresh")}
		if i := slices.Index(words, "lacks"); i >= 0 {
			h.Holes = stream.Ranges{numbers(words[i+1])}
		}
		if len(h.Holes) > 0 && !slices.Contains(words, "unproven") {
			h.Seal = s.seal(batch.Header{Stream: h.ID, Range: stream.Range{First: h.Last, Last: h.Last}})
		}
		heads = append(heads, h)
	}
	return encodeHeads(heads)
}

func (s *scene) do(t *testing.T, words []string) {
	name := ""
	if len(words) > 1 {
		name = words[1]
	}
	from := s.peers[name]
	switch words[0] {
	case "have":
		s.ledger.Take(s.stream(name), stream.Range{First: 1, Last: number(words[2])}, nil)
	case "damage":
		s.ledger.Damage(s.stream(name), numbers(words[2]))
		s.Changed(s.clock)
	case "connect":
		s.peers[name] = Source{s.id(name), uint64(len(s.peers) + 1)}
		s.old[name] = slices.Contains(words, "old")
		s.Connect(s.clock, s.peers[name])
	case "leave":
		s.Disconnect(from)
	case "list":
		frame := &wire.Sync{Replace: true, Complete: true, Heads: s.heads(strings.Join(words[2:], " "))}
		if !s.old[name] {
			frame.Features = features
		}
		Check(t, s.Receive(s.clock, from, frame))
	case "heads":
		Check(t, s.Receive(s.clock, from, &wire.Sync{Heads: s.heads(strings.Join(words[2:], " "))}))
	case "pong":
		Check(t, s.Receive(s.clock, from, &wire.Sync{Pong: s.link(from).pingSent}))
	case "batch":
		s.receiveBatch(from, words[2:])
	case "busy":
		s.Busy(from, s.clock)
	case "forged":
		s.Forged(s.clock, from, s.stream(words[2]))
	case "absent":
		s.SetAbsent(s.clock, name == "yes")
	case "wait":
		end := s.clock.Add(Must(time.ParseDuration(name)))
		for !s.wake.IsZero() && !s.wake.After(end) {
			s.clock = s.wake
			s.step()
		}
		s.clock = end
	case "status":
		s.status()
	default:
		t.Fatalf("there is no event %q", words[0])
	}
	s.step()
}

func (s *scene) receiveBatch(from Source, words []string) {
	h := batch.Header{Stream: s.stream(words[0]), Range: numbers(words[1])}
	if len(words) > 2 {
		h.PreviousEpoch, h.PreviousLast = number(words[3]), number(words[4])
	}
	use := s.Accept(s.clock, from, Must(batch.DecodeSeal(s.seal(h))))
	s.say("%s", []string{"ignored", "stored", "repaired", "taken as proof"}[use])
	switch use {
	case Append:
		s.ledger.Take(h.Stream, h.Range, nil)
	case Repair:
		s.ledger.Mend(h.Stream, h.Range)
	default:
		return
	}
	s.Finished(s.clock, h.Stream, use, true)
}

func (s *scene) say(format string, args ...any) {
	fmt.Fprintf(&s.out, "    %s: %s\n", s.clock.Sub(s.began), fmt.Sprintf(format, args...))
}

func (s *scene) name(publisher []byte, epoch uint64) string {
	return fmt.Sprint(s.names[peer.ID(publisher)], "/", epoch)
}

func (s *scene) step() {
	for again := true; again; {
		actions := s.Step(s.clock)
		s.wake = actions.Wake
		for _, to := range slices.Clone(actions.Send) {
			s.describeFrames(to)
		}
		for _, lost := range actions.Lost {
			s.say("LOST %s %d-%d", s.name([]byte(lost.Stream.Publisher), lost.Stream.Epoch), lost.First, lost.Last)
		}
		for _, gap := range actions.Gaps {
			s.say("GAP %s %d-%d", s.name([]byte(gap.Stream.Publisher), gap.Stream.Epoch), gap.First, gap.Last)
			s.ledger.TakeGap(gap.Stream, gap.Range, gap.Seal)
			s.Finished(s.clock, gap.Stream, Append, true)
		}
		again = len(actions.Gaps) > 0
	}
}

func (s *scene) describeFrames(to Source) {
	who := s.names[to.Peer]
	for _, frame := range s.Frames(to) {
		if frame.GetFollow() && s.link(to).answered {
			s.say("ask %s for its whole list", who)
		}
		if frame.GetPing() > 0 {
			s.say("ping %s", who)
		}
		for _, w := range frame.GetWants() {
			if w.GetFrom() == 0 {
				s.say("cancel %s at %s", s.name(w.GetPublisher(), w.GetEpoch()), who)
			} else {
				s.say("want %s from %d at %s", s.name(w.GetPublisher(), w.GetEpoch()), w.GetFrom(), who)
			}
		}
		for _, f := range frame.GetFetches() {
			s.say("fetch %s %d-%d from %s", s.name(f.GetPublisher(), f.GetEpoch()), f.GetFrom(), f.GetUntil(), who)
		}
	}
}

func (s *scene) status() {
	text := fmt.Sprintf("lag %d, caught up %t", s.Lag(), s.CaughtUp(s.clock))
	for _, stall := range s.Stalls(s.clock) {
		cause := []string{"withheld by", "no answer from", "waiting for the absent", "local"}[stall.Cause]
		text += strings.TrimRight(fmt.Sprintf("; stall: %s %s", cause, s.names[stall.Peer]), " ")
	}
	s.say("%s", text)
}

func TestScenarios(t *testing.T) {
	paths := Must(filepath.Glob("testdata/*.txt"))
	Equal(t, len(paths) > 0, true)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			s, want := newScene(), string(Must(os.ReadFile(path)))
			for line := range strings.Lines(want) {
				if strings.HasPrefix(line, " ") {
					continue
				}
				s.out.WriteString(line)
				if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
					s.do(t, words)
				}
			}
			if *rewrite {
				Check(t, os.WriteFile(path, []byte(s.out.String()), 0o644))
			} else if s.out.String() != want {
				t.Fatalf("it did this; if that is right, run with -rewrite:\n%s", &s.out)
			}
		})
	}
}
