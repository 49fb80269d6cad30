package membership

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/seed"
	. "github.com/muster/muster/internal/testkit"
)

var rewrite = flag.Bool("rewrite", false, "write what the machine does into testdata")

// TestScenarios runs each file in testdata. A file is blocks of commands, each
// followed by "----" and by what the machine does. An address is an IP for QUIC,
// or tcp:IP. A dial stays open until a command ends it, or "dead" has it fail.
func TestScenarios(t *testing.T) {
	for _, path := range Must(filepath.Glob("testdata/*.txt")) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			s, want := newScenario(1), string(Must(os.ReadFile(path)))
			var blocks []string
			for block := range strings.SplitSeq(strings.TrimSpace(want), "\n\n") {
				input, _, _ := strings.Cut(block, "\n----")
				for line := range strings.Lines(input) {
					if !strings.HasPrefix(line, "#") {
						s.command(strings.Fields(line))
					}
				}
				blocks, s.out = append(blocks, strings.Join(slices.Concat([]string{input, "----"}, s.out), "\n")), nil
			}
			if got := strings.Join(blocks, "\n\n") + "\n"; *rewrite {
				Check(t, os.WriteFile(path, []byte(got), 0o600))
			} else if got != want {
				t.Errorf("the machine now does this; if that is right, run with -rewrite:\n%s", got)
			}
		})
	}
}

type scenario struct {
	*Machine
	config     Config
	random     *rand.Rand
	start, at  time.Time
	names      map[peer.ID]string
	dns        map[string][]seed.Target
	dead       map[addr.Addr]bool
	out        []string
	dials      map[addr.Addr][]time.Time
	logs, asks int
}

func newScenario(randomSeed uint64) *scenario {
	s := &scenario{
		random: rand.New(rand.NewPCG(randomSeed, 0)), start: time.Unix(1e9, 0), at: time.Unix(1e9, 0),
		names: map[peer.ID]string{}, dns: map[string][]seed.Target{}, dead: map[addr.Addr]bool{}, dials: map[addr.Addr][]time.Time{},
	}
	s.config = Config{Self: s.id("self"), MinPeers: 1, ForgetAfter: 72 * time.Hour}
	return s
}

func (s *scenario) id(name string) peer.ID {
	s.names[ID(name)] = name
	return ID(name)
}

func parseAddr(text string) addr.Addr {
	host, tcp := strings.CutPrefix(text, "tcp:")
	if tcp {
		return Must(addr.ParseLoose(host, 4001))[1]
	}
	return Must(addr.ParseLoose(host, 4001))[0]
}

func parseAddrs(texts []string) (addrs []addr.Addr) {
	for _, text := range texts {
		addrs = append(addrs, parseAddr(text))
	}
	return addrs
}

func (s *scenario) say(format string, args ...any) {
	line := strings.NewReplacer("/ip4/", "", "/udp/4001/quic-v1", "", "/tcp/4001", " over TCP").Replace(fmt.Sprintf(format, args...))
	for id, name := range s.names {
		line = strings.ReplaceAll(line, id.String(), name)
	}
	s.out = append(s.out, fmt.Sprintf("%7.2fs  %s", s.at.Sub(s.start).Seconds(), line))
}

