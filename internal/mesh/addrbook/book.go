// Package addrbook owns the many-to-many table of node IDs and addresses: its
// records, its clean-up policy and its file. A Book reads no clock and is not
// safe for concurrent use. Of Muster's packages it imports only addr.
package addrbook

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
)

// Source is how an address was learned.
type Source string

// The sources.
const (
	FromSeed     Source = "seed"     // a configured seed led there
	FromPeer     Source = "peer"     // the node said so itself
	FromGossip   Source = "gossip"   // another member said so
	FromObserved Source = "observed" // a connection went there, or came from there
)

// Record is one address of one node.
type Record struct {
	Addr        addr.Addr
	Source      Source
	LastSuccess time.Time
	LastFailure time.Time
	// Idle is for how long this node has run since the address last worked,
	// or since it was learned.
	Idle time.Duration
}

// Worked reports whether the address has ever proven the node's ID.
func (r Record) Worked() bool { return !r.LastSuccess.IsZero() }

// Peer is one node and its addresses. Records that worked come first, the
// latest success leading; claims follow, the newest leading.
type Peer struct {
	ID      peer.ID
	Name    string
	Version string
	Records []Record
	// Idle is for how long this node has run since the peer was last alive.
	Idle time.Duration
}

// Book is the table.
type Book struct {
	peers    []*Peer // sorted by ID, so that walks over it repeat exactly
	revision uint64
}

// Peers returns every peer, by ID. The caller must not change them.
func (b *Book) Peers() []*Peer { return b.peers }

// Revision grows with each change that is worth saving.
func (b *Book) Revision() uint64 { return b.revision }

// Get returns the peer with the given ID, or nil.
func (b *Book) Get(id peer.ID) *Peer {
	if i, ok := b.search(id); ok {
		return b.peers[i]
	}
	return nil
}

// Describe adds a peer, or updates its labels.
func (b *Book) Describe(id peer.ID, name, version string) {
	if p := b.ensure(id); p.Name != name || p.Version != version {
		p.Name, p.Version = name, version
		b.revision++
	}
}

// Claim notes addresses at which a node is said to be.
func (b *Book) Claim(id peer.ID, source Source, addrs []addr.Addr) {
	p := b.ensure(id)
	claims := p.worked()
	// Backwards, so that the first stays if there are too many.
	for _, a := range slices.Backward(addrs[:min(len(addrs), MaxRecords)]) {
		r := Record{Addr: a, Source: source}
		if i := p.index(a); i < 0 {
			b.revision++
		} else if i < claims {
			continue
		} else {
			r = p.Records[i]
			p.Records = slices.Delete(p.Records, i, i+1)
		}
		p.Records = slices.Insert(p.Records, claims, r)
	}
	p.bound()
}

// Succeed notes that a proved the node's ID. An IP address and port hold one
// node at a time, so it returns the peers that lost a working record there.
func (b *Book) Succeed(id peer.ID, a addr.Addr, source Source, now time.Time) (displaced []*Peer) {
	p := b.ensure(id)
	r := Record{Addr: a, Source: source}
	if i := p.index(a); i >= 0 {
		if r = p.Records[i]; source == FromSeed {
			r.Source = source
		}
		p.Records = slices.Delete(p.Records, i, i+1)
	}
	r.LastSuccess, r.Idle, p.Idle = now, 0, 0
	p.Records = slices.Insert(p.Records, 0, r)
	p.bound()
	b.revision++
	if !a.IP.IsValid() {
		return nil
	}
	return b.Vacate(a, id)
}

// Vacate removes a and its twin from every peer but the one that answers
// there, and returns the peers for which it had worked.
func (b *Book) Vacate(a addr.Addr, answered peer.ID) (displaced []*Peer) {
	for _, p := range b.peers {
		if p.ID == answered {
			continue
		}
		worked := false
		for i := len(p.Records) - 1; i >= 0; i-- {
			if r := &p.Records[i]; r.Addr.IP == a.IP && r.Addr.Port == a.Port {
				worked = worked || r.Worked()
				p.Records = slices.Delete(p.Records, i, i+1)
				b.revision++
			}
		}
		if worked {
			displaced = append(displaced, p)
		}
	}
	return displaced
}

// Fail notes that a dial to a gave no answer.
func (b *Book) Fail(a addr.Addr, now time.Time) {
	for _, p := range b.peers {
		if i := p.index(a); i >= 0 {
			r := &p.Records[i]
			// A dead peer must not cost a disk write for each retry.
			if !r.LastFailure.After(r.LastSuccess) {
				b.revision++
			}
			r.LastFailure = now
		}
	}
}

// Forget removes a peer, and reports whether it was there.
func (b *Book) Forget(id peer.ID) bool {
	i, ok := b.search(id)
	if ok {
		b.peers = slices.Delete(b.peers, i, i+1)
		b.revision++
	}
	return ok
}

func (b *Book) search(id peer.ID) (int, bool) {
	return slices.BinarySearchFunc(b.peers, id, func(p *Peer, id peer.ID) int { return cmp.Compare(p.ID, id) })
}

func (b *Book) ensure(id peer.ID) *Peer {
	i, ok := b.search(id)
	if !ok {
		b.peers = slices.Insert(b.peers, i, &Peer{ID: id})
		b.revision++
	}
	return b.peers[i]
}

func (p *Peer) index(a addr.Addr) int {
	for i := range p.Records {
		if p.Records[i].Addr == a {
			return i
		}
	}
	return -1
}

// worked counts the leading records that have worked.
func (p *Peer) worked() int {
	n := 0
	for n < len(p.Records) && p.Records[n].Worked() {
		n++
	}
	return n
}
