package catalog

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
	. "github.com/muster/muster/internal/testkit"
)

var start = time.Unix(1_000_000, 0)

func newCluster(size int) Cluster {
	c := Cluster{Policy: new(access.Policy), Grace: DefaultGrace, Started: start, Now: start.Add(time.Hour), Time: start.Add(time.Hour)}
	for i := range size {
		c.Members = append(c.Members, roster.Member{ID: peer.ID(fmt.Sprintf("m%02d", i)), State: roster.Alive})
	}
	return c
}

// put returns a document that only its putter holds so far.
func put(seed, copies int) Document {
	d := Document{Claims: []Claim{{From: "m00", Put: record.Put{Time: start.UnixNano(), Expires: start.Add(time.Hour * 24).UnixNano(), Copies: copies, Everyone: true}}}}
	d.Hash = sha256.Sum256(fmt.Append(nil, seed))
	return d.with("m00", record.Copy{State: record.Held})
}

func (d Document) with(holder peer.ID, has record.Copy) Document {
	d.Copies = slices.DeleteFunc(slices.Clone(d.Copies), func(c Copy) bool { return c.Holder == holder })
	d.Copies = append(d.Copies, Copy{Holder: holder, Copy: has})
	slices.SortFunc(d.Copies, func(a, b Copy) int { return cmp.Compare(a.Holder, b.Holder) })
	return d
}

// starters returns the members that would each, on their own, start a copy at once.
func (c Cluster) starters(d Document) (ids []peer.ID) {
	for _, m := range c.Members {
		if s := c.Stand(d, m.ID); s.Needed && s.Wait == 0 {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

func TestJustTheMissingCopiesAreMadeAndTheyAreSpreadEvenly(t *testing.T) {
	c := newCluster(10)
	load := map[peer.ID]int{}
	for seed := range 900 {
		d := put(seed, 3)
		starters := c.starters(d)
		Equal(t, len(starters), 2)
		// Whatever a member has heard of the others' progress, it comes to the same answer.
		for _, state := range []record.CopyState{record.Partial, record.Held} {
			for _, id := range c.starters(d.with(starters[1], record.Copy{State: state})) {
				Equal(t, slices.Contains(starters, id), true)
			}
		}
		for _, id := range starters {
			load[id]++
			d = d.with(id, record.Copy{State: record.Held})
		}
		Equal(t, len(c.starters(d)), 0)
	}
	for id, count := range load {
		Check(t, Expect(count > 150 && count < 250, "%s holds %d", string(id), count))
	}
}

func TestAHolderThatIsAwayCountsForItsGrace(t *testing.T) {
	for state, grace := range map[roster.State]time.Duration{roster.Left: 10 * time.Minute, roster.Failed: time.Minute} {
		c := newCluster(3)
		d := put(1, 2).with("m01", record.Copy{State: record.Held})
		c.Members[1].State = state
		c.Members[1].Since = c.Now.Add(time.Second - grace)
		Equal(t, len(c.starters(d)), 0)
		Equal(t, c.Stand(d, "m02").Changes, c.Now.Add(time.Second))

		c.Members[1].Since = c.Now.Add(-grace)
		Equal(t, slices.Equal(c.starters(d), []peer.ID{"m02"}), true)
	}
}

func TestTheNextInLineTakesOverFromOneThatDeclinesOrIsSilent(t *testing.T) {
	c := newCluster(3)
	d := put(1, 2)
	line := c.Place(d, d.Claims[0]).Next
	Equal(t, c.Stand(d, line[1]).Wait, 30*time.Second)
	Equal(t, c.Stand(d.with(line[0], record.Copy{State: record.Partial}), line[1]).Wait > 10*time.Minute, true)

	declined := record.Copy{State: record.Declined, Answers: d.Claims[0].Time}
	d = d.with(line[0], declined)
	Equal(t, slices.Equal(c.starters(d), line[1:]), true)
	// When all have declined, all try again.
	Equal(t, len(c.starters(d.with(line[1], declined))), 2)
}

func TestOnlyThoseThatADocumentIsForHoldItOrCount(t *testing.T) {
	c := newCluster(5)
	c.Members[3].Old = true
	d := put(1, 4).with("m04", record.Copy{State: record.Held})
	d.Claims[0].Everyone = false
	d.Claims[0].For = []peer.ID{"m02", "m03"}
	Equal(t, slices.Equal(c.starters(d), []peer.ID{"m02"}), true)
	Equal(t, c.Place(d, d.Claims[0]).Counted, 1)
}

func TestASecondPutOnlyAddsToTheFirst(t *testing.T) {
	first := &record.Put{Time: 1, Expires: 100, Copies: 3, For: []peer.ID{"b"}}
	merged := Merge(first, record.Put{Time: 2, Expires: 50, For: []peer.ID{"a", "b"}})
	Equal(t, fmt.Sprint(merged.Expires, merged.Copies, merged.Everyone, len(merged.For)), "100 3 false 2")

	afterExpiry := Merge(first, record.Put{Time: 100, Expires: 150, Copies: 1, For: []peer.ID{"a"}})
	Equal(t, fmt.Sprint(afterExpiry.Copies, len(afterExpiry.For)), "1 1")
}

func TestAHolderThatWasRolledBackLeavesTheDocumentShort(t *testing.T) {
	c := newCluster(2)
	c.Members[1].Old = true
	d := put(1, 0)
	Equal(t, c.Place(d, d.Claims[0]).Wanted, 1)
	d = d.with("m01", record.Copy{State: record.Held})
	Equal(t, c.Place(d, d.Claims[0]).Missing(), 1)
}
