package directory

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/internal/directory/record"
	. "github.com/muster/muster/internal/testkit"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

var equalValues = flag.Int("values", 5000, "how many equal values the two nodes have that differ in one")

func TestTheCostOfAgreeingFollowsTheDifference(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := plan(t, "a").start(), plan(t, "b").start()
		a.fill(*equalValues)
		connect(a, b)
		synctest.Wait()
		Equal(t, b.Stats().Keys, *equalValues)
		whole := a.sent.Swap(0) + b.sent.Swap(0)

		a.peers[b]()
		time.Sleep(time.Second)
		a.set("key/7", "another")
		connect(a, b)
		time.Sleep(time.Second)
		Equal(t, b.get("key/7"), "another")
		Equal(t, a.Digests(), b.Digests())
		sent := a.sent.Load() + b.sent.Load()
		t.Logf("%d values took %d bytes to copy, and one that differs %d bytes to find and copy", *equalValues, whole, sent)
		Equal(t, sent < 10_000, true)
	})
}

func TestANewNodePullsEachRecordOnceHoweverManyPeersHaveIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := plan(t, "first").start()
		first.fill(4000)
		holders := []*node{first}
		for i := range 3 {
			holders = append(holders, plan(t, fmt.Sprint(i)).start())
			connect(first, holders[i+1])
		}
		time.Sleep(time.Minute)
		once := first.sent.Load() / 3

		newcomer := plan(t, "newcomer").start()
		for _, n := range holders {
			n.sent.Store(0)
			connect(n, newcomer)
		}
		time.Sleep(5 * time.Second)
		Equal(t, newcomer.Waiting(), "")
		Equal(t, newcomer.Stats().Keys, 4000)
		var sent int64
		for _, n := range holders {
			sent += n.sent.Load()
		}
		Equal(t, sent < once*3/2, true)
	})
}

func TestADeletedValueStaysAwayLongAfterItsDeletionIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, away := plan(t, "a").start(), plan(t, "away").start()
		connect(a, away)
		a.set("deleted", "old")
		away.set("rewritten", "old")
		a.set("kept", "old")
		time.Sleep(time.Second)
		away.stop()

		a.set("deleted", "newer")
		Check(t, a.Delete(t.Context(), "deleted"))
		Check(t, a.Delete(t.Context(), "rewritten"))
		time.Sleep(29 * day)
		Equal(t, a.Stats().Deletions, 2)
		time.Sleep(2 * day)
		Equal(t, a.Stats().Deletions, 0)
		a.set("rewritten", "new")

		// Only a node that never saw the deletions is left to meet the one that was away.
		fresh := plan(t, "fresh").start()
		connect(a, fresh)
		time.Sleep(time.Second)
		a.stop()
		fresh.stop()
		connect(fresh.start(), away.start())
		time.Sleep(time.Second)
		for _, n := range []*node{fresh, away} {
			Equal(t, n.get("deleted")+" "+n.get("rewritten")+" "+n.get("kept"), "none new old")
		}
	})
}

func TestKeysThatComeAndGoLeaveLittleBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := plan(t, "a")
		a.limits.Deletions = 100
		a.start()
		for i := range 8000 {
			Check(t, a.Set(t.Context(), fmt.Sprint("job/", i), make([]byte, 500), time.Second))
			time.Sleep(20 * time.Millisecond)
		}
		time.Sleep(5 * time.Second)
		Equal(t, a.Stats().Keys, 0)
		Equal(t, a.Stats().Deletions <= 100, true)
		Equal(t, len(a.disk.Content(a.storage.file.Path)) < 2*spareBytes, true)
	})
}

func TestAClockThatIsAYearAheadWinsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, wrong := plan(t, "a").start(), plan(t, "b").start(), plan(t, "wrong")
		wrong.skew = year
		wrong.start().set("written alone", "wrong")
		connect(a, b)
		connect(a, wrong)
		connect(b, wrong)
		time.Sleep(time.Second)

		t.Log("a later write beats the one that it made alone")
		a.set("written alone", "a")
		Check(t, a.Set(t.Context(), "lease", []byte("held"), time.Hour))
		time.Sleep(time.Second)
		Equal(t, wrong.get("written alone"), "a")
		Equal(t, wrong.get("lease"), "held")

		t.Log("it has learned the time, so even a write that nobody saw is beaten by a later one")
		wrong.peers[a]()
		wrong.peers[b]()
		wrong.set("in a split", "wrong")
		time.Sleep(time.Second)
		a.set("in a split", "a")

		t.Log("alone for long, it takes a value for expired, but does not bury it")
		time.Sleep(30 * time.Minute)
		Equal(t, wrong.get("lease"), "none")
		connect(a, wrong)
		connect(b, wrong)
		time.Sleep(time.Minute)
		Equal(t, wrong.get("in a split")+" "+wrong.get("lease")+" "+b.get("lease"), "a held held")
	})
}

func TestTheLimitsRefuseGrowthAndBothSidesOfASplitFit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := plan(t, "a"), plan(t, "b")
		for _, n := range []*node{a, b} {
			n.limits.Keys, n.limits.ValueBytes = 2, 100
			n.start().set(n.name+"1", "x")
			n.set(n.name+"2", "x")
		}
		err := a.Set(t.Context(), "a3", nil, 0)
		Is(t, err, ErrFull)
		Contains(t, err.Error(), "the limit is 2")
		Is(t, a.Set(t.Context(), "a1", make([]byte, 100), 0), ErrFull)

		connect(a, b)
		time.Sleep(time.Second)
		Equal(t, a.Stats().Keys, 4)
		a.set("b1", "y")
		for _, key := range []string{"a1", "a2", "b2"} {
			Check(t, a.Delete(t.Context(), key))
		}
		a.set("a3", "x")
	})
}

func TestAWatcherThatFallsBehindEndsWithTheTruth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := plan(t, "a").start()
		a.set("w/deleted", "old")
		current, watcher, err := a.Watch(t.Context(), "w/")
		Check(t, err)
		Equal(t, len(current), 1)

		Check(t, a.Delete(t.Context(), "w/deleted"))
		a.set("other", "x")
		for i := range watchChanges {
			a.set("w/counter", fmt.Sprint(i))
			a.set(fmt.Sprint("w/passing", i), "x")
			Check(t, a.Delete(t.Context(), fmt.Sprint("w/passing", i)))
		}
		Equal(t, len(watcher.queue) <= watchChanges, true)
		a.set("w/end", "x")
		values := map[string]string{"w/deleted": "old"}
		for values["w/end"] == "" {
			change := Must(watcher.Next(t.Context()))
			values[change.Record.Key] = string(valueOf(change.Record).Data)
			if change.Deleted {
				delete(values, change.Record.Key)
			}
		}
		Equal(t, fmt.Sprint(values), fmt.Sprintf("map[w/counter:%d w/end:x]", watchChanges-1))
	})
}

func TestARecordOfAnotherClusterIsRefusedAndItsSenderNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := plan(t, "a").start(), plan(t, "b").start()
		b.monitor.Lock()
		foreign := record.Signer{Cluster: "other", ID: ID("a"), Key: KeyOf("a")}
		b.put(Must(foreign.Sign("forged", record.Version{Time: 1}, &record.Value{Data: []byte("x")})), origin{})
		b.monitor.Unlock()
		b.set("sound", "x")
		connect(a, b)
		time.Sleep(time.Second)
		Equal(t, a.get("forged")+" "+a.get("sound"), "none x")
		Equal(t, strings.HasPrefix(a.troubles.String(), TroubleRecord+" "+ID("b").String()), true)
	})
}
