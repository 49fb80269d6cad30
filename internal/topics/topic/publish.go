package topic

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/muster/muster/internal/topics/publisher"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/stream"
)

// Publish appends messages to this node's stream. It returns the place of the last,
// and how many are in the log.
func (t *Topic) Publish(ctx context.Context, messages [][]byte, o publisher.Options) (stream.Position, int, error) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if err := t.awaitOpen(ctx); err != nil {
		return stream.Position{}, 0, err
	}
	return t.publisher.Publish(ctx, messages, o)
}

// Confirm waits until a published message is as safe as the options ask.
func (t *Topic) Confirm(ctx context.Context, at stream.Position, o publisher.Options) error {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if err := t.awaitOpen(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrUnconfirmed, err)
	}
	return t.publisher.Confirm(ctx, at, o)
}

func (t *Topic) newPublisher(epochFloor uint64) *publisher.Publisher {
	cfg := publisher.Config{
		Monitor: &t.monitor, Topic: publishing{t}, Name: t.name, Cluster: t.engine.cluster, Self: t.cfg.Self, Key: t.cfg.Key,
		Clock: t.cfg.Clock, EpochFloor: epochFloor, BatchBytes: int(t.retention().SegmentBytes()),
	}
	if t.plain {
		cfg.Key = nil // its log goes to no peer
	}
	return publisher.New(cfg)
}

// publishing is a topic as its publisher sees it.
type publishing struct{ t *Topic }

func (p publishing) Ledger() stream.View { return p.t.store.Ledger() }

func (p publishing) Lookup(key stream.Key) (stream.Position, bool) { return p.t.store.Lookup(key) }

func (p publishing) Append(id stream.ID, r stream.Range, encoded []byte, keys []stream.Keyed) error {
	t := p.t
	if err := t.checkQuota(id.Publisher, store.Cost(id.Publisher, len(encoded))); err != nil {
		return err
	}
	if len(encoded) <= store.SmallBody {
		encoded = slices.Clone(encoded) // the store keeps it
	}
	if _, err := t.store.Append(store.Item{Kind: store.Batch, Stream: id, Range: r, Body: encoded, Notes: store.Notes{Keys: keys}}); err != nil {
		return storageError(err)
	}
	t.cfg.OnStored(len(encoded))
	if !t.plain {
		t.counts.Published += r.Len()
	}
	t.replicator.Published(t.monitor.Now(), id)
	t.grown.Fire()
	t.step()
	return nil
}

func (p publishing) Flush(ctx context.Context) error {
	if err := p.t.store.AwaitDurable(ctx, p.t.store.End()); err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w. The message may still arrive, but is not safe from a power cut", storageError(err))
	} else if err != nil {
		return err
	}
	return nil
}

func (p publishing) Backlog(id stream.ID) (bytes, endangered uint64) {
	// While a backlog goes out, every other writer's comes in and takes room too.
	share := uint64(p.t.store.Retention.Bytes) / 2 / uint64(p.t.store.Writers())
	return share, p.t.store.Endangered(id)
}

func (p publishing) Progress() iter.Seq2[uint64, time.Time] { return p.t.replicator.Progress() }

func (p publishing) Confirm(at stream.Position, synced bool) (done func()) {
	defer p.t.step()
	return p.t.replicator.Confirm(at, synced)
}

func (p publishing) Holders(at stream.Position, synced bool) int {
	return p.t.replicator.Holders(at, synced)
}

func (p publishing) DescribeFollowers(synced bool) string {
	text := fmt.Sprintf("%d connected nodes follow the topic", len(p.t.replicator.Followers()))
	if old := p.t.replicator.CannotSync(); synced && old > 0 {
		text += fmt.Sprintf(", of which %d run a release that cannot confirm a flush; upgrade them", old)
	}
	return text
}
