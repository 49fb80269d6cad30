package keeper

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/muster/muster/internal/documents/catalog"
	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/text"
)

// answerFor is how long a put waits while no member says that it is making a copy. The second
// in line starts within that time, if the first is silent and the document is small.
const answerFor = 45 * time.Second

// awaitCopies waits until a put has the copies that it asked for, or cannot get them.
func (k *Keeper) awaitCopies(ctx context.Context, id chunks.Identity, asked int) (Info, error) {
	workSeenAt := time.Now()
	for {
		changed := k.nextChange()
		c := k.cluster()
		d, _ := k.find(id, c)
		claim, stands := d.ClaimOf(k.cfg.Self)
		if !stands {
			return Info{}, fmt.Errorf("%w as %s: it expired or was removed before its copies were made", ErrUnknown, id.Hash)
		}
		claim.Copies = asked
		p := c.Place(d, claim)
		if p.Working > 0 {
			workSeenAt = c.Now
		}

		var obstacle string
		switch {
		case p.Missing() == 0:
			return k.describe(d, c), nil
		case len(p.Next) == 0 && len(p.Declined) == 0 && asked == 0:
			return k.describe(d, c), nil // the default does not wait for members that are away
		case len(p.Next) == 0:
			obstacle = whyNoCopy(p)
		case ctx.Err() != nil:
			obstacle = "the wait for the others has ended"
		case c.Now.Sub(workSeenAt) > answerFor:
			obstacle = fmt.Sprintf("%s has not begun its copy", p.Next[0])
		}
		if obstacle != "" {
			err := fmt.Errorf("%w: %s has %d of the %d copies asked for, since %s. It is stored, and gets the others when a member can make them",
				ErrUnconfirmed, id.Hash, p.Counted, p.Wanted, obstacle)
			return k.describe(d, c), err
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
}

// whyNoCopy says why a placement has no member in line.
func whyNoCopy(p catalog.Placement) string {
	if len(p.Declined) == 0 {
		return "no other member that may have it is alive"
	}
	var reasons []string
	for _, each := range p.Declined[:min(len(p.Declined), 3)] {
		reasons = append(reasons, fmt.Sprintf("%s has declined (%s)", each.Holder, text.Printable(each.Reason)))
	}
	return strings.Join(reasons, ", and ")
}
