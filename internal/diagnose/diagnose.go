// Package diagnose turns what a node knows into findings, each with a cause and
// a fix. It is pure, and imports other packages only for their types.
package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory"
	"github.com/muster/muster/internal/documents/keeper"
	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/mesh/p2p"
	"github.com/muster/muster/internal/routing"
	"github.com/muster/muster/internal/topics/readers"
	"github.com/muster/muster/internal/topics/topic"
)

// The codes of incidents that do not come from package topic, directory or keeper.
const (
	BookDamaged   = "address-book-damaged"
	BadPeer       = "protocol-error"
	PlainTooLarge = "plain-message-too-large"

	TooManyServices = "too-many-services"
	TooManyTopics   = "too-many-topics"
)

const (
	maxSkew = 30 * time.Second
	// QUIC's first packet has 1,280 bytes, and IPv4 and UDP add 28.
	quicMTU = 1308
	// Longer than peers take to notice a death, so that a dead node is not
	// mistaken for a hidden one.
	hiddenAfter = 4 * time.Second
	// maxPerCode keeps a large outage from burying the other findings.
	maxPerCode = 8
)

// Facts is what a node knows.
type Facts struct {
	Self                  peer.ID
	MinPeers, Connected   int
	Seeds                 []membership.SeedView
	Peers                 []membership.PeerView
	Health                map[peer.ID]p2p.Health
	Clones                []p2p.Clone
	Topics                []topic.Stats
	Directory             directory.Stats
	Documents             keeper.Stats
	Readers               []readers.Status
	ReadersErr            error
	CutOff                []routing.CutOff
	Incidents             []Incident
	UnknownFolders        []error
	BookErr               error
	DataDir               string
	FreeBytes, TotalBytes uint64
	Disk                  DiskUse

	Policy     *access.Policy
	Refusals   []p2p.Refusal
	OldMembers []peer.ID
	// Unusable is what the node is set up with, and has no right to.
	Unusable []string
	// Validators is why each is failing that is, by topic.
	Validators   map[string]error
	NeedsRestart []string
}

// Incident is something that happened, as against a state that lasts.
type Incident struct {
	Code, Message string
	About         string // the topic, if it is about one
	Count         int
	Last          time.Time
}

// Finding is one diagnosis.
type Finding struct {
	Code         string
	About        string // tells it from others of its code, while its message changes
	Fault        bool
	Message, Fix string
	Passing      bool // usual for a moment, as at a start
	Logged       bool // its source has logged it already
}

type findings []Finding

func (fs *findings) add(f Finding, format string, args ...any) {
	same := 0
	for _, other := range *fs {
		if other.Code == f.Code {
			same++
			if other.About == f.About {
				return
			}
		}
	}
	f.Message = fmt.Sprintf(format, args...)
	switch {
	case same == maxPerCode:
		f.About, f.Message = "more", "there are more of this kind"
	case same > maxPerCode:
		return
	}
	*fs = append(*fs, f)
}

// Findings returns what is wrong, faults first.
func Findings(facts Facts) []Finding {
	var fs findings
	fs.seeds(facts)
	fs.peers(facts)
	fs.advertised(facts)
	fs.storage(facts)
	fs.stalls(facts)
	fs.directory(facts)
	fs.documents(facts)
	fs.readers(facts)
	fs.admission(facts)
	fs.declines(facts)
	fs.rules(facts)
	for _, c := range facts.Clones {
		whose := "the key of " + c.ID.String()
		if c.ID == facts.Self {
			whose = "this node's key"
		}
		fs.add(Finding{
			Code: "duplicate-key", About: c.ID.String(), Fault: true,
			Fix: "give each node a key of its own: stop one, and remove the key from its data folder or give it another key file",
		}, "two running nodes have %s, at %s and %s", whose, c.Addrs[0], c.Addrs[1])
	}
	for _, i := range facts.Incidents {
		f := Finding{Code: i.Code, About: i.About, Fix: incidentFixes[i.Code]}
		i.Message = facts.withNames(i.Message)
		if i.Count > 1 {
			fs.add(f, "%s (the last of %d)", i.Message, i.Count)
		} else {
			fs.add(f, "%s", i.Message)
		}
	}
	// A node that is short of peers for a known reason needs no second finding.
	if facts.Connected < facts.MinPeers && !slices.ContainsFunc(fs, func(f Finding) bool { return f.Fault }) {
		fs.add(Finding{Code: "too-few-peers", Fault: true, Passing: true, Logged: true, Fix: "start the other nodes, check the seeds, or lower --min-peers"},
			"this node has %d of the %d peers that it needs", facts.Connected, facts.MinPeers)
	}
	slices.SortStableFunc(fs, func(a, b Finding) int { return rank(a) - rank(b) })
	return fs
}

func rank(f Finding) int {
	if f.Fault {
		return 0
	}
	return 1
}

