//go:build lab && linux

package lab

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/muster/muster/internal/client"
	. "github.com/muster/muster/internal/testkit"
)

// Each node sets and deletes some keys of its own, and one that all share. A write to its
// own key is numbered, and is the key's value. The promises are that all nodes end with the
// same values, that none of those is older than the last confirmed write, and that no
// watcher ever goes back to an older one.

const (
	keysPerNode = 4
	sharedKey   = "shared"
)

// valueBook is what has been written to the nodes' own keys.
type valueBook struct {
	// Writers share writing, and an audit takes it for itself.
	writing sync.RWMutex

	mu     sync.Mutex
	keys   map[string]*keyHistory
	writes int // that were confirmed
}

type keyHistory struct {
	node                        *node
	last, deleted               int // the numbers of the last write, and of the last deletion
	confirmed, confirmedAtAudit int
}

func (w *watch) writeValues(ctx context.Context, n *node) {
	for round := 0; rest(ctx, 100*time.Millisecond); round++ {
		w.values.writing.RLock()
		w.writeOwnKey(ctx, n, fmt.Sprint(n.Name, "/", round%keysPerNode))
		_, err := n.API.SetValue(ctx, sharedKey, fmt.Append(nil, n.Name, " ", round), 0)
		w.values.writing.RUnlock()
		w.expectPassing(ctx, n, err)
	}
}

// writeOwnKey has no timeout of its own, or a write could take effect after the next.
func (w *watch) writeOwnKey(ctx context.Context, n *node, key string) {
	b := &w.values
	b.mu.Lock()
	if b.keys[key] == nil {
		b.keys[key] = &keyHistory{node: n}
	}
	h := b.keys[key]
	h.last++
	number := h.last
	if number%3 == 0 {
		h.deleted = number
	}
	b.mu.Unlock()

	var err error
	if number%3 == 0 {
		_, err = n.API.Call(ctx, http.MethodDelete, client.ValuePath(key), nil, nil)
	} else {
		_, err = n.API.SetValue(ctx, key, fmt.Append(nil, number), 0)
	}
	w.expectPassing(ctx, n, err)
	if err == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		h.confirmed = number
		b.writes++
	}
}

func (w *watch) expectPassing(ctx context.Context, n *node, err error) {
	if err != nil && !passing(err) && ctx.Err() == nil {
		w.t.Errorf("%s gave an error that no fault explains: %v", n.Name, err)
	}
}

// watchValues holds one run of a node to never going back.
func (w *watch) watchValues(ctx context.Context, n *node) {
	newest := map[string]int{}
	check := func(line client.ValueLine) error {
		if line.Type == "deleted" || line.Key == sharedKey {
			return nil
		}
		number := Must(strconv.Atoi(string(line.Data)))
		if number < newest[line.Key] {
			w.t.Errorf("at %s, %s went back from %d to %d", n.Name, line.Key, newest[line.Key], number)
		}
		newest[line.Key] = number
		return nil
	}
	for rest(ctx, 100*time.Millisecond) {
		w.expectPassing(ctx, n, n.API.WatchValues(ctx, client.ValueWatch{Line: check}))
	}
}

// wiped lets a node off what it alone may have held.
func (b *valueBook) wiped(n *node) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, h := range b.keys {
		if h.node == n {
			h.confirmed = h.confirmedAtAudit
		}
	}
}

func (w *watch) auditValues() {
	w.t.Helper()
	b := &w.values
	b.writing.Lock()
	defer b.writing.Unlock()
	var values map[string]string
	// A record that a fault kept from being passed on comes with the next summary.
	Within(w.t, 2*Patience, func() (err error) {
		values, err = w.agreedValues()
		return err
	})
	b.mu.Lock()
	defer b.mu.Unlock()
	for key, h := range b.keys {
		number := h.deleted
		if data, has := values[key]; has {
			number = Must(strconv.Atoi(data))
		}
		if number < h.confirmed {
			w.t.Errorf("%s is %q, though write %d was confirmed", key, values[key], h.confirmed)
		}
		h.confirmedAtAudit = h.confirmed
	}
	w.t.Logf("all nodes agree on %d values, after %d confirmed writes", len(values), b.writes)
}

func (w *watch) agreedValues() (agreed map[string]string, err error) {
	for _, n := range w.nodes {
		list, err := client.Decode[client.ValueList](n.API.ListValues(w.t.Context(), ""))
		if err != nil {
			return nil, err
		}
		values := map[string]string{}
		for _, v := range list.Values {
			values[v.Key] = string(v.Data)
		}
		if agreed != nil && !maps.Equal(values, agreed) {
			return nil, fmt.Errorf("%s has %v, and %s has %v", n.Name, values, w.nodes[0].Name, agreed)
		}
		agreed = values
	}
	return agreed, nil
}
