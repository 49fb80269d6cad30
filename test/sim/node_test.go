package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/mesh/seed"
	. "github.com/muster/muster/internal/testkit"
)

// node is one host: its network, which stands in for package p2p and the actor, and
// the real machine and engine on top of that.
type node struct {
	*world
	name string
	key  crypto.PrivKey
	id   peer.ID
	addr addr.Addr
	side int // of a split
	book *addrbook.Book
	disk *drive
	app  *application
	lies lies

	bystander bool          // it does not follow the topic
	skew      time.Duration // of the wall clock that its directory reads
	awayUntil time.Time

	up      bool
	nonce   uint64
	machine *membership.Machine
	inbox   []membership.Event
	stepAt  time.Time
	ends    []*end // by the peer's ID
	telling bool
	daemon  *daemon // from its start, which is a little before it is up
}

// end is one side of a connection.
type end struct {
	owner *node
	other *end
	peer  peer.ID
	nonce uint64 // the peer's
	addr  addr.Addr
	link  uint64
	open  bool
	cut   bool      // by a split; nothing more gets through
	clear time.Time // when what has been sent will have arrived
	since time.Time
	conn  *conn
	pipe  *pipe // nil if there is no directory
}

// start starts the process. It joins the network once its engine has opened.
func (n *node) start() {
	n.logf("%s starts", n.name)
	n.daemon = startDaemon(n)
}

func (n *node) join() {
	n.up, n.nonce, n.stepAt = true, n.rand.Uint64()|1, time.Time{}
	name := seed.Seed{Text: "peers", Addrs: []addr.Addr{{Host: "peers", Port: 4001, Transport: addr.QUIC}}}
	cfg := membership.Config{Self: n.id, Seeds: []seed.Seed{name}, MinPeers: 1, ForgetAfter: 72 * time.Hour}
	n.machine = membership.New(cfg, n.book, n.now, rand.New(rand.NewPCG(n.rand.Uint64(), 0)))
	n.inbox = nil
	n.tell(membership.Listening{Addrs: []addr.Addr{n.addr}})
}

// crash leaves the peers to notice by themselves.
func (n *node) crash() {
	n.logf("%s is killed", n.name)
	n.disk.Kill()
	for _, e := range n.ends {
		e.drop()
		e.other.timeOut()
	}
	n.daemon.kill()
	n.daemon = nil
	n.up, n.nonce, n.ends, n.telling = false, 0, nil, false
}

// wipe loses the folder of a node that is down. Its key may survive elsewhere.
func (n *node) wipe(keepKey bool) {
	n.disk, n.book, n.app = newDrive(n), new(addrbook.Book), newApplication(n)
	if !keepKey {
		n.key = KeyOf(fmt.Sprint(n.name, " ", n.serial))
		n.id = Must(peer.IDFromPrivateKey(n.key))
	}
}

func (e *end) timeOut() {
	e.owner.after(2*time.Second+e.owner.upTo(time.Second), func() { e.close(link.Failed) })
}

// later runs do after a time, unless this run of the node is over by then.
func (n *node) later(d time.Duration, do func()) {
	nonce := n.nonce
	n.after(d, func() {
		if n.up && n.nonce == nonce {
			do()
		}
	})
}

func (n *node) tell(e membership.Event) {
	n.inbox = append(n.inbox, e)
	n.stepBy(n.now.Add(n.grain))
}

func (n *node) stepBy(t time.Time) {
	if n.stepAt.IsZero() || t.Before(n.stepAt) {
		n.stepAt = t
		n.later(t.Sub(n.now), func() {
			if n.stepAt.Equal(t) {
				n.step()
			}
		})
	}
}

