package topic

import (
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/publisher"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// Record logs a message of a plain topic for this node's readers. The log numbers
// it in this node's own stream, whoever wrote it.
func (t *Topic) Record(ctx context.Context, from peer.ID, data []byte) (place stream.Position, err error) {
	if len(from) > wire.MaxID {
		err = errors.New("the author's ID is too long") // it could not be read back
	} else {
		place, _, err = t.Publish(ctx, [][]byte{data}, publisher.Options{Author: &from})
	}

	t.monitor.Lock()
	defer t.monitor.Unlock()
	switch {
	case err != nil:
		t.counts.Missed++
	case from == t.cfg.Self:
		t.counts.Published++
	default:
		t.counts.Received++
	}
	return place, err
}

// Reject counts a message that the application's validator refused.
func (t *Topic) Reject(from peer.ID, why error) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	t.countRejected(1, from, why)
}

// Miss counts a message of a plain topic that GossipSub dropped.
func (t *Topic) Miss() {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	t.counts.Missed++
}
