package muster_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/memdisk"
)

func isDocument(path string) bool { return strings.Contains(path, "/documents/") }

func TestTheOthersRestoreTheCopiesOfAHolderThatIsGone(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 5, (*node).impatient)
	data := content(20 * chunk)
	holders, others := split(nodes, nodes[0].put(data).Holders)
	holders[0].stop()
	others[0].listing(data, func(d muster.Document) bool { return d.Copies == 2 && len(d.Holders) == 3 })
	holders[1].stop()
	others[0].listing(data, func(d muster.Document) bool { return d.Copies == 2 && len(d.Holders) == 4 })
	for _, n := range others {
		n.gets(data)
	}
}

func TestARollingRestartMovesNoData(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 3, asItIs)
	data := content(4 * chunk)
	holders, others := split(nodes, nodes[0].put(data).Holders)
	for _, n := range nodes {
		n.stop().start()
		whole(t, nodes...)
	}
	holders[0].stop()
	others[0].warns("document-copies", "may be back")
	holders[0].start()
	Equal(t, len(others[0].seesCopies(data, 2).Holders), 2)
	Equal(t, len(others[0].documentFiles()), 0)
	for _, n := range nodes {
		Equal(t, n.Status().Documents.ReceivedBytes, 0)
	}
}

func TestADamagedCopyIsFoundAndRepaired(t *testing.T) {
	t.Parallel()
	data := content(10 * chunk)
	for name, damage := range map[string]func(t *testing.T, path string){
		"rot":            func(t *testing.T, path string) { rot(t, path, 3*chunk) },
		"rot at the end": func(t *testing.T, path string) { rot(t, path, len(data)-1) },
		"manifest":       func(t *testing.T, path string) { rot(t, path+".manifest", 40) },
		"cut short":      func(t *testing.T, path string) { Check(t, os.Truncate(path, chunk)) },
		"added to":       func(t *testing.T, path string) { Check(t, os.Truncate(path, 11*chunk)) },
		"removed":        func(t *testing.T, path string) { Check(t, os.Remove(path)) },
		"folder removed": func(t *testing.T, path string) { Check(t, os.RemoveAll(filepath.Dir(path))) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := keepers(t, 2, func(n *node) *node {
				n.timing.Scrub = 100 * time.Millisecond
				return n.impatient()
			})
			a, b := nodes[0], nodes[1]
			a.put(data)
			path := b.fileOf(data)
			damage(t, path)
			b.warns("document-damaged", hashOf(data))
			b.hasIntact(path, data)
			b.seesCopies(data, 2)
			a.stop()
			b.gets(data)
		})
	}
}

func TestAWipedHolderGetsItsCopiesBack(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 2, asItIs)
	data := content(10 * chunk)
	nodes[0].put(data)
	path := nodes[1].fileOf(data)
	Check(t, os.RemoveAll(nodes[1].stop().cfg.DataDir))
	nodes[1].start().hasIntact(path, data)
}

func TestTwoRottenCopiesMendEachOtherAndAHolderOfWrongBytesIsNamed(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 3, asItIs)
	data := content(20 * chunk)
	holders, others := split(nodes, nodes[0].put(data).Holders)
	// The reader cannot do without the chunks that each has wrong.
	for i := range 20 {
		rot(t, holders[i/10].fileOf(data), i*chunk)
	}
	others[0].gets(data)
	others[0].warns("document-wrong-bytes", hashOf(data))
	for _, n := range holders {
		n.gets(data)
	}
	others[0].listing(data, func(d muster.Document) bool { return d.Copies >= 2 })
}

func TestTheOnlyCopySurvivesTheLossOfItsManifestButIsNeverServedWrong(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 2, (*node).impatient)
	a, b := nodes[0], nodes[1]
	data := content(10 * chunk)
	a.put(data, muster.Copies(1))
	Check(t, os.Remove(a.fileOf(data)+".manifest"))
	a.warns("document-damaged")
	a.seesCopies(data, 1)
	a.gets(data)

	rot(t, a.fileOf(data), 5*chunk)
	for _, n := range []*node{a, b} {
		got, err := n.tryGet(hashOf(data))
		Is(t, err, muster.ErrNoDocument)
		Equal(t, hashOf(got), hashOf(data[:5*chunk]))
	}
	Equal(t, a.warns("document-lost", hashOf(data)).Fault, true)
	Equal(t, b.warns("document-lost", hashOf(data)).Fault, false)

	a.put(data, muster.Copies(1))
	b.gets(data)
}

func TestAReadOutlastsTheRestartOfItsOnlyHolder(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 2, asItIs)
	a, b := nodes[0], nodes[1]
	data, other := content(100*chunk), content(1)
	a.put(other, muster.Copies(1))
	r := Must(b.OpenDocument(Context(t), a.put(data, muster.Copies(1)).Hash))
	defer r.Close()
	start := Must(io.ReadAll(io.LimitReader(r, chunk)))
	a.stop()

	rest := make(chan []byte)
	go func() {
		got, _ := io.ReadAll(r)
		rest <- got
	}()
	b.cannotGet(other, muster.ErrUnreachable)
	a.start()
	Equal(t, hashOf(append(start, <-rest...)), hashOf(data))
}

