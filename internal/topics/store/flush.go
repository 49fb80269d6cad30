package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/sched"
)

// These bound what a power cut can take, while the disk keeps up.
const (
	flushEvery = time.Second
	flushBytes = 6 << 20
)

type flushing struct {
	durable    uint64 // the offset up to which the log survives a power cut
	dirDirty   bool   // the folder has names that would not
	due        bool
	last       time.Time
	lowestRead place // since the last one

	begun, finished uint64 // count the flushes
	failed          uint64
	failingSince    time.Time
	err             error // of the last flush that failed
	syncFailed      error
	ended           sched.Signal
}

// Durable returns the offset up to which the log survives a power cut.
func (s *Store) Durable() uint64 { return s.flushing.durable }

// FlushFailingSince returns since when every flush has failed, or the zero time.
func (s *Store) FlushFailingSince() time.Time { return s.flushing.failingSince }

func (s *Store) isDirty() bool {
	return s.flushing.dirDirty || slices.ContainsFunc(s.segments, func(g *segment) bool { return g.dirty })
}

func (s *Store) unflushedBytes() (bytes int64) {
	for _, g := range s.segments {
		bytes += bytesOf(g.unindexed)
	}
	return bytes
}

// FlushSoon has all that is in the log flushed, and does not wait. Those who ask
// while a flush is under way share the next one.
func (s *Store) FlushSoon() {
	if !s.closed && s.isDirty() {
		s.flushing.due = true
		s.upkeep.Kick()
	}
}

// Under heavy traffic, a flush for each waiting reader would cost a fifth of the
// throughput. So while more than heavyRate bytes a second are being written, readers
// get one each heavyPause, or as soon as the writing pauses for quietFor.
const (
	heavyRate  = 16 << 20
	heavyPause = 100 * time.Millisecond
	quietFor   = 20 * time.Millisecond
)

// FlushForReadersAt returns from when a waiting reader should call FlushSoon.
func (s *Store) FlushForReadersAt() time.Time {
	bytes := s.unflushedBytes()
	if bytes < heavyRate/16 {
		return time.Time{}
	}
	pause := min(time.Duration(bytes/(heavyRate/1000))*time.Millisecond, heavyPause)
	return slices.MinFunc([]time.Time{s.flushing.last.Add(pause), s.active().used.Add(quietFor)}, time.Time.Compare)
}

// AwaitDurable waits until the log up to an offset survives a power cut, or a
// flush has failed. It releases the lock.
func (s *Store) AwaitDurable(ctx context.Context, offset uint64) error {
	if s.flushing.durable >= offset {
		return nil
	}
	return s.await(ctx, func() bool { return s.flushing.durable >= offset })
}

// awaitFlush waits for a whole flush that begins after the call.
func (s *Store) awaitFlush(ctx context.Context) error {
	next := s.flushing.begun + 1
	return s.await(ctx, func() bool { return s.flushing.finished >= next })
}

func (s *Store) await(ctx context.Context, done func() bool) error {
	failed := s.flushing.failed
	s.flushing.due = true
	s.upkeep.Kick()
	s.Monitor.AwaitDisk(ctx, &s.flushing.ended, func() bool { return done() || s.closed || s.flushing.failed > failed })
	switch {
	case s.flushing.failed > failed:
		return s.flushing.err
	case done():
		return nil
	case s.closed:
		return ErrClosed
	}
	return ctx.Err()
}

// flushJob is the work of one flush on one segment.
type flushJob struct {
	*segment
	pending  []entry // its unindexed entries when the flush began
	indexAt  int64   // where in the index they go
	again    bool    // they are to be written again first
	hasPatch bool
	file     fs.FileInfo // that pending was written to, if known

	replaced   bool    // another file, or a shorter one, is in the place of its log
	gone       bool    // its log file was not there
	unreadable []entry // those of pending that could not be written again
}

// flush syncs all that has changed, and then brings the indexes up to date. It
// releases the lock.
func (s *Store) flush() error {
	f := &s.flushing
	f.due = false
	f.begun++
	before := f.last
	f.last = s.Monitor.Now()
	end, ends, anchor := s.End(), s.ledger.Unsynced(), s.tags.anchorAt(s.id, s.End())
	withDir := f.dirDirty
	f.dirDirty = false
	var jobs []*flushJob
	for _, g := range s.segments {
		if g.dirty {
			g.dirty = false
			jobs = append(jobs, &flushJob{segment: g, pending: g.unindexed, indexAt: g.indexSize, again: g.rewrite, hasPatch: g.patchSize > 0, file: g.written})
		}
	}

	var err error
	if len(jobs) > 0 || withDir {
		err = s.io(opFlush, func() error { return s.sync(jobs, withDir) })
	}
	for _, job := range jobs {
		if job.gone {
			s.logIsGone(job.segment)
		}
		if job.replaced && !job.sealed && !job.dropped {
			s.report("%s was replaced or cut short while it was being written", job.path+logExt)
			job.sealed = true
			job.rewrite = true
		}
		s.markDamaged(job.segment, job.unreadable)
	}
	if err == nil {
		f.durable = end
		f.failingSince = time.Time{}
		s.tags.anchor = anchor
		for _, at := range ends {
			s.ledger.Sync(at)
		}
	} else {
		s.flushFailed(err, jobs, withDir)
	}
	f.ended.Fire()
	s.OnChange()

	if err == nil {
		s.writeIndexes(jobs)
	}
	f.finished++
	f.ended.Fire()
	if err == nil {
		s.uncache(jobs, f.last.Sub(before))
	}
	return err
}

