// Package storage measures Muster's log beside the libraries that could replace
// it. docs/storage.md has the result.
package storage

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/bbolt"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/sched"
	. "github.com/muster/muster/internal/testkit"
	topiclog "github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/stream"
)

// store appends batch n, and reads it back as a reader would.
type store func(n uint64, body []byte) error

func segments(b *testing.B) store {
	monitor := &sched.Monitor{Scheduler: sched.Real{}}
	monitor.Lock()
	defer monitor.Unlock()
	log := Must(topiclog.Open(topiclog.Config{
		FS: disk.OS{}, Monitor: monitor, Root: b.TempDir(), Topic: "t", Retention: topiclog.Retention{For: time.Hour, Bytes: 1 << 30},
		OnChange: func() {}, OnReset: func(message string) { b.Error(message) },
		OnDamage: func(message string) { b.Error(message) }, OnError: func(err error) { b.Error(err) },
	}))
	b.Cleanup(func() {
		monitor.Lock()
		defer monitor.Unlock()
		log.Stop()
		monitor.Join()
		Check(b, log.Close(false))
	})
	id, buf := stream.ID{Publisher: ID("a"), Epoch: 1}, make([]byte, 512<<10)
	return func(n uint64, body []byte) error {
		monitor.Lock()
		defer monitor.Unlock()
		Must(log.Append(topiclog.Item{Kind: topiclog.Batch, Stream: id, Range: stream.Range{First: n, Last: n}, Body: body}))
		_, err := log.Read(topiclog.Query{Offset: n - 1}, buf)
		return err
	}
}

func key(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func bolt(b *testing.B) store {
	db := Must(bbolt.Open(filepath.Join(b.TempDir(), "db"), 0o600, &bbolt.Options{NoSync: true, NoFreelistSync: true, NoGrowSync: true}))
	b.Cleanup(func() { _ = db.Close() })
	var buf []byte
	return func(n uint64, body []byte) error {
		Check(b, db.Update(func(tx *bbolt.Tx) error {
			bucket := Must(tx.CreateBucketIfNotExists([]byte("t")))
			bucket.FillPercent = 1
			return bucket.Put(key(n), body)
		}))
		return db.View(func(tx *bbolt.Tx) error {
			buf = append(buf[:0], tx.Bucket([]byte("t")).Get(key(n))...)
			return nil
		})
	}
}

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

// A write to Pebble survives kill -9 only with Sync: until then it is in the process.
func lsm(options *pebble.WriteOptions) func(*testing.B) store {
	return func(b *testing.B) store {
		db := Must(pebble.Open(b.TempDir(), &pebble.Options{Logger: quiet{pebble.DefaultLogger}}))
		b.Cleanup(func() { _ = db.Close() })
		var buf []byte
		return func(n uint64, body []byte) error {
			Check(b, db.Set(key(n), body, options))
			value, closer, err := db.Get(key(n))
			Check(b, err)
			buf = append(buf[:0], value...)
			return closer.Close()
		}
	}
}

func BenchmarkAppendAndRead(b *testing.B) {
	for _, size := range []int{512, 256 << 10} {
		body := make([]byte, size)
		rand.Read(body)
		for _, each := range []struct {
			name string
			open func(*testing.B) store
		}{{"segments", segments}, {"bbolt", bolt}, {"pebble", lsm(pebble.Sync)}, {"pebble-unsafe", lsm(pebble.NoSync)}} {
			b.Run(fmt.Sprint(each.name, "/", size), func(b *testing.B) {
				put := each.open(b)
				for n := uint64(1); b.Loop(); n++ {
					Check(b, put(n, body))
				}
			})
		}
	}
}
