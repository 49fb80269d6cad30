package p2p

import (
	"context"
	"log/slog"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/ipfs/go-datastore"
	dssync "github.com/ipfs/go-datastore/sync"
)

const (
	// maxRecordBytes is room for about 40,000 records. A node keeps some 20 for
	// each topic of the cluster.
	maxRecordBytes = 16 << 20
	// recordOverhead is counted for each record, on top of its key and value.
	recordOverhead = 256
)

// records is Kademlia's store, which by default takes whatever peers give it.
// When it is full, the record that was renewed longest ago goes.
type records struct {
	*datastore.MapDatastore
	sizes *simplelru.LRU[datastore.Key, int]
	bytes int
	warn  func()
}

func newRecords(log *slog.Logger) datastore.Batching {
	r := &records{MapDatastore: datastore.NewMapDatastore()}
	// The LRU only keeps the order. Put does the evicting, by bytes and not by count.
	onRemove := func(_ datastore.Key, size int) { r.bytes -= size }
	r.sizes, _ = simplelru.NewLRU(math.MaxInt, onRemove) // fails only for a size of 0
	r.warn = sync.OnceFunc(func() {
		log.Warn("peers have filled Kademlia's store, so its oldest records are dropped", "bytes", maxRecordBytes)
	})
	return dssync.MutexWrap(r)
}

func (r *records) Put(ctx context.Context, key datastore.Key, value []byte) error {
	size := len(key.String()) + len(value) + recordOverhead
	r.sizes.Remove(key)
	for r.bytes+size > maxRecordBytes && r.sizes.Len() > 0 {
		r.warn()
		oldest, _, _ := r.sizes.RemoveOldest()
		_ = r.MapDatastore.Delete(ctx, oldest) // never fails
	}
	r.sizes.Add(key, size)
	r.bytes += size
	return r.MapDatastore.Put(ctx, key, value)
}

func (r *records) Delete(ctx context.Context, key datastore.Key) error {
	r.sizes.Remove(key)
	return r.MapDatastore.Delete(ctx, key)
}

func (r *records) Batch(context.Context) (datastore.Batch, error) {
	return datastore.NewBasicBatch(r), nil
}