var incidentFixes = map[string]string{
	BookDamaged:           "nothing, if the node has rejoined from its seeds; check the disk if it happens again",
	BadPeer:               "check what runs at that peer, and ban it if it is not yours",
	PlainTooLarge:         "raise the receiver's limit (--max-message-bytes on a node), or publish less at once: --plain-max-message-bytes 60KiB suits a stock rust-libp2p peer",
	topic.TroubleDamage:   "nothing, if a peer holds the messages; check the disk",
	topic.TroubleReset:    "check the disk, and have the topic's readers read again without their cursors",
	topic.TroubleDisk:     "check the disk, its free space and the limit on open files; the work is tried again",
	topic.TroubleForged:   "check the peer that passed them on; the messages are fetched from another",
	topic.TroubleRejected: "check the publisher, or the application's validator",
	topic.TroubleGap:      "raise --retain-for and --retain-bytes to cover the longest time that a node is away",
	topic.TroubleOverflow: "give the topic a rule with publisher-bytes, so that one publisher cannot push out the others; or raise its retain-bytes, or lower its retain-for",
	topic.TroubleRights:   "check what runs at that node; `muster ban` puts it out",
	topic.TroubleBadSeal:  "check what runs at that node; `muster ban` puts it out",

	directory.TroubleReuse:  "ban the wrong node, give the right one a new invite, and check the witness",
	TooManyServices:         "put the operation in the request, and have fewer services; the others answer only requests to this very node",
	TooManyTopics:           "unfollow the topics that are finished, or narrow the pattern in --topic",
	directory.TroubleDamage: "check the disk; a peer has given back what it had",
	directory.TroubleFull:   "delete values, or remove members that have gone; the node then fetches what it lacks",
	directory.TroubleRecord: "check the clocks, and what runs at that peer",

	keeper.TroubleDamage: "check the disk; the copy is repaired from another holder",
	keeper.TroubleWrong:  "check that node's disk, and what runs there; the right bytes are fetched from another holder",
	keeper.TroubleCopy:   "check the disk, or raise --max-disk-bytes or --document-quota; another member makes the copy if one can",
}

// dialFindings describes each way in which a dial can fail.
var dialFindings = map[link.Cause]Finding{
	link.Unreachable:  {Code: "seed-unreachable", Fix: "check that the node there is running, and that firewalls let UDP and TCP through on that port"},
	link.PortClosed:   {Code: "port-closed", Fix: "start the node there, or correct the seed's port to the one in its --listen"},
	link.ClockSkew:    {Code: "clock-skew", Fix: "set both clocks, with NTP"},
	link.WrongSecret:  {Code: "wrong-secret", Fix: "give both nodes a --secret-file with a line in common"},
	link.WrongCluster: {Code: "wrong-cluster", Fix: "give both nodes the same --cluster, or correct the seed if that node is not one of yours"},
	link.NotAllowed:   {Code: "not-allowed", Fix: "add each node's ID to the other's --allow, or give both a secret"},
	link.UnexpectedID: {Code: "unexpected-id", Fix: "if that node is yours, put its ID in the seed or in --trust; otherwise correct the DNS record"},
}

func (fs *findings) seeds(facts Facts) {
	others := slices.ContainsFunc(facts.Seeds, func(s membership.SeedView) bool {
		return s.Err != "" || slices.ContainsFunc(s.Addrs, func(a membership.AddrView) bool {
			return a.State != membership.AddrSelf && a.State != membership.AddrIdle
		})
	})
	for _, s := range facts.Seeds {
		if s.Err != "" {
			fs.add(Finding{
				Code: "seed-unresolved", About: s.Seed, Fault: true, Passing: true, Logged: true,
				Fix: "check the name's spelling and its DNS records, and that this node can reach the DNS server",
			}, "the seed %s does not resolve: %s", s.Seed, s.Err)
		}
		if !others && len(s.Addrs) > 0 && facts.Connected == 0 {
			fs.add(Finding{
				Code: "seed-only-self", About: s.Seed, Fault: facts.MinPeers > 0, Passing: true,
				Fix: "start another node under that name, or add a seed that leads to one",
			}, "the seed %s leads only to this node itself", s.Seed)
		}
		fs.seedAddrs(s)
	}
}

