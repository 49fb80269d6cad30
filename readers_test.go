package muster_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/readers"
)

func (n *node) commit(name, topic string, cursor muster.Cursor) {
	n.t.Helper()
	Check(n.t, n.CommitReader(Context(n.t), name, topic, cursor))
}

// hasLags waits until the readers are just these, each as name/topic=lag.
func (n *node) hasLags(want ...string) {
	n.t.Helper()
	Eventually(n.t, func() error {
		var got []string
		for _, r := range n.Readers() {
			got = append(got, fmt.Sprintf("%s/%s=%d", r.Name, r.Topic, r.Lag))
		}
		return Expect(slices.Equal(got, want), "the readers are %v, not %v", got, want)
	})
}

func TestANamedReaderResumesFromItsCommitAfterAPowerCut(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t")
	a.start().publish("t", "1", "2")
	Must(a.Publish(t.Context(), "t", []byte("3"), muster.Synced()))
	r := a.read("t", muster.Named("r"))
	a.hasLags("r/t=3")
	a.commit("r", "t", r.expect("1"))
	r.expect("2")

	a.cutPower(func() {})
	a.start().hasLags("r/t=2")
	Equal(t, a.all("t", muster.Named("r"), muster.FromNow()), "2 3")
	a.stop().start().hasLags("r/t=0")

	a.commit("r", "t", muster.Cursor{})
	Equal(t, a.all("t", muster.Named("r")), "1 2 3")
	Check(t, a.RemoveReader(t.Context(), "r"))
	a.stop().start().hasLags()
	Is(t, a.RemoveReader(t.Context(), "r"), muster.ErrNoReader)
}

func TestAMessageIsHandledOnceTheLoopAsksForTheNext(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	a.publish("t", "1", "2", "3")
	for m, err := range a.Subscribe(Context(t), "t", muster.Named("r")) {
		Check(t, err)
		if string(m.Data) == "2" {
			break
		}
	}
	Equal(t, a.all("t", muster.Named("r")), "2 3")
}

func TestANewReadersStartIsKeptBeforeItCommits(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	a.publish("jobs.1", "old", "last")
	a.read("jobs.1", muster.Named("now"), muster.FromNow())
	a.read("jobs.*", muster.Named("last"), muster.Last(1))
	a.stop().start().publish("jobs.1", "new")
	a.publish("jobs.2", "first", "second")
	Equal(t, a.all("jobs.1", muster.Named("now"), muster.FromNow()), "new")
	got := strings.Fields(a.all("jobs.*", muster.Named("last"), muster.Last(1)))
	Equal(t, fmt.Sprint(slices.Sorted(slices.Values(got))), "[first last new second]")
}

func TestAPatternTakesInTopicsThatAppearAnywhereAtAnyTime(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2)
	a, b := nodes[0], nodes[1]
	r := b.read("jobs.*", muster.Named("r"))
	b.hasLags("r/jobs.*=0")
	a.publish("other", "not for it")
	for _, topic := range []string{"jobs.1", "jobs.2", "jobs.1"} {
		a.publish(topic, "in "+topic)
		m := r.next()
		Equal(t, m.Topic+" "+string(m.Data), topic+" in "+topic)
		b.commit("r", "jobs.*", m.Cursor)
	}

	t.Log("the node follows a new topic while the program is away")
	b.stop().start()
	a.publish("jobs.3", "1", "2")
	b.hasLags("r/jobs.1=0", "r/jobs.2=0", "r/jobs.3=2")
	Equal(t, b.all("jobs.*", muster.Named("r")), "1 2")
	Equal(t, len(strings.Fields(a.all("jobs.*", muster.Named("new")))), 8)

	_, err := b.NewReader(t.Context(), "jobs.*")
	Contains(t, err.Error(), "only a named reader")
}

func TestABusyTopicDoesNotStarveTheOthersOfAPattern(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	a.publish("jobs.busy", numbered(1, 100, 100<<10)...)
	r := a.read("jobs.*", muster.Named("r"))
	r.next()
	a.publish("jobs.quiet", "quiet")
	Contains(t, r.next().Topic+r.next().Topic, "jobs.quiet")
}

