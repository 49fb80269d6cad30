package muster_test

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/memdisk"
)

func (n *node) set(key, data string, options ...muster.ValueOption) {
	n.t.Helper()
	Check(n.t, n.SetValue(Context(n.t), key, []byte(data), options...))
}

func pairs(values iter.Seq[muster.Value]) string {
	var all []string
	for v := range values {
		all = append(all, v.Key+"="+string(v.Data))
	}
	return strings.Join(all, " ")
}

func (n *node) values() string { return pairs(Must(n.Values(Context(n.t), ""))) }

func (n *node) has(want string) {
	n.t.Helper()
	Eventually(n.t, func() error { return Expect(n.values() == want, "%s has %q, not %q", n.cfg.Name, n.values(), want) })
}

func TestValuesAreSetWatchedDeletedAndExpire(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2)
	a, b := nodes[0], nodes[1]
	a.set("config/limit", "10")
	a.set("other", "")
	b.has("config/limit=10 other=")
	Equal(t, Must(b.Value(t.Context(), "config/limit")).From, a.id())

	current, changes, err := b.WatchValues(Context(t), "config/")
	Check(t, err)
	Equal(t, pairs(current), "config/limit=10")
	next, stop := iter.Pull2(changes)
	defer stop()
	change := func() string {
		v, err, _ := next()
		return fmt.Sprintf("%s=%s %t %v", v.Key, v.Data, v.Deleted, err)
	}
	a.set("other", "x")
	Check(t, a.DeleteValue(t.Context(), "config/limit"))
	Equal(t, change(), "config/limit= true <nil>")
	_, err = b.Value(t.Context(), "config/limit")
	Is(t, err, muster.ErrNoValue)

	b.set("config/lease", "b", muster.TTL(50*time.Millisecond))
	Equal(t, change(), "config/lease=b false <nil>")
	Equal(t, change(), "config/lease= true <nil>")
	a.has("other=x")
	b.stop()
	Equal(t, change(), "= false "+muster.ErrClosed.Error())
	Is(t, b.SetValue(t.Context(), "k", nil), muster.ErrClosed)
}

func TestValuesThatAreRefused(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	for _, key := range []string{"", "two\nlines", "\xff", strings.Repeat("k", 513)} {
		Is(t, a.SetValue(t.Context(), key, nil), muster.ErrInvalid)
	}
	Is(t, a.SetValue(t.Context(), "k", nil, muster.TTL(0)), muster.ErrInvalid)
	Is(t, a.SetValue(t.Context(), "k", make([]byte, muster.MaxValueBytes+1)), muster.ErrTooLarge)
	Equal(t, a.values(), "")

	data := make([]byte, muster.MaxValueBytes)
	Check(t, a.SetValue(t.Context(), "k", data))
	data[0] = 1
	Must(a.Value(t.Context(), "k")).Data[1] = 1
	Equal(t, slices.Max(Must(a.Value(t.Context(), "k")).Data), 0)
}

func TestANodeIsReadyOnlyOnceItHasTheValues(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	for i := range 200 {
		a.set(fmt.Sprint(i), strings.Repeat("x", 32<<10))
	}
	b := plan(t, "b", a.address()).start()
	Check(t, b.WaitReady(Context(t)))
	Equal(t, b.Status().Values, 200)
}

func TestANewNodeThatIsAloneDoesNotSayThatThereIsNoValue(t *testing.T) {
	t.Parallel()
	a := plan(t, "a")
	b := plan(t, "b", a.address()).start()
	_, err := b.Value(Context(t), "k")
	Is(t, err, muster.ErrNotReady)
	b.set("early", "b")
	b.stop().log.Await(t, "no peer confirmed the last changes to the values")
	_, err = b.start().Value(Context(t), "k")
	Is(t, err, muster.ErrNotReady)
	_, err = b.CallAny(Context(t), "price", nil)
	Is(t, err, muster.ErrNotReady)

	a.start().set("k", "a")
	whole(t, a, b)
	b.has("early=b k=a")
	Lacks(t, a.stop().log.String(), "no peer confirmed")
	Equal(t, b.stop().start().values(), "early=b k=a")
}

func TestTheLaterWriteWinsOnEitherSideOfASplit(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, func(c *muster.Config) { c.MinPeers = -1 })
	a, b := nodes[0], nodes[1]
	b.stop()
	a.set("b is later", "a")
	a.set("deleted unseen", "a")
	a.stop()
	b.start().set("b is later", "b")
	b.set("a is later", "b")
	Check(t, b.DeleteValue(t.Context(), "deleted unseen"))
	b.stop()
	a.start().set("a is later", "a")
	b.start()
	a.has("a is later=a b is later=b")
	b.has("a is later=a b is later=b")
}

func TestAValueOutlastsAPowerCutAndAFailingDiskIsToldOf(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"))
	a.start().set("k", "confirmed")
	a.cutPower(func() {})
	Equal(t, a.start().values(), "k=confirmed")

	a.medium.SetHook(func(op memdisk.Op, _ string) error {
		if op == memdisk.Sync {
			return syscall.EIO
		}
		return nil
	})
	Is(t, a.SetValue(Context(t), "k", []byte("unsaved")), muster.ErrStorage)
	a.warns("storage-failing", "members and values")
	a.medium.SetHook(nil)
	Eventually(t, func() error { return Expect(len(a.Status().Warnings) == 0, "%v", a.Status().Warnings) })
	a.cutPower(func() {})
	Equal(t, a.start().values(), "k=unsaved")

	t.Log("a file that cannot be read is not taken for an empty one")
	a.stop().disk = a.medium.Mount()
	a.medium.SetHook(func(op memdisk.Op, path string) error {
		return map[bool]error{true: syscall.EIO}[op == memdisk.Read && strings.Contains(path, "directory")]
	})
	_, err := a.start().Value(Context(t), "k")
	Equal(t, errors.Is(err, muster.ErrNotReady) && !a.Ready(), true)
	a.medium.SetHook(nil)
	Check(t, a.WaitReady(Context(t)))
	Equal(t, a.values(), "k=unsaved")
}

func TestDamagedValuesComeBackFromAPeer(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2)
	a, b := nodes[0], nodes[1]
	b.set("k", "the value")
	b.stop()
	path := Must(filepath.Glob(b.cfg.DataDir + "/directory/*"))[0]
	Check(t, os.WriteFile(path, []byte(strings.Replace(string(Must(os.ReadFile(path))), "the value", "the valve", 1)), 0o600))
	a.stop()
	Equal(t, b.start().warns("directory-damaged").Fault, true)
	whole(t, a.start(), b)
	Equal(t, b.warns("directory-damaged").Fault, false)
	Equal(t, b.values(), "k=the value")

	t.Log("they do not go along to another cluster")
	b.stop().cfg.Cluster, b.cfg.Seeds = "another", nil
	Equal(t, b.start().values(), "")
}

// The folder has a member that has left, a value that was replaced, one that was deleted, and their graves.
func TestAStoredDirectoryOpens(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(func(c *muster.Config) { c.DataDir = copyFolder(t, "testdata/directory-1") }).start()
	Equal(t, a.values(), "config/limit=20")
	Equal(t, names(a.Members(muster.WithTag("role", "api"))), "writer")
	Equal(t, len(a.Status().Warnings), 0)
}
