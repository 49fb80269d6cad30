package topic

import (
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/msglog"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// Record logs a message of a plain topic for this node's readers.
func (t *Topic) Record(from peer.ID, data []byte) (msglog.Place, error) {
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.nextHeader()
	own := h.Stream
	h.Stream.Publisher = from
	encoded, _, err := batch.Encode(*buf, h, [][]byte{data}, nil)
	if len(from) > wire.MaxID {
		err = errors.New("the author's ID is too long") // it could not be read back
	} else if err == nil {
		err = t.store(time.Now(), msglog.Batch, own, stream.Range{First: h.First, Last: h.First}, encoded, nil, msglog.Notes{})
	}
	switch {
	case err != nil:
		t.stats.Missed++
	case from == own.Publisher:
		t.stats.Published++
	default:
		t.stats.Received++
	}
	return msglog.Place{Epoch: own.Epoch, Seq: h.First}, err
}

// Reject counts a message that the application's validator refused.
func (t *Topic) Reject(from peer.ID, why error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.noteRejected(1, from, why)
}

// Miss counts a message of a plain topic that GossipSub dropped.
func (t *Topic) Miss() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stats.Missed++
}
