package muster_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func smallLog(c *muster.Config) { c.RetainBytes, c.Topics = 32<<10, []string{"t"} }

func copyFolder(t *testing.T, from string) string {
	to := t.TempDir()
	Check(t, os.CopyFS(to, os.DirFS(from)))
	return to
}

func TestACursorResumesAcrossRestarts(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, following("t"))
	a, b := nodes[0], nodes[1]
	Must(a.PublishBatch(Context(t), "t", batchOf(numbered(1, 10, 0))))
	text := b.read("t").expect(numbered(1, 4, 0)...).String() // in the middle of a batch
	b.stop()
	a.publish("t", numbered(11, 20, 0)...)
	var cursor muster.Cursor
	Check(t, cursor.UnmarshalText([]byte(text)))
	b.start().read("t", muster.After(cursor)).expect(numbered(5, 20, 0)...)

	_, err := a.NewReader(Context(t), "t", muster.After(cursor))
	Is(t, err, muster.ErrCursor)
	Is(t, cursor.UnmarshalText([]byte("nonsense")), muster.ErrCursor)
}

// accountFor reads from number next to last, and returns how many came in gaps.
func (r reader) accountFor(next, last uint64) (missed uint64) {
	r.t.Helper()
	for next <= last {
		m := r.next()
		if m.Gap == nil {
			m.Gap = &muster.Gap{First: m.Seq, Last: m.Seq}
		} else {
			missed += m.Gap.Last - m.Gap.First + 1
		}
		Equal(r.t, m.Gap.First, next)
		next = m.Gap.Last + 1
	}
	return missed
}

func (n *node) trimmedTo(bytes int64) {
	n.t.Helper()
	Eventually(n.t, func() error { return Expect(n.topic("t").LogBytes <= bytes, "%+v", n.topic("t")) })
}

func TestWhatRetentionDroppedIsAGapWithExactNumbers(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, smallLog)
	a, b := nodes[0], nodes[1]
	a.publish("t", numbered(1, 7, 200)...)
	here, there := a.read("t").expect(numbered(1, 7, 200)...), b.read("t").expect(numbered(1, 7, 200)...)
	b.stop().cfg.RetainBytes = 0
	a.publish("t", numbered(8, 500, 200)...)
	a.trimmedTo(32 << 10)
	retained := a.stop().start().topic("t").Retained

	Equal(t, a.read("t", muster.After(here)).accountFor(8, 500), 493-retained)
	Equal(t, b.start().read("t", muster.After(there)).accountFor(8, 500), 493-retained)
	Equal(t, b.topic("t").Missed, 493-retained)
	b.warns("gap", "messages 8 to")
	Equal(t, a.read("t").next().Seq, 501-retained) // the oldest retained, with no gap before it
}

func TestAGapAtTheStartOfAnEpochIsReportedToo(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, smallLog)
	a, b := nodes[0], nodes[1]
	a.publish("t", "1")
	b.read("t").expect("1")
	b.stop()
	a.stop().start().publish("t", numbered(1, 500, 200)...)
	a.trimmedTo(32 << 10)
	b.start().warns("gap", "messages 1 to")
}

func TestACursorOfAnotherTopicIsRefused(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	_, err := a.NewReader(t.Context(), "t", muster.After(Must(a.NewReader(t.Context(), "other")).Cursor()))
	Is(t, err, muster.ErrCursor)
}

func TestAStreamThatExpiredWholeIsAGapAndIsNeverTakenAgain(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(func(c *muster.Config) { c.RetainFor = 200 * time.Millisecond }).start()
	keeper := plan(t, "keeper", a.address()).with(following("t")).start()
	keeper.publish("t", "1", "2", "3")
	cursor := a.read("t").expect("1", "2", "3")
	a.trimmedTo(0)
	keeper.stop()

	late := plan(t, "late", a.stop().start().address()).start()
	gap := late.read("t").next()
	Equal(t, fmt.Sprint(gap.From, gap.Gap), fmt.Sprint(keeper.id(), &muster.Gap{First: 1, Last: 3}))

	// The keeper's longer retention brings nothing round again.
	r := a.read("t", muster.After(cursor))
	keeper.start().publish("t", "4")
	r.expect("4")
}

