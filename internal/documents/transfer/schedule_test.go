package transfer

import (
	"bytes"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/documents/chunks"
	kit "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/wire"
)

var now = time.Unix(1, 0)

func TestTheWindowFillsAPathAndBuildsNoQueue(t *testing.T) {
	for _, path := range []struct {
		bytesPerSecond int
		roundTrip      time.Duration
	}{{1e6, time.Millisecond}, {10e6, time.Millisecond}, {10e6, 100 * time.Millisecond}, {50e6, 30 * time.Millisecond}, {1e9, time.Millisecond}} {
		perChunk := time.Duration(chunks.Size) * time.Second / time.Duration(path.bytesPerSecond)
		h := holder{window: minWindow}
		for range 200 {
			h.measure(h.window, path.roundTrip, max(path.roundTrip+perChunk, time.Duration(h.window)*perChunk))
		}
		inFlight := time.Duration(h.window) * perChunk
		kit.Check(t, kit.Expect(inFlight >= path.roundTrip+perChunk, "%+v is not filled by %d", path, h.window))
		kit.Check(t, kit.Expect(inFlight <= path.roundTrip*5/4+max(queueFor+perChunk, 2*perChunk), "%+v has a queue with %d", path, h.window))
	}
}

type queue struct {
	schedule
	sources sources
	tickets uint64
}

func newQueue(whole, partial []peer.ID) *queue {
	return &queue{
		schedule: schedule{holders: map[peer.ID]*holder{}},
		sources:  sources{Holders: Holders{Whole: whole, Partial: partial}, suspectUntil: map[peer.ID]time.Time{}},
	}
}

func (q *queue) want() *want {
	q.tickets++
	w := &want{sources: &q.sources, ticket: q.tickets, granted: make(chan grant, 1)}
	q.enqueue(w, now)
	return w
}

// grantee returns the holder that a part has been granted, or "".
func (w *want) grantee() string {
	if len(w.granted) == 0 {
		return ""
	}
	return string((<-w.granted).id)
}

func (q *queue) failAndRetry(w *want, id peer.ID) {
	w.fail(id, Lacking, now)
	q.enqueue(w, now)
	q.release(grant{holder: q.holders[id]}, now)
}

func TestPartsAreSpreadOverTheWholeCopiesInOrder(t *testing.T) {
	q := newQueue([]peer.ID{"a", "b"}, []peer.ID{"c"})
	kit.Equal(t, q.want().grantee()+q.want().grantee()+q.want().grantee()+q.want().grantee(), "abab")
	fifth, sixth := q.want(), q.want()
	kit.Equal(t, fifth.grantee(), "")
	q.release(grant{holder: q.holders["b"]}, now)
	kit.Equal(t, fifth.grantee(), "b")
	kit.Equal(t, sixth.grantee(), "")
}

func TestAPartTriesEachHolderBeforeItTriesOneAgain(t *testing.T) {
	q := newQueue([]peer.ID{"a", "b"}, []peer.ID{"c"})
	w := q.want()
	for _, id := range []peer.ID{"a", "b", "c"} {
		kit.Equal(t, w.grantee(), string(id))
		q.failAndRetry(w, id)
	}
	kit.Equal(t, w.grantee(), "")
	q.dispatch(now.Add(firstRetry))
	kit.Equal(t, w.grantee(), "a")
}

func TestAHolderThatIsSlowOrHasFailedIsPassedOverForAWhile(t *testing.T) {
	q := newQueue([]peer.ID{"slow", "failed", "good"}, nil)
	q.holder("slow", now).took = time.Second
	q.holder("good", now).took = time.Millisecond
	q.sources.suspectUntil["failed"] = now.Add(suspectFor)
	kit.Equal(t, q.want().grantee()+q.want().grantee(), "goodgood")
	first, second := q.want(), q.want()
	kit.Equal(t, first.grantee(), "")
	q.dispatch(now.Add(time.Minute))
	kit.Equal(t, first.grantee()+" "+second.grantee(), "slow failed")
}

func FuzzRequest(f *testing.F) {
	for _, r := range []Request{{}, {Index: 1}, {Identity: chunks.Identity{Size: chunks.MaxDocument}, Index: 63, OfManifest: true}, {Index: 1, OfManifest: true}} {
		f.Add(kit.Must(wire.Append(nil, r.message())))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		if r, err := readRequest(bytes.NewReader(frame)); err == nil {
			kit.Check(t, kit.Expect(r.PartLength() >= 0 && r.PartLength() <= chunks.Size, "%+v has %d bytes", r, r.PartLength()))
		}
	})
}
