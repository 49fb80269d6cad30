package p2p

import (
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"

	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/wire"
)

// refusalLog limits the warnings about refused connections to one a minute.
// Strangers retry for ever, and would otherwise fill the log.
type refusalLog struct {
	mu         sync.Mutex
	last       time.Time
	suppressed int
	total      uint64
	recent     []Refusal
}

func (h *Host) noteRefusal(conn transport.CapableConn, reason string) {
	r := &h.refused
	r.mu.Lock()
	defer r.mu.Unlock()
	r.total++
	if time.Since(r.last) < time.Minute {
		r.suppressed++
		return
	}
	h.log.Warn("refused a connection", "peer", conn.RemotePeer().String(), "address", conn.RemoteMultiaddr().String(),
		"reason", reason, "others_since_last_report", r.suppressed)
	r.last = time.Now()
	r.suppressed = 0
}

// Refused counts the inbound connections that were not admitted.
func (h *Host) Refused() uint64 {
	h.refused.mu.Lock()
	defer h.refused.mu.Unlock()
	return h.refused.total
}

// Refusal is the last time that an invite or a ban kept this node and a peer apart.
type Refusal struct {
	link.Outcome
	// Ours is set if this node refused, and not the peer.
	Ours bool
	At   time.Time
}

const (
	// refusalLife outlasts the longest pause between two dials.
	refusalLife = 10 * time.Minute
	maxRefusals = 64
)

// refused puts a refusal into words, and keeps it if an invite or a ban is why.
func (l *Link) refused(verdict wire.Verdict, ours bool, detail string) link.Outcome {
	outcome := l.verdictOutcome(verdict, ours, detail)
	if outcome.Cause != link.Banned && outcome.Cause != link.BadInvite {
		return outcome
	}
	r := &l.host.refused
	r.mu.Lock()
	defer r.mu.Unlock()
	r.recent = slices.DeleteFunc(r.recent, func(other Refusal) bool { return other.Peer == l.id && other.Ours == ours })
	r.recent = append(r.recent, Refusal{Outcome: outcome, Ours: ours, At: time.Now()})
	r.recent = r.recent[max(len(r.recent)-maxRefusals, 0):]
	if notify := l.host.cfg.OnRefusal; notify != nil {
		notify()
	}
	return outcome
}

// forget drops the refusals of a peer that has been admitted since.
func (r *refusalLog) forget(id peer.ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.recent = slices.DeleteFunc(r.recent, func(each Refusal) bool { return each.Peer == id })
}

// Refusals returns the recent ones, the oldest first.
func (h *Host) Refusals() []Refusal {
	h.refused.mu.Lock()
	defer h.refused.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.refused.recent), func(each Refusal) bool { return time.Since(each.At) > refusalLife })
}