func (fs *findings) seedAddrs(s membership.SeedView) {
	reached := slices.ContainsFunc(s.Addrs, func(a membership.AddrView) bool { return a.State == membership.AddrConnected })
	// One finding for a host and port: the most telling of QUIC's and TCP's.
	worst, fine := map[addr.Addr]membership.AddrView{}, map[addr.Addr]bool{}
	familyWorks := map[bool]bool{} // by whether it is IPv4
	for _, a := range s.Addrs {
		place := a.Addr
		place.Transport = addr.QUIC
		switch {
		case a.State == membership.AddrConnected, a.State == membership.AddrSelf:
			fine[place], familyWorks[place.IP.Is4()] = true, true
		case a.State != membership.AddrIdle && a.Cause > worst[place].Cause:
			worst[place] = a
		}
	}
	for _, place := range slices.SortedFunc(maps.Keys(worst), byText) {
		a := worst[place]
		f, ok := dialFindings[a.Cause]
		if !ok || fine[place] {
			continue
		}
		// A shared name has other nodes behind it than the one that is wanted.
		f.About, f.Fault, f.Logged, f.Passing = place.String(), a.Cause != link.UnexpectedID || !reached, true, !a.Cause.Rejected()
		if v4 := place.IP.Is4(); a.Peer == "" && familyWorks[!v4] && !familyWorks[v4] {
			f.Fault = false // the name has both kinds of record, and the nodes use one
		}
		if a.Peer == "" {
			fs.add(f, "the seed %s leads to %s: %s", s.Seed, a.Addr, a.Reason)
		} else {
			fs.add(f, "the seed %s leads to %s at %s: %s", s.Seed, a.Peer, a.Addr, a.Reason)
		}
	}
}

func byText(a, b addr.Addr) int { return cmp.Compare(a.String(), b.String()) }

func (fs *findings) peers(facts Facts) {
	for _, p := range facts.Peers {
		who, health := fmt.Sprintf("%q (%s)", p.Name, p.ID), facts.Health[p.ID]
		about := Finding{About: p.ID.String(), Fault: true}
		switch {
		case p.Link == nil && p.Unreached > hiddenAfter:
			why := "it has no address that this node can dial"
			if p.Failure != nil {
				why = p.Failure.Addr.String() + ": " + p.Failure.Reason
			}
			about.Code, about.Fix = "peer-unreachable", "open the firewall between the two, have one --advertise an address that the other can reach, or run a member with --relay"
			fs.add(about, "%d other members are connected to %s, and this node is not; %s", p.SeenBy, who, why)
		case p.Link == nil:
		case p.Link.Via.Transport == addr.TCP && health.MTU > 0 && health.MTU < quicMTU:
			about.Code, about.Fix = "small-mtu", fmt.Sprintf("raise the MTU to %d or more; until then the two nodes use TCP", quicMTU)
			fs.add(about, "the link to %s has an MTU of %d, too small for QUIC", who, health.MTU)
		case health.MTU > 0 && health.MTU < quicMTU:
			// QUIC shrinks its packets if its own interface refuses them, and only then.
			fs.add(Finding{Code: "small-mtu", About: about.About, Fix: fmt.Sprintf("raise the MTU to %d or more", quicMTU)},
				"the link to %s has an MTU of %d; QUIC works only while both ends have it, and other peers will need TCP", who, health.MTU)
		case p.Failure == nil || p.Failure.Cause.Rejected():
		case p.Link.Chosen == addr.TCP:
			fs.add(Finding{Code: "tcp-blocked", About: about.About, Fix: "let TCP through on that port, and check the path's MTU; or set --transport quic"},
				"%s answers over QUIC, but not over TCP at %s, which would be faster", who, p.Failure.Addr)
		case health.Skew.Abs() < time.Hour:
			about.Code, about.Fix = "udp-blocked", fmt.Sprintf("let UDP through on that port, and check that the path's MTU is %d or more; until then the two nodes use TCP", quicMTU)
			fs.add(about, "%s answers over TCP, but not over QUIC at %s: UDP is blocked, or the MTU is too small", who, p.Failure.Addr)
		}
		if health.Skew.Abs() > maxSkew {
			way := "ahead of"
			if health.Skew < 0 {
				way = "behind"
			}
			about.Code, about.Fix = "clock-skew", "set both clocks, with NTP; messages do not depend on them, but shared values do if most are wrong, and QUIC fails beyond an hour"
			fs.add(about, "the clock of %s is %s %s this node's", who, health.Skew.Abs().Round(time.Second), way)
		}
	}
}

// advertised reports the hosts and ports that peers have tried, and none has
// reached on any transport.
func (fs *findings) advertised(facts Facts) {
	problems, reached := map[addr.Addr]string{}, map[addr.Addr]bool{}
	for _, id := range slices.Sorted(maps.Keys(facts.Health)) {
		for a, problem := range facts.Health[id].Reach {
			problems[a] = problem
			if problem == "" {
				reached[a], reached[a.Twin()] = true, true
			}
		}
	}
	for _, a := range slices.SortedFunc(maps.Keys(problems), byText) {
		place := a
		place.Transport = addr.QUIC
		if !reached[a] {
			fs.add(Finding{
				Code: "advertise-unreachable", About: place.String(), Fault: true, Passing: true,
				Fix: "correct --advertise, or forward that port to this node",
			}, "peers cannot reach this node at %s, which it advertises: %s", a, problems[a])
		}
	}
}
