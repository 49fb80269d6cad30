package keeper

import (
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/documents/catalog"
)

// A node holds itself to its quota, so that a put fails at once. It also holds every other
// member to it in the copies that it makes, since that one may run modified code.

// minCharge is what the smallest document counts as. It takes a block of the disk.
const minCharge = 4 << 10

// charge is how one document counts.
type charge struct {
	bytes int64
	isPut bool    // by this node
	payer peer.ID // for this node's copy, if it has one
}

func chargeOf(size int64) int64 { return max(size, minCharge) }

// ledger sums up the charges.
type ledger struct {
	put  int64
	held map[peer.ID]int64
}

func (l *ledger) set(e *entry, c charge) {
	l.add(e.charge, -1)
	e.charge = c
	l.add(c, +1)
}

func (l *ledger) add(c charge, sign int64) {
	if c.isPut {
		l.put += sign * c.bytes
	}
	if c.payer != "" {
		l.held[c.payer] += sign * c.bytes
	}
	if l.held[c.payer] == 0 {
		delete(l.held, c.payer)
	}
}

// chargeFor returns a document's charge. A copy stays on its payer's account for as long as that
// member's put lasts, and then passes to the oldest.
func (k *Keeper) chargeFor(e *entry, d catalog.Document, claims []catalog.Claim, hasCopy bool) charge {
	c := charge{bytes: chargeOf(d.Size)}
	_, c.isPut = d.ClaimOf(k.cfg.Self)
	if hasCopy {
		c.payer = claims[0].From
	}
	if hasCopy && slices.ContainsFunc(claims, func(claim catalog.Claim) bool { return claim.From == e.charge.payer }) {
		c.payer = e.charge.payer
	}
	return c
}

// chargeCopy puts a new copy on the account of a putter that has room for it.
func (k *Keeper) chargeCopy(e *entry, d catalog.Document, claims []catalog.Claim) error {
	c := k.chargeFor(e, d, claims, false)
	quota := k.cfg.Quota()
	for _, claim := range claims {
		if claim.From == e.charge.payer || k.ledger.held[claim.From]+c.bytes <= quota {
			c.payer = claim.From
			k.ledger.set(e, c)
			return nil
		}
	}
	from := claims[0].From
	return fmt.Errorf("it holds %d bytes for %s, and its --document-quota is %d", k.ledger.held[from], from, quota)
}

// checkPut fails if this node has no quota left to put so many bytes. It needs mu.
func (k *Keeper) checkPut(size int64) error {
	if quota := k.cfg.Quota(); k.ledger.put+chargeOf(size) > quota {
		return fmt.Errorf("%w: this node has put %d bytes, and this one would pass the limit of %d; remove some, or raise --document-quota", ErrQuota, k.ledger.put, quota)
	}
	return nil
}