func (s *scenario) command(words []string) {
	switch args := words[1:]; words[0] {
	case "seed":
		name, rest, pinned := strings.Cut(args[0], "@")
		if pinned {
			args[0] = s.id(name).String() + "@" + rest
		}
		s.config.Seeds = append(s.config.Seeds, Must(seed.Parse(args[0])))
	case "trust":
		s.config.Trust = append(s.config.Trust, s.id(args[0]))
	case "dns": // dns NAME ADDRESS…
		s.dns[args[0]] = nil
		for _, a := range parseAddrs(args[1:]) {
			s.dns[args[0]] = append(s.dns[args[0]], seed.Target{Addr: a})
		}
	case "dead":
		for _, a := range parseAddrs(args) {
			s.dead[a] = true
		}
	case "start": // start OWN-ADDRESS…; a second start keeps the book
		book := new(addrbook.Book)
		if s.Machine != nil {
			book = Must(addrbook.Decode(Must(s.book.Encode())))
		}
		s.Machine = New(s.config, book, s.at, s.random)
		s.step(Listening{parseAddrs(args)})
	case "advance":
		s.advance(Must(time.ParseDuration(args[0])))
	case "answered": // answered ADDRESS as NAME [OWN-ADDRESS…]
		s.answered(parseAddr(args[0]), s.id(args[2]), parseAddrs(args[3:]))
	case "called": // called by NAME OWN-ADDRESS…
		if err := s.Vet(s.id(args[1]), addr.Addr{}); err != nil {
			s.say("refuse: %v", err)
			return
		}
		own := parseAddrs(args[2:])
		s.step(Linked{link.Info{Member: link.Member{ID: s.id(args[1]), Name: args[1], Addrs: own}, Nonce: 1, Via: own[0]}})
	case "sees": // sees NAME OTHER=ADDRESS,ADDRESS…
		e := Sees{From: s.id(args[0])}
		for _, arg := range args[1:] {
			name, at, _ := strings.Cut(arg, "=")
			e.Members = append(e.Members, link.Member{ID: s.id(name), Name: name, Addrs: parseAddrs(strings.Split(at, ","))})
		}
		slices.SortFunc(e.Members, func(a, b link.Member) int { return strings.Compare(string(a.ID), string(b.ID)) })
		s.step(e)
	case "chosen": // chosen TRANSPORT for NAME
		info := *s.linkTo(s.id(args[2]))
		info.Chosen = map[string]addr.Transport{"quic": addr.QUIC, "tcp": addr.TCP}[args[0]]
		s.step(Linked{info})
	case "lost":
		s.step(Unlinked{s.id(args[0]), link.Failed})
	case "status":
		for _, view := range s.Seeds() {
			for _, a := range view.Addrs {
				s.say("%s", strings.TrimSpace(fmt.Sprintf("%s is %s; dials: %d; %s %s", a.Addr, a.State, a.Attempts, a.Peer, a.Reason)))
			}
		}
	default:
		panic("no such command: " + words[0])
	}
}

func (s *scenario) answered(a addr.Addr, id peer.ID, own []addr.Addr) {
	outcome := link.Outcome{Peer: id, Nonce: 1}
	if own == nil {
		own = []addr.Addr{a}
	}
	if err := s.Vet(id, a); err != nil {
		outcome.Cause, outcome.Reason = link.UnexpectedID, err.Error()
	} else if id == s.config.Self {
		outcome.Cause = link.Self
	} else {
		s.step(Linked{link.Info{Member: link.Member{ID: id, Name: s.names[id], Addrs: own}, Nonce: 1, Via: a, Outbound: true}}, Dialed{a, outcome})
		return
	}
	s.step(Dialed{a, outcome})
}

func (s *scenario) advance(d time.Duration) {
	end := s.at.Add(d)
	for !s.Wake().After(end) {
		s.at = s.Wake()
		s.step()
	}
	s.at = end
}

func (s *scenario) step(events ...Event) {
	var next []Event
	for _, action := range s.Step(s.at, events...) {
		switch action := action.(type) {
		case Resolve:
			e := Resolved{Seed: action.Seed.Text, Targets: s.dns[action.Seed.Addrs[0].Host]}
			if s.asks++; len(e.Targets) == 0 {
				e.Err = "no such host"
			}
			next = append(next, e)
		case Dial:
			s.say("dial %s%s", action.Addr, map[bool]string{true: " from a new port"}[action.NewPort])
			if s.dials[action.Addr] = append(s.dials[action.Addr], s.at); s.dead[action.Addr] {
				next = append(next, Dialed{action.Addr, link.Outcome{Cause: link.Unreachable, Reason: "no answer"}})
			}
		case Change:
			s.say("%s is %s", action.Name, action.State)
		case Log:
			s.logs++
			s.say("log %s: %s", action.Level, action.Message)
		default:
			s.say("%T", action)
		}
	}
	if len(next) > 0 {
		s.step(next...)
	}
}

func (s *scenario) run(script string) {
	for line := range strings.SplitSeq(script, ";") {
		s.command(strings.Fields(line))
	}
}
