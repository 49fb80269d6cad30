package topic

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/replicator"
	"github.com/muster/muster/internal/topics/store"
)

// MinLogBytes is the least to which a log can be held.
const MinLogBytes = 4 << 10

// Rule is the settings of one topic.
type Rule struct {
	Retention store.Retention
	GapAfter  time.Duration
	// Quota, if set, bounds what one publisher may hold of the log.
	Quota int64
	// Unreadable, if set, is why this node may not read the topic. It ends the readers.
	Unreadable error
	// Validate, if set, sees each message from a peer before it is stored. An error hides the
	// message from readers. It may wait, for as long as ctx lasts; the topic then waits too.
	Validate func(ctx context.Context, m Message) error
}

func (r Rule) forReplicator() replicator.Rules {
	return replicator.Rules{GapAfter: r.GapAfter, Quota: r.Quota, RetainFor: r.Retention.For}
}

// Refresh has every topic follow the present answers of Config.Rule and Config.Policy.
func (e *Engine) Refresh() {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	for _, t := range e.sorted() {
		t.refresh()
	}
}

func (t *Topic) refresh() {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	t.rule = t.cfg.Rule(t.name)
	if t.isOpen() {
		t.replicator.SetRules(t.rule.forReplicator())
		t.applyRetention()
		t.step()
		t.grown.Fire() // a reader that waits may have lost its right
	}
}

// retention is that of the rule, or less if the data folder has a cap.
func (t *Topic) retention() store.Retention {
	r := t.rule.Retention
	r.Bytes = min(r.Bytes, t.engine.share.Load())
	return r
}

func (t *Topic) applyRetention() {
	t.store.SetRetention(t.retention())
	t.publisher.SetBatchBytes(int(t.retention().SegmentBytes()))
}

// followPolicy gives the replicator a policy that is new, and reports whether there was one.
func (t *Topic) followPolicy() bool {
	policy := t.cfg.Policy()
	if policy == t.policy {
		return false
	}
	t.policy = policy
	t.replicator.SetPolicy(policy)
	return true
}

// FitInto holds all the logs together to a size, or with 0 lets them be. The largest give way
// first, so a flood on one topic takes nothing from a smaller one. It must be called again
// as they grow. It returns what they take now.
func (e *Engine) FitInto(room int64) (total int64) {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	topics := e.sorted()
	sizes := make([]int64, len(topics))
	for i, t := range topics {
		sizes[i] = t.size()
		total += sizes[i]
	}
	share := int64(math.MaxInt64)
	if room != 0 {
		share = max(fairShare(sizes, room), MinLogBytes)
	}
	if e.share.Swap(share) != share {
		for _, t := range topics {
			t.refit()
		}
	}
	return total
}

func (e *Engine) isCapped() bool { return e.share.Load() != math.MaxInt64 }

// fairShare returns the highest limit on each size at which their sum is within room. If
// that is so already, it is how far the largest may grow.
func fairShare(sizes []int64, room int64) int64 {
	sizes = slices.Sorted(slices.Values(sizes))
	for i, size := range sizes {
		left := int64(len(sizes) - i)
		if left == 1 || size*left > room {
			return room / left
		}
		room -= size
	}
	return room
}

func (t *Topic) size() int64 {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if t.store == nil {
		return 0
	}
	return t.store.Bytes()
}

func (t *Topic) refit() {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if t.isOpen() {
		t.applyRetention()
	}
}

// overflowed tells of messages that size has dropped before their time.
func (t *Topic) overflowed(o store.Overflow) {
	cause := "its limit of"
	if t.retention() != t.rule.Retention {
		cause = "what the data folder's cap leaves it,"
	}
	t.trouble(TroubleOverflow, "size overrode time: messages were dropped after %s and not %s, since the log reached %s %s. Its largest publisher is %s, with %s",
		o.Age.Round(time.Second), t.rule.Retention.For, cause, inUnits(t.retention().Bytes), o.Largest, inUnits(o.Held))
}

func (t *Topic) checkQuota(publisher peer.ID, cost int64) error {
	quota := t.rule.Quota
	if quota == 0 {
		return nil
	}
	if cost > quota {
		return fmt.Errorf("%w: this alone would take %s of topic %s, and publisher-bytes is %s; send less at once, or raise that on every node",
			ErrQuota, inUnits(cost), t.name, inUnits(quota))
	}
	if held := t.store.Held(publisher); held+cost > quota {
		return fmt.Errorf("%w: it holds %s of topic %s, this would add %s, and publisher-bytes is %s; wait for retention to make room, or raise that on every node",
			ErrQuota, inUnits(held), t.name, inUnits(cost), inUnits(quota))
	}
	return nil
}

func inUnits(bytes int64) string {
	switch {
	case bytes >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	case bytes >= 1<<10:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%d bytes", bytes)
}