func (n *node) step() {
	events := n.inbox
	n.inbox, n.stepAt = nil, time.Time{}
	for _, action := range n.machine.Step(n.now, events...) {
		switch action := action.(type) {
		case membership.Resolve:
			n.later(n.delay(), func() {
				if n.dnsDown {
					n.tell(membership.Resolved{Seed: "peers", Err: "down"})
				} else {
					n.tell(membership.Resolved{Seed: "peers", Targets: n.answer()})
				}
			})
		case membership.Dial:
			fmt.Fprintln(n.trace, n.now.UnixNano(), action.Addr.IP)
			n.dial(action.Addr)
		case membership.HangUp:
			if e := n.endTo(action.ID); e != nil {
				e.send(func(e *end) { e.close(link.Parted) })
				e.close(link.Parted)
			}
		}
	}
	n.daemon.setMembers(n.machine)
	n.stepBy(n.now.Add(max(n.machine.Wake().Sub(n.now), n.grain)))
}

func (n *node) dial(a addr.Addr) {
	const timeout = 4 * time.Second
	took := min(n.delay()+n.delay(), timeout)
	n.later(took, func() {
		to := n.byAddr[a.IP]
		if to == nil || !to.up || to.side != n.side || took == timeout {
			n.later(timeout-took, func() { n.tell(membership.Dialed{Addr: a, Outcome: link.Outcome{Cause: link.Unreachable}}) })
			return
		}
		if e := n.endTo(to.id); e == nil || e.cut || !e.other.open {
			n.serial++
			here, there := n.attach(to, true), to.attach(n, false)
			here.other, there.other = there, here
			n.daemon.serve(here)
			to.daemon.serve(there)
		}
		n.tell(membership.Dialed{Addr: a, Outcome: link.Outcome{Peer: to.id, Nonce: to.nonce}})
	})
}

func (n *node) search(id peer.ID) (int, bool) {
	return slices.BinarySearchFunc(n.ends, id, func(e *end, id peer.ID) int { return cmp.Compare(e.peer, id) })
}

func (n *node) endTo(id peer.ID) *end {
	if i, ok := n.search(id); ok {
		return n.ends[i]
	}
	return nil
}

func (n *node) attach(to *node, outbound bool) *end {
	e := &end{owner: n, peer: to.id, nonce: to.nonce, addr: to.addr, link: n.serial, open: true, since: n.now}
	if i, ok := n.search(to.id); ok {
		n.ends[i].drop()
		n.ends[i] = e
	} else {
		n.ends = slices.Insert(n.ends, i, e)
	}
	n.tell(membership.Linked{Info: link.Info{Member: e.member(), Nonce: to.nonce, Via: to.addr, Outbound: outbound, Directory: true}})
	n.gossip()
	return e
}

func (e *end) member() link.Member { return link.Member{ID: e.peer, Addrs: []addr.Addr{e.addr}} }

func (e *end) drop() {
	e.open = false
	e.conn.hangUp()
	if e.pipe != nil {
		_ = e.pipe.Reset() // never fails
	}
}

func (e *end) close(why link.End) {
	if n := e.owner; e.open {
		i, _ := n.search(e.peer)
		n.ends = slices.Delete(n.ends, i, i+1)
		e.drop()
		n.tell(membership.Unlinked{ID: e.peer, End: why})
		n.gossip()
	}
}

// send delivers in order on one connection, and in any order across several.
func (e *end) send(deliver func(*end)) {
	n := e.owner
	if e.cut {
		return
	}
	e.clear = n.now.Add(max(e.clear.Sub(n.now), n.delay()))
	n.at(e.clear, func() {
		if e.other.open {
			deliver(e.other)
		}
	})
}

func (n *node) gossip() {
	if n.telling {
		return
	}
	n.telling = true
	n.later(25*time.Millisecond+n.grain, func() {
		n.telling = false
		var all []link.Member
		for _, e := range n.ends {
			all = append(all, e.member())
		}
		for i, e := range n.ends {
			others := slices.Concat(all[:i], all[i+1:])
			e.send(func(e *end) { e.owner.tell(membership.Sees{From: e.peer, Members: others[:min(len(others), 256)]}) })
		}
	})
}

// split puts each node on a side. A connection across breaks for good.
func (w *world) split(side func(i int) int) {
	for i, n := range w.nodes {
		n.side = side(i)
	}
	for _, n := range w.nodes {
		for _, e := range n.ends {
			if n.side != e.other.owner.side {
				e.cut = true
				e.timeOut()
			}
		}
	}
}
