package topic

import (
	"fmt"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/msglog"
	"github.com/muster/muster/internal/topics/stream"
)

// With a turn of one batch, a newcomer to many old streams had the log load an
// index for each batch, and the topic stood still for seconds.
func TestStreamsTakeTurnsOfAWholeWrite(t *testing.T) {
	_, topic := newEngine(t)
	topic.mu.Lock()
	defer topic.mu.Unlock()
	f := &feed{topic: topic}
	for _, publisher := range []peer.ID{"a", "b"} {
		id := stream.ID{Publisher: publisher, Epoch: 1}
		for seq := uint64(1); seq <= 6; seq++ {
			Check(t, topic.store(time.Now(), msglog.Batch, id, stream.Range{First: seq, Last: seq}, make([]byte, writeBytes/4), nil, msglog.Notes{}))
		}
		f.active = append(f.active, &position{id: id, next: 1, active: true})
	}
	var writes []string
	for len(f.active) > 0 {
		write := ""
		for _, r := range f.nextRecords(nil) {
			write += string(r.Stream.Publisher)
		}
		writes = append(writes, write)
	}
	Equal(t, fmt.Sprint(writes), "[aaaa bbbb aabb]")
}