// errSync marks an error of the sync call itself.
var errSync = errors.New("the disk could not flush")

// flushFailed prepares the retry. When a sync fails, Linux marks the pages clean
// and forgets the error, so a second sync would succeed and save nothing. The
// entries must be written again first.
func (s *Store) flushFailed(err error, jobs []*flushJob, withDir bool) {
	f := &s.flushing
	f.failed++
	f.err = err
	if f.failingSince.IsZero() {
		f.failingSince = s.Monitor.Now()
	}
	f.dirDirty = f.dirDirty || withDir
	lostWrites := errors.Is(err, errSync)
	if lostWrites && f.syncFailed == nil {
		f.syncFailed = err
	}
	for _, job := range jobs {
		job.dirty = true
		job.rewrite = job.rewrite || lostWrites
	}
}

func (s *Store) sync(jobs []*flushJob, withDir bool) error {
	syncFile := func(f disk.File) error {
		if err := f.Sync(); err != nil {
			return fmt.Errorf("%w: %w", errSync, err)
		}
		return nil
	}
	for _, job := range jobs {
		err := disk.Use(s.FS, job.path+logExt, os.O_RDWR, func(f disk.File) error {
			if err := job.checkIdentity(f); err != nil {
				return err
			}
			if job.again || job.replaced {
				if err := job.writeAgain(f); err != nil {
					return err
				}
			}
			return syncFile(f)
		})
		job.gone = errors.Is(err, fs.ErrNotExist)
		if job.gone {
			job.unreadable = job.pending
		} else if err != nil {
			return err
		}
		if job.hasPatch {
			if err := disk.Use(s.FS, job.path+patchExt, os.O_RDWR, syncFile); ignoreMissing(err) != nil {
				return err
			}
		}
	}
	if withDir {
		err := ignoreMissing(s.FS.SyncDir(s.dir))
		if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Op == "sync" {
			return fmt.Errorf("%w: %w", errSync, err)
		}
		return err
	}
	return nil
}

// checkIdentity finds out whether f, which was opened by name, is the file that got
// the entries. If it is not, to flush it would save none of them.
func (job *flushJob) checkIdentity(f disk.File) error {
	if len(job.pending) == 0 || job.file == nil {
		return nil
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	job.replaced = !disk.SameFile(job.file, info) || info.Size() < job.pending[len(job.pending)-1].end()
	return nil
}

// writeAgain reads each pending entry back and writes it anew. The page cache may
// have dropped a page that never reached the disk, so each body is checked.
func (job *flushJob) writeAgain(f disk.File) error {
	for run := range adjacent(job.pending) {
		at := int64(run[0].pos)
		data := make([]byte, run[len(run)-1].end()-at)
		if _, err := disk.ReadAt(f, data, at); err != nil {
			return err
		}
		// The damaged ones are left alone, since a repair may be writing there.
		from := int64(0)
		for i := range run {
			e := &run[i]
			start, end := int64(e.pos)-at, e.end()-at
			e.encode(data[start:start])
			to := end
			if e.Kind == Batch && !e.matches(data[e.bodyAt()-at:end]) {
				job.unreadable = append(job.unreadable, *e)
				to = start + int64(e.head)
			} else if i+1 < len(run) {
				continue
			}
			if _, err := f.WriteAt(data[from:to], at+from); err != nil {
				return err
			}
			from = end
		}
	}
	return nil
}

// writeIndexes adds the entries that a flush has made durable to their indexes.
func (s *Store) writeIndexes(jobs []*flushJob) {
	for _, job := range jobs {
		var data []byte
		at := job.indexAt
		err := s.io(opIndex, func() error {
			for i := range job.pending {
				data = job.pending[i].encode(data)
			}
			return disk.Use(s.FS, job.path+indexExt, os.O_RDWR|os.O_CREATE, func(f disk.File) error {
				if _, err := f.WriteAt(data, at); err != nil {
					return err
				}
				return f.Truncate(at + int64(len(data)))
			})
		})
		if err != nil {
			job.dirty = true
			continue
		}
		// Unless the whole index has become due meanwhile.
		if job.indexSize == at && len(job.unindexed) >= len(job.pending) {
			job.indexSize += int64(len(data))
			job.unindexed = slices.Clone(job.unindexed[len(job.pending):])
		}
		job.indexUnsynced = true
		// A writer may still have a lost file open, so what it adds is checked too.
		job.rewrite = job.rewrite && (job.sealed || !job.again)
	}
}

// logIsGone deals with a log file that was removed under the running node.
func (s *Store) logIsGone(g *segment) {
	g.sealed = true
	g.rewrite = true
	s.markLost(g, g.entries, 0)
}