func TestACopyGoesOnWhereItWasAfterARestart(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"))
	b := plan(t, "b", a.start().address()).start()
	whole(t, a.node, b)
	data := content(100 * chunk)
	a.put(data, muster.Copies(1))

	var reads atomic.Int32
	release := a.stall(func(op memdisk.Op, path string) bool {
		return op == memdisk.Read && isDocument(path) && reads.Add(1) > 81
	})
	done := make(chan error, 1)
	go func() {
		_, err := a.tryPut(data, muster.Copies(2))
		done <- err
	}()
	Eventually(t, func() error {
		return Expect(b.Status().Documents.ReceivedBytes >= 70*chunk, "%+v", b.Status().Documents)
	})
	b.stop()
	Is(t, <-done, muster.ErrUnconfirmed)
	release()

	b.start().seesCopies(data, 2)
	Check(t, Expect(b.Status().Documents.ReceivedBytes <= 40*chunk, "%+v", b.Status().Documents))
}

func TestAHolderThatStallsCostsOnlyTime(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"))
	b := plan(t, "b", a.start().address()).start()
	whole(t, a.node, b)
	data := content(50 * chunk)
	a.put(data, muster.Copies(2))
	c := plan(t, "c", a.address()).start()
	whole(t, a.node, b, c)
	defer a.stall(func(op memdisk.Op, path string) bool { return op == memdisk.Read && isDocument(path) })()
	c.gets(data)
}

func TestAnotherMemberTakesOverFromOneThatCannotMakeItsCopy(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(diskNode) (mend func()){
		"full": func(d diskNode) func() {
			d.medium.Fill(chunk)
			return d.medium.Free
		},
		"stalled": func(d diskNode) func() {
			return d.stall(func(op memdisk.Op, path string) bool { return op == memdisk.Write && isDocument(path) })
		},
		"failing to flush": func(d diskNode) func() {
			d.medium.SetHook(func(op memdisk.Op, path string) error {
				if op == memdisk.Sync && isDocument(path) {
					return syscall.EIO
				}
				return nil
			})
			return func() {}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := plan(t, "a").start()
			b := onDisk(plan(t, "b", a.address()))
			b.timing.Stall = 300 * time.Millisecond
			whole(t, a, b.start())
			defer fault(b)()
			data := content(10 * chunk)
			_, err := a.tryPut(data, muster.Copies(2))
			Is(t, err, muster.ErrUnconfirmed)
			Contains(t, err.Error(), b.id().String()+" has declined")

			c := plan(t, "c", a.address()).start()
			holders, _ := split([]*node{b.node, c}, a.seesCopies(data, 2).Holders)
			Equal(t, holders[0], c)
		})
	}
}

func TestAFullDiskRefusesAPutAndKeepsNothingOfIt(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"))
	a.start()
	data := content(10 * chunk)
	// The disk fills up in the bytes, in the manifest, and in the record of the put.
	for _, room := range []int{3 * chunk, len(data) + 10, len(data) + 10*32 + 10} {
		a.medium.Fill(room)
		_, err := a.tryPut(data)
		Is(t, err, muster.ErrStorage)
		Lacks(t, strings.Join(a.medium.Files(), " "), "/documents/")
		Equal(t, len(Must(a.Documents(Context(t)))), 0)
		Equal(t, a.Status().Documents.PutBytes, 0)
		a.medium.Free()
	}
	a.put(data)
}

func TestEachConfirmedCopySurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"))
	b := onDisk(plan(t, "b", a.start().address()))
	whole(t, a.node, b.start())
	data := content(10*chunk + 1)
	a.put(data, muster.Copies(2))
	both := []diskNode{a, b}
	for _, n := range both {
		n.medium.CutPower(nil)
	}
	for _, n := range both {
		_ = n.Close() // its disk has gone
	}
	for _, n := range both {
		n.disk = n.medium.Mount()
		n.start().gets(data)
		n.stop()
	}
}

func TestWhatAPutThatWasCutOffLeavesIsRemoved(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	other := plan(t, "other").start()
	kept, orphan := content(1), content(2)
	a.put(kept)
	other.put(orphan)
	dir := filepath.Dir(a.stop().fileOf(kept))
	Check(t, os.WriteFile(filepath.Join(dir, filepath.Base(other.fileOf(orphan))), orphan, 0o600))
	Check(t, os.WriteFile(filepath.Join(dir, "X.upload"), orphan, 0o600))

	a.timing.Orphan = 100 * time.Millisecond
	a.start()
	Eventually(t, func() error { return Expect(len(a.documentFiles()) == 2, "%v", a.documentFiles()) })
	a.gets(kept)
}