func TestTheNewerOfTwoProgramsWithOneNameTakesOver(t *testing.T) {
	t.Parallel()
	for _, c := range [][2]string{{"t.1", "t.1"}, {"t.*", "t.*"}, {"t.*", "t.1"}, {"t.1", "*.1"}} {
		a := plan(t, "a").start()
		beside := a.read("other", muster.Named("r"))
		a.publish("t.1", "1")
		older := a.read(c[0], muster.Named("r"))
		older.expect("1")
		ended := make(chan error)
		go func() {
			_, err := older.Next(Context(t))
			ended <- err
		}()
		newer := a.read(c[1], muster.Named("r"))
		Is(t, <-ended, muster.ErrReaderTaken)
		newer.expect("1")
		Is(t, a.CommitReader(t.Context(), older.Lease(), "t.1", older.Cursor()), muster.ErrReaderTaken)
		a.commit(newer.Lease(), "t.1", newer.Cursor())
		a.publish("other", "goes on")
		beside.expect("goes on")

		Check(t, a.RemoveReader(t.Context(), "r"))
		_, err := newer.Next(Context(t))
		Is(t, err, muster.ErrReaderTaken)
		Is(t, a.CommitReader(t.Context(), newer.Lease(), "t.1", newer.Cursor()), muster.ErrReaderTaken)
		a.hasLags()
	}
}

func TestAReaderIsWarnedOfBeforeRetentionOvertakesIt(t *testing.T) {
	t.Parallel()
	a := plan(t, "a")
	a.cfg.RetainBytes = 1 << 20
	a.start().read("t", muster.Named("slow"))
	a.publish("t", numbered(1, 60, 10<<10)...)
	Equal(t, a.warns("reader-behind", "reader slow has a lag of 60").Fault, false)
	Equal(t, a.Readers()[0].Overtaken, 0)

	a.publish("t", numbered(61, 200, 10<<10)...)
	Equal(t, a.warns("reader-overtaken", "slow").Fault, true)
	Equal(t, strings.HasPrefix(a.all("t", muster.Named("slow")), "(gap) "), true)
	a.hasLags("slow/t=0")
}

func TestAReaderIsWarnedOfByAgeToo(t *testing.T) {
	t.Parallel()
	a := plan(t, "a")
	a.cfg.RetainFor = 3 * time.Second
	a.start().read("t", muster.Named("slow"))
	a.publish("t", "1")
	a.warns("reader-behind", "slow")
	a.warns("reader-overtaken", "slow")
}

func TestRejectedMessagesAreNoLag(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	b := plan(t, "b", a.address()).with(rejecting("bad")).start()
	a.publish("t", "good", "bad", "bad")
	Equal(t, b.all("t", muster.Named("r")), "good")
	b.hasLags("r/t=0")
}

func TestAnIdleTopicStaysUntilItsReadersHaveIt(t *testing.T) {
	t.Parallel()
	a := plan(t, "a")
	a.cfg.TopicRules = map[string]muster.TopicRule{"*": {DropWhenIdle: 100 * time.Millisecond}}
	a.start().read("jobs.*", muster.Named("r"))
	a.publish("jobs.1", "1")
	a.read("named", muster.Named("s"))
	a.publish("unread", "1")
	Eventually(t, func() error { return Expect(!a.follows("unread"), "it is not dropped") })
	a.hasLags("r/jobs.1=1", "s/named=0")

	r := a.read("jobs.*", muster.Named("r"))
	a.commit("r", "jobs.1", r.expect("1"))
	a.hasLags("r/jobs.*=0", "s/named=0")
	a.publish("jobs.1", "of a new log")
	r.expect("of a new log")
}