func TestAWipedOrRestoredFolderNeverMakesANewMessageLookOld(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, following("t"))
	a, b := nodes[0], nodes[1]
	r := a.read("t")
	b.publish("t", "1")
	r.expect("1")
	backup := copyFolder(t, b.stop().cfg.DataDir)
	b.start().publish("t", "2")
	r.expect("2")
	cursor := b.read("t").expect("1", "2")

	b.stop().cfg.DataDir = backup
	b.now = func() time.Time { return time.Now().Add(-time.Hour) }
	b.start().publish("t", "after a restore", "and more")
	r.expect("after a restore", "and more")
	_, err := b.NewReader(Context(t), "t", muster.After(cursor))
	Is(t, err, muster.ErrCursor)

	b.stop().cfg.DataDir = t.TempDir()
	b.start().publish("t", "after a wipe")
	r.expect("after a wipe")
	Eventually(t, func() error { return Expect(b.topic("t").Retained == 5, "it has not got its own old messages back") })
}

// spoil changes the stored bytes of one message.
func (n *node) spoil(body string) {
	for _, path := range Must(filepath.Glob(filepath.Join(n.cfg.DataDir, "topics/*/*.log"))) {
		if data := Must(os.ReadFile(path)); bytes.Contains(data, []byte(body)) {
			data[bytes.Index(data, []byte(body))] ^= 0x80
			Check(n.t, os.WriteFile(path, data, 0o600))
			return
		}
	}
	n.t.Fatalf("%q is not stored", body)
}

func TestDamageIsFetchedAgainIntoItsOldPlace(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, following("t"))
	a, b := nodes[0], nodes[1]
	bodies := numbered(1, 20, 40)
	a.publish("t", bodies...)
	cursor := b.read("t").expect(bodies[:15]...)
	b.stop().spoil(bodies[9])
	b.start().read("t").expect(bodies...)
	b.warns("log-damaged", "messages 10 to 10")
	b.read("t", muster.After(cursor)).expect(bodies[15:]...)

	// A peer that asks for the damaged part sets the repair off too.
	a.stop().spoil(bodies[4])
	plan(t, "c", a.start().address()).start().read("t").expect(bodies...)
	a.read("t").expect(bodies...)
}

func TestDamageThatNobodyCanMendCostsOnlyThatPart(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	bodies := numbered(1, 20, 40)
	a.publish("t", bodies...)
	a.stop().spoil(bodies[9])
	Equal(t, a.start().read("t").accountFor(1, 20), 1)
}

func TestAReaderWaitsOnceForMuchDamage(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	bodies := numbered(1, 100, 40)
	a.publish("t", bodies...)
	a.stop()
	for _, body := range bodies[:99] {
		a.spoil(body)
	}
	r := a.start().read("t")
	Equal(t, r.next().Gap.First, 1)
	Equal(t, a.topic("t").Missed, 99)
}

func TestWhatIsPublishedAfterASubscribeIsNeverSkippedInSilence(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(smallLog).start()
	r := a.read("t")
	a.publish("t", numbered(1, 500, 200)...)
	a.trimmedTo(32 << 10)
	Equal(t, r.accountFor(1, 500) > 0, true)
}

func snapshot(dir string) (listing string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(path)
		listing += fmt.Sprintln(path, Must(entry.Info()).ModTime(), string(data))
		return nil
	})
	return listing
}

func TestAFolderThatCannotBeUsedIsLeftUntouched(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(func(c *muster.Config) { c.Key = nil }).start()
	id := a.ID()
	a.publish("t", "1")
	_, err := muster.Start(t.Context(), a.cfg)
	Is(t, err, muster.ErrLocked)
	Equal(t, a.stop().start().ID(), id)
	a.stop()
	Equal(t, Must(os.Stat(filepath.Join(a.cfg.DataDir, "key"))).Mode().Perm(), 0o600)

	for file, c := range map[string][2]string{"format.json": {`{"version":2}`, "newer version"}, "key": {"CAESQ", "is damaged"}} {
		cfg := a.cfg
		cfg.DataDir = copyFolder(t, a.cfg.DataDir)
		Check(t, os.WriteFile(filepath.Join(cfg.DataDir, file), []byte(c[0]), 0o600))
		before := snapshot(cfg.DataDir)
		_, err = muster.Start(t.Context(), cfg)
		Contains(t, fmt.Sprint(err), c[1])
		Equal(t, snapshot(cfg.DataDir), before)
	}
}
