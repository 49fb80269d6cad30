//go:build lab && linux

package lab

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/lab/promise"
)

// watch runs publishers and readers on a site with disks, and keeps the book of the four
// promises. Nodes are started and killed through it, so that the book knows.
type watch struct {
	*site
	posts map[*node]*post

	mu   sync.Mutex
	book *promise.Book

	values    valueBook
	documents documentBook
}

// post is the publishers and readers at one node.
type post struct {
	index   int
	callers []caller
	mark    bookmark

	// Its goroutines run while the node does.
	ctx    context.Context
	cancel context.CancelFunc // nil while the node is down
	wg     sync.WaitGroup
}

// newWatch starts the nodes, each with the callers that are given for it.
func newWatch(s *site, callersAt func(i int) []caller) *watch {
	w := &watch{site: s, posts: map[*node]*post{}, book: promise.New(len(s.nodes), time.Now)}
	w.values.keys = map[string]*keyHistory{}
	for i, n := range s.nodes {
		w.posts[n] = &post{index: i, callers: callersAt(i), mark: bookmark{reader: w.book.Reader(i)}}
	}
	s.t.Cleanup(func() {
		for _, p := range w.posts {
			p.halt()
		}
		s.t.Log(w.book.Figures)
		if len(w.book.Breaches) > 0 {
			s.t.Error(strings.Join(w.book.Breaches, "\n"))
		}
	})
	w.revive()
	whole(s.t, s.nodes...)
	w.awaitRealLinks()
	return w
}

// note runs f with the book to itself.
func (w *watch) note(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// tell tells the book something about a node.
func (w *watch) tell(event func(i int), n *node) { w.note(func() { event(w.posts[n].index) }) }

func (w *watch) figures() promise.Figures {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.book.Figures
}

// stopIfBroken ends the test once a promise is broken, while the logs still show why.
func (w *watch) stopIfBroken() {
	broken := false
	w.note(func() { broken = len(w.book.Breaches) > 0 })
	if broken {
		w.t.FailNow()
	}
}

func (p *post) halt() {
	if p.cancel != nil {
		p.cancel()
		p.wg.Wait()
		p.cancel = nil
	}
}

// beginNewSeries gives up the messages that were under way. The node may have lost
// their keys, and then a retry would rightly publish them twice.
func (p *post) beginNewSeries() {
	for i := range p.callers {
		p.callers[i].pending = nil
	}
}

func (w *watch) isDown(n *node) bool { return w.posts[n].cancel == nil }

// revive starts each node that is down.
func (w *watch) revive() {
	for _, n := range w.nodes {
		if w.isDown(n) {
			w.start(n)
		}
	}
}

func (w *watch) start(n *node) {
	p := w.posts[n]
	damaged := false
	w.note(func() { damaged = w.book.Started(p.index) })
	n.start()
	n.id.Store(n.status().ID)
	p.ctx, p.cancel = context.WithCancel(w.t.Context())
	if damaged {
		p.beginNewSeries()
		w.reread(n)
	}
	for i := range p.callers {
		p.wg.Go(func() { w.publish(p.ctx, promise.Lane{Node: p.index, Caller: i}, &p.callers[i]) })
	}
	p.wg.Go(func() { w.read(p.ctx, n, &p.mark) })
	p.wg.Go(func() { w.poll(p.ctx, p.index) })
	p.wg.Go(func() { w.writeValues(p.ctx, n) })
	p.wg.Go(func() { w.watchValues(p.ctx, n) })
	p.wg.Go(func() { w.putDocuments(p.ctx, n) })
	p.wg.Go(func() { w.getDocuments(p.ctx, n) })
}

// reread has a new reader go through a node's log, which also brings damage to light.
func (w *watch) reread(n *node) *bookmark {
	p := w.posts[n]
	mark := &bookmark{once: true}
	w.note(func() { mark.reader = w.book.NewReader(p.index) })
	p.wg.Go(func() { w.read(p.ctx, n, mark) })
	return mark
}

func (w *watch) kill(nodes ...*node) {
	for _, n := range nodes {
		w.tell(w.book.Unlinked, n)
	}
	killAll(nodes...)
	for _, n := range nodes {
		w.posts[n].halt()
	}
}

// cutPower takes the power from some nodes at the same moment.
func (w *watch) cutPower(nodes ...*node) {
	w.kill(nodes...)
	found := map[int][]int{}
	for _, n := range nodes {
		n.disk.CutPower()
		w.posts[n].beginNewSeries()
		found[w.posts[n].index] = n.bodiesOnDisk()
	}
	w.note(func() { w.book.Cut(found) })
}

// wiped notes that a node which is down has lost its log.
func (w *watch) wiped(n *node) {
	p := w.posts[n]
	p.beginNewSeries()
	w.values.wiped(n)
	w.documents.wiped(n)
	w.note(func() {
		w.book.Wiped(p.index)
		p.mark = bookmark{reader: w.book.Reader(p.index)}
	})
}

// awaitRealLinks waits until each node gets an answer from each other. A count
// of peers would include connections whose death is not yet noticed.
func (w *watch) awaitRealLinks() {
	Eventually(w.t, func() error {
		for _, n := range w.nodes {
			for _, other := range w.nodes {
				_, err := n.API.Request(w.t.Context(), other.status().ID.String(), "ping", nil, 200*time.Millisecond)
				if err != nil {
					return fmt.Errorf("%s to %s: %w", n.Name, other.Name, err)
				}
			}
		}
		return nil
	})
	w.note(w.book.Linked)
}

// awaitMessages waits until so many more publishes have been confirmed.
func (w *watch) awaitMessages(count int) {
	w.t.Helper()
	goal := w.figures().Messages + count
	w.awaitNone(func() (int, string) { return goal - w.book.Figures.Messages, "publishes are not confirmed" })
}

// awaitNone waits until a count, which is taken from the book, has fallen to 0. It gives
// up only if the count stands still, since a wiped node has the whole run to fetch again.
func (w *watch) awaitNone(count func() (int, string)) {
	w.t.Helper()
	least, moved := 0, time.Time{}
	for ; ; time.Sleep(100 * time.Millisecond) {
		w.stopIfBroken()
		left, what := 0, ""
		w.note(func() { left, what = count() })
		switch {
		case left <= 0:
			return
		case moved.IsZero() || left < least:
			least, moved = left, time.Now()
		case time.Since(moved) > Patience:
			for _, n := range w.nodes {
				status := n.status()
				w.t.Logf("%s: %+v %+v", n.Name, status.Topics, status.Warnings)
			}
			w.t.Fatalf("stuck with %d to go: %s", left, what)
		}
	}
}

// audit reads every log anew, and waits until each lasting reader has all that was
// found. No fault may be in force. It returns how long that took.
func (w *watch) audit() time.Duration {
	w.t.Helper()
	start := time.Now()
	var marks []*bookmark
	for _, n := range w.nodes {
		marks = append(marks, w.reread(n))
	}
	var readers []*promise.Reader
	for i, mark := range marks {
		w.awaitNone(func() (int, string) {
			return mark.reader.Ahead(), "a new reader of " + w.nodes[i].Name + " does not catch up"
		})
		readers = append(readers, mark.reader)
	}
	w.note(func() { w.book.CheckKept(readers) })
	w.awaitNone(func() (int, string) { return w.book.Owed(readers) })
	w.auditValues()
	w.auditDocuments()
	return time.Since(start)
}
