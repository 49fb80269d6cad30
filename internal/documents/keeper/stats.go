package keeper

import (
	"bytes"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/documents/catalog"
	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/documents/store"
)

// fillFor is how long a document that is getting its copies is not reported as short of them.
const fillFor = time.Minute

// Shortage is documents that have too few live copies, and one of them as an example.
type Shortage struct {
	Count        int
	Hash         chunks.Hash
	Live, Wanted int
	Why          string
}

// Stats describes the documents.
type Stats struct {
	// Count and Bytes are of the whole cluster's. Held counts this node's copies.
	Count, Held int
	Bytes       int64
	Disk        store.Use
	// Put is what counts against this node's Quota.
	Put, Quota int64
	// Short have a live copy or will soon. The others have none: OwnLost are those that this
	// node has put or is named in, and Lost the rest.
	Short, OwnLost, Lost Shortage

	Sent, Received, WrongParts, Repairs uint64
}

// health is how a document stood at its last review.
type health struct {
	exists bool
	size   int64
	short  *shortage // nil if it has its copies
}

type shortage struct {
	since            time.Time
	live, wanted     int
	why              string
	isFilling        bool
	isLost, concerns bool
}

func (h *health) update(d catalog.Document, s catalog.Standing, self peer.ID, now time.Time) {
	before := h.short
	*h = health{exists: len(d.Claims) > 0, size: d.Size}
	if s.Live >= s.Wanted {
		return
	}
	short := &shortage{since: now, live: s.Live, wanted: s.Wanted, isLost: s.Counted == 0}
	if before != nil {
		short.since = before.since
	}
	short.concerns = slices.ContainsFunc(d.Claims, func(c catalog.Claim) bool { return c.From == self || slices.Contains(c.For, self) })
	switch {
	case short.isLost:
		short.why = "its holders are gone, or their copies are damaged"
	case s.Missing() == 0 || s.Live == 0:
		short.why = "a holder is away, and may be back"
	case len(s.Next) >= s.Missing():
		short.why = "more are being made"
		short.isFilling = true
	default:
		short.why = whyNoCopy(s.Placement)
	}
	h.short = short
}

func (s *Shortage) add(hash chunks.Hash, short *shortage) {
	s.Count++
	// The example stays the same from one call to the next.
	if s.Count == 1 || bytes.Compare(hash[:], s.Hash[:]) < 0 {
		*s = Shortage{Count: s.Count, Hash: hash, Live: short.live, Wanted: short.wanted, Why: short.why}
	}
}

// Stats describes the documents. It never waits for the disk.
func (k *Keeper) Stats() Stats {
	s := Stats{Disk: k.cfg.Store.Use(), Quota: k.cfg.Quota(), Sent: k.server.Sent(), Repairs: k.repairs.Load()}
	s.Received, s.WrongParts = k.client.Counts()
	k.mu.Lock()
	defer k.mu.Unlock()
	s.Put = k.ledger.put
	for hash, e := range k.entries {
		if e.health.exists {
			s.Count++
			s.Bytes += e.health.size
		}
		if e.isHeld {
			s.Held++
		}
		switch short := e.health.short; {
		case short == nil, short.isFilling && time.Since(short.since) < fillFor:
		case short.isLost && short.concerns:
			s.OwnLost.add(hash, short)
		case short.isLost:
			s.Lost.add(hash, short)
		default:
			s.Short.add(hash, short)
		}
	}
	return s
}