func TestAPlaceThatCannotBeUsedIsNeverGuessed(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(following("t")).start()
	a.publish("t", "1")
	a.publish("u", "1")
	Equal(t, a.all("t", muster.Named("r")), "1")
	for _, topic := range []string{"t", "t*", "unknown"} {
		Is(t, a.CommitReader(t.Context(), "r", topic, a.read("u").expect("1")), muster.ErrCursor)
	}

	Check(t, os.RemoveAll(filepath.Join(a.stop().cfg.DataDir, "topics")))
	_, err := a.start().NewReader(t.Context(), "t", muster.Named("r"))
	Is(t, err, muster.ErrCursor)
	a.warns("reader-lost", "reader r")
	a.commit("r", "t", muster.Cursor{})
	a.hasLags("r/t=0")

	path := filepath.Join(a.stop().cfg.DataDir, "readers.json")
	damaged := bytes.Replace(Must(os.ReadFile(path)), []byte(`"r"`), []byte(`"s"`), 1)
	Check(t, os.WriteFile(path, damaged, 0o600))
	_, err = a.start().NewReader(t.Context(), "t", muster.Named("r"))
	Is(t, err, muster.ErrStorage)
	a.warns("readers-unsaved", "damaged")
	a.stop()
	Equal(t, string(Must(os.ReadFile(path))), string(damaged))
}

func TestAReadersFileOfFormatOneOpens(t *testing.T) {
	t.Parallel()
	a := plan(t, "a")
	stored := `{"version":1,"crc32":2664849137,"readers":{"r":{"patterns":["jobs.*"],"places":{"t":{"Log":1,"Tag":2,"Offset":3}}}}}`
	Check(t, os.WriteFile(filepath.Join(a.cfg.DataDir, "readers.json"), []byte(stored), 0o600))
	a.start().hasLags("r/jobs.*=0", "r/t=0")
	Equal(t, a.Readers()[1].Cursor.String(), "AQAAAAAAAAABAAAAAAAAAAIAAAAAAAAAAw")
}

func TestACommitOnAFullDiskFailsAndIsSavedLater(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t")
	a.start().publish("t", "1")
	cursor := a.read("t", muster.Named("r")).expect("1")
	a.medium.Fill(0)
	Is(t, a.CommitReader(t.Context(), "r", "t", cursor), muster.ErrStorage)
	a.warns("readers-unsaved")
	a.read("t", muster.Named("r"))
	a.medium.Free()
	a.stop().start().hasLags("r/t=0")
}

func TestReadersAreBounded(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t").start()
	for i := range readers.MaxPatterns {
		a.commit("r", fmt.Sprint(i, "*"), muster.Cursor{})
	}
	Is(t, a.CommitReader(t.Context(), "r", "more*", muster.Cursor{}), muster.ErrTooManyReaders)
	for i := range readers.MaxReaders - 1 {
		a.commit(fmt.Sprint(i), "t", muster.Cursor{})
	}
	Is(t, a.CommitReader(t.Context(), "more", "t", muster.Cursor{}), muster.ErrTooManyReaders)
	Is(t, a.CommitReader(t.Context(), "", "t", muster.Cursor{}), muster.ErrInvalid)
}

func TestAProgramThatReconnectsStaysTheOlder(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	older, newer := a.read("t", muster.Named("r")).Lease(), a.read("t", muster.Named("r")).Lease()
	a.stop().start()
	resumed := a.read("t", muster.Named(older))
	a.read("t", muster.Named(newer))
	_, err := resumed.Next(Context(t))
	Is(t, err, muster.ErrReaderTaken)
	_, err = a.NewReader(t.Context(), "t", muster.Named(older))
	Is(t, err, muster.ErrReaderTaken)
	Equal(t, a.read("t", muster.Named(newer)).Lease(), newer)
}

func TestAnIdleTopicWaitsForANodeThatIsAway(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, ruled("*", muster.TopicRule{DropWhenIdle: time.Second}))
	a, b := nodes[0], nodes[1]
	b.read("jobs.*", muster.Named("r"))
	b.stop()
	a.publish("jobs.1", "kept")
	a.publish("other", "dropped")
	Eventually(t, func() error { return Expect(!a.follows("other"), "it is not dropped") })
	Equal(t, b.start().all("jobs.*", muster.Named("r")), "kept")
}

func TestAPatternThatTheInviteRulesOutIsRefused(t *testing.T) {
	t.Parallel()
	a := invitedBy(t, "a", muster.Invitation{Read: []string{"jobs.*"}}).start()
	_, err := a.NewReader(Context(t), "secrets.*", muster.Named("r"))
	Is(t, err, muster.ErrForbidden)
	a.read("*", muster.Named("r"))
}
