//go:build lab && linux

package lab

import (
	"slices"
	"testing"
	"time"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/lab/promise"
)

const smallDisk = 256 << 20

func TestSyncedMessagesSurviveAPowerCutOfAllNodes(t *testing.T) {
	t.Parallel()
	synced := caller{pause: time.Millisecond, terms: []promise.Terms{{Sync: true, Acks: 2}}}
	w := newWatch(newSite(t, 3).onDisks(smallDisk), func(int) []caller { return slices.Repeat([]caller{synced}, 12) })
	for range 3 {
		w.awaitMessages(500)
		w.cutPower(w.nodes...)
		w.revive()
	}
	w.audit()
	figures := w.figures()
	Check(t, Expect(figures.SyncedSoughtByReader >= 1500, "too few messages were sought"))
}

func TestACursorIntoATailThatAPowerCutTookResumes(t *testing.T) {
	t.Parallel()
	// The node that loses power publishes nothing, so its peers have all that it loses.
	w := newWatch(newSite(t, 4).onDisks(smallDisk), func(i int) []caller {
		if i == 0 {
			return nil
		}
		return []caller{{pause: 5 * time.Millisecond, terms: []promise.Terms{{}}}}
	})
	// A cut that comes straight after a flush takes nothing, and does not count.
	for cuts := 0; w.figures().ResumesPastTheLog < 5; cuts++ {
		Check(t, Expect(cuts < 30, "the power cuts do not take the reader's tail"))
		w.awaitMessages(100)
		w.cutPower(w.nodes[0])
		w.revive()
		w.audit()
	}
	Equal(t, w.figures().Gaps, 0)
}
