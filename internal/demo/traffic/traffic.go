package traffic

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/internal/client"
)

// Traffic is a publisher and a reader at each node. Both ride out the node's
// restarts, as a careful application would: by idempotency key, and by cursor.
type Traffic struct {
	topic string
	pause time.Duration

	mu        sync.Mutex
	nodes     []*node
	readers   []*reader       // of every life, for a wipe must not hide a fault
	begun     map[string]bool // series; anyone may publish to the topic
	confirmed reach
	finishing bool
	errs      []error
}

// node is the traffic at one node, for one life of its data folder.
type node struct {
	api       *client.Client
	series    string
	cancel    context.CancelFunc
	wg        sync.WaitGroup
	published chan struct{}
	reader    *reader
}

// Start publishes at each node with the given pause between messages.
func Start(topic string, pause time.Duration, apis []*client.Client) *Traffic {
	t := &Traffic{topic: topic, pause: pause, begun: map[string]bool{}, confirmed: reach{}, nodes: make([]*node, len(apis))}
	for i, api := range apis {
		t.begin(i, api)
	}
	return t
}

func (t *Traffic) begin(i int, api *client.Client) {
	ctx, cancel := context.WithCancel(context.Background())
	t.mu.Lock()
	defer t.mu.Unlock()
	series := fmt.Sprintf("node%d-life%d", i, len(t.readers))
	n := &node{api: api, series: series, reader: newReader("the reader of " + series), cancel: cancel, published: make(chan struct{})}
	t.nodes[i], t.readers, t.begun[series] = n, append(t.readers, n.reader), true
	n.wg.Go(func() { t.publish(ctx, n) })
	n.wg.Go(func() { t.read(ctx, n) })
}

// Wiped says that node i is down and has lost its data folder. Of what it
// published, only what another node holds is still due.
func (t *Traffic) Wiped(i int) {
	n := t.nodes[i]
	n.cancel()
	n.wg.Wait()
	t.mu.Lock()
	delete(t.confirmed, n.series)
	n.reader.ended = true
	t.mu.Unlock()
	t.begin(i, n.api)
}

func (t *Traffic) publish(ctx context.Context, n *node) {
	defer close(n.published)
	for next := 1; ctx.Err() == nil; time.Sleep(t.pause) {
		body := fmt.Sprint(n.series, " ", next)
		try, cancel := context.WithTimeout(ctx, 2*time.Second)
		_, err := n.api.Publish(try, client.Publication{Topic: t.topic, Body: []byte(body), Key: body})
		cancel()
		if client.Transient(err) {
			continue
		} else if err != nil {
			t.fail(err)
			return
		}
		t.mu.Lock()
		t.confirmed[n.series] = next
		done := t.finishing
		t.mu.Unlock()
		if next++; done {
			return
		}
	}
}

func (t *Traffic) read(ctx context.Context, n *node) {
	record := func(line client.Line) error {
		t.mu.Lock()
		defer t.mu.Unlock()
		if line.Type == "gap" {
			n.reader.gaps++
			return nil
		}
		series, digits, _ := strings.Cut(string(line.Data), " ")
		if number, err := strconv.Atoi(digits); err == nil && t.begun[series] {
			n.reader.got(series, number)
		}
		return nil
	}
	// Follow gives up only if it has never been live, so nothing is read twice.
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if err := n.api.Follow(ctx, client.Subscription{Topic: t.topic, Line: record}); !client.Transient(err) {
			t.fail(err)
			return
		}
	}
}

func (t *Traffic) fail(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.errs = append(t.errs, err)
}

// Tally checks what has arrived so far.
func (t *Traffic) Tally() Tally {
	t.mu.Lock()
	defer t.mu.Unlock()
	return check(t.readers, dueTo(t.readers, t.confirmed))
}

// patience is how long the traffic may stand still. There is no limit on the
// whole wait, since a wiped node has the whole run to read again.
const patience = 20 * time.Second

// Await waits, under traffic, until each reader has all that is due now. The
// error says who is missing what, or what else is not clean.
func (t *Traffic) Await(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	due := dueTo(t.readers, t.confirmed)
	tally := check(t.readers, due)
	for moved := time.Now(); tally.Lost > 0 && time.Since(moved) < patience && ctx.Err() == nil; {
		t.mu.Unlock()
		time.Sleep(20 * time.Millisecond)
		t.mu.Lock()
		before := tally.Lost
		if tally = check(t.readers, due); tally.Lost < before {
			moved = time.Now()
		}
	}
	if tally.Clean() {
		return errors.Join(t.errs...)
	}
	lines := []string{tally.String()}
	for _, r := range t.readers {
		lines = append(lines, r.lacks(due)...)
	}
	return errors.Join(errors.New(strings.Join(lines, "\n")), errors.Join(t.errs...))
}

// Finish has each node publish once more, awaits all, and ends the traffic.
func (t *Traffic) Finish(ctx context.Context) (Tally, error) {
	defer t.Stop()
	t.mu.Lock()
	t.finishing = true
	t.mu.Unlock()
	last, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, n := range t.nodes {
		select {
		case <-n.published:
		case <-last.Done():
			t.fail(fmt.Errorf("the node at %s takes no messages", n.api.Address))
		}
	}
	for {
		// A reader may get more than was due, from a publisher that was wiped.
		err := t.Await(ctx)
		if tally := t.Tally(); err != nil || tally.Clean() {
			return tally, err
		}
	}
}

// Stop ends the traffic.
func (t *Traffic) Stop() {
	for _, n := range t.nodes {
		n.cancel()
		n.wg.Wait()
	}
}
