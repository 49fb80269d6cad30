package traffic

import (
	"context"
	"errors"
	"fmt"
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
	lives     int
	confirmed map[string]int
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
	items     []Item
	gaps      int
}

// Start publishes at each node with the given pause between messages.
func Start(topic string, pause time.Duration, apis []*client.Client) *Traffic {
	t := &Traffic{topic: topic, pause: pause, confirmed: map[string]int{}, nodes: make([]*node, len(apis))}
	for i, api := range apis {
		t.begin(i, api)
	}
	return t
}

func (t *Traffic) begin(i int, api *client.Client) {
	ctx, cancel := context.WithCancel(context.Background())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lives++
	n := &node{api: api, series: fmt.Sprint("series", t.lives), cancel: cancel, published: make(chan struct{})}
	t.nodes[i] = n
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
			n.gaps++
			return nil
		}
		var item Item
		if _, err := fmt.Sscan(string(line.Data), &item.Series, &item.N); err == nil {
			n.items = append(n.items, item)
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
	var readers [][]Item
	gaps := 0
	for _, n := range t.nodes {
		readers, gaps = append(readers, n.items), gaps+n.gaps
	}
	tally := Check(t.confirmed, readers)
	tally.Gaps = gaps
	return tally
}

// Finish has each node publish once more, and waits until nothing is missing or
// ctx ends. The error says if the result is not clean.
func (t *Traffic) Finish(ctx context.Context) (Tally, error) {
	t.mu.Lock()
	t.finishing = true
	t.mu.Unlock()
	for _, n := range t.nodes {
		select {
		case <-n.published:
		case <-ctx.Done():
			t.fail(fmt.Errorf("the node at %s takes no messages", n.api.Address))
		}
	}
	for t.Tally().Lost > 0 && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
	t.Stop()
	tally := t.Tally()
	if !tally.Clean() {
		t.fail(errors.New(tally.String()))
	}
	return tally, errors.Join(t.errs...)
}

// Stop ends the traffic.
func (t *Traffic) Stop() {
	for _, n := range t.nodes {
		n.cancel()
		n.wg.Wait()
	}
}
