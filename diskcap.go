package muster

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/diagnose"
	documents "github.com/muster/muster/internal/documents/store"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/topic"
)

const (
	minDiskBytes = 1 << 20
	// One part in capReserve of the cap is left free, for what is written while retention catches up.
	capReserve = 8
	// The logs are fitted anew each time that the folder has grown by one part in capSteps of the cap.
	capSteps = 64
	// measureEvery is how often the other files are added up.
	measureEvery = 2 * time.Second
)

// diskCap is the state of keeping the data folder within [Config.MaxDiskBytes].
type diskCap struct {
	wake   signal
	stored atomic.Int64 // since the logs were last fitted
	other  atomic.Int64 // the last size of the files beside the logs and the documents
}

func (n *Node) noteStored(bytes int) {
	limit := n.live.Load().MaxDiskBytes
	if limit > 0 && n.diskCap.stored.Add(int64(bytes)) > limit/capSteps {
		n.diskCap.wake.poke()
	}
}

func (n *Node) keepWithinCap(ctx context.Context) {
	var measuredAt time.Time
	for ctx.Err() == nil {
		var next <-chan time.Time
		if n.live.Load().MaxDiskBytes > 0 {
			next = time.After(measureEvery)
			if time.Since(measuredAt) >= measureEvery {
				n.measureFolder()
				measuredAt = time.Now()
			}
		}
		n.fitFolder()
		select {
		case <-n.diskCap.wake:
		case <-next:
		case <-ctx.Done():
		}
	}
}

func (n *Node) measureFolder() {
	size, err := n.dir.Size(func(name string) bool { return store.IsSegmentFile(name) || documents.Owns(name) })
	if err != nil {
		n.incidents.note(topic.TroubleDisk, "the data folder cannot be measured, so it may pass its cap: "+err.Error())
		return
	}
	n.diskCap.other.Store(size)
}

// fitFolder shares the cap out. A document that is kept never makes way, and the logs do. So new
// documents must leave the logs what they take now, though at least an eighth of the cap and at
// most a half. The cache has only what neither uses.
func (n *Node) fitFolder() {
	n.diskCap.stored.Store(0)
	limit := n.live.Load().MaxDiskBytes
	if limit == 0 {
		n.topics.FitInto(0)
		n.documentFiles.SetRoom(documents.Unlimited)
		return
	}
	room := limit - limit/capReserve - n.diskCap.other.Load()
	logs := n.topics.FitInto(max(room-n.documentFiles.Use().Kept, 1))
	forLogs := min(max(logs, limit/8), limit/2)
	n.documentFiles.SetRoom(documents.Room{Kept: room - forLogs, Total: room - logs})
}

func (n *Node) diskUse() diagnose.DiskUse {
	return diagnose.DiskUse{Cap: n.live.Load().MaxDiskBytes, Other: n.diskCap.other.Load(), Documents: n.documentFiles.Use().Kept}
}
