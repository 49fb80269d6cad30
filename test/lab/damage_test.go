//go:build lab && linux

package lab

import (
	"bytes"
	"os"
	"testing"
	"time"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/lab/promise"
)

// The random schedule seldom takes the only copy of a message, so it seldom sees a gap.
func TestDamageToTheOnlyCopyCostsOnlyThatMessage(t *testing.T) {
	t.Parallel()
	w := newWatch(newSite(t, 3).onDisks(smallDisk), func(i int) []caller {
		if i > 0 {
			return nil
		}
		return []caller{{pause: 5 * time.Millisecond, terms: []promise.Terms{{Sync: true}}}}
	})
	publisher := w.nodes[0]
	w.tell(w.book.Unlinked, publisher)
	split(w.nodes[:1], w.nodes[1:])
	w.awaitMessages(100)
	w.kill(publisher)

	w.tell(w.book.Flipped, publisher)
	held := publisher.bodiesOnDisk()
	body := promise.Body(held[len(held)-50])
	for _, path := range publisher.topicFiles() {
		content := Must(os.ReadFile(path))
		at := bytes.Index(content, body)
		if at >= 0 {
			content[at] ^= 1
			Check(t, os.WriteFile(path, content, 0o600))
		}
	}
	heal(w.nodes...)
	w.revive()
	w.awaitRealLinks()
	w.audit()

	// Each node has one gap, and it stands for one message.
	figures := w.figures()
	Equal(t, figures.GapsJudged, len(w.nodes))
	for _, n := range w.nodes[1:] {
		Equal(t, n.status().Topics[0].Missed, 1)
	}
}
