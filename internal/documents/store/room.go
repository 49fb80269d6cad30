package store

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"

	"github.com/muster/muster/internal/documents/chunks"
)

// The bounds of the cache.
const (
	MaxCacheBytes = 1 << 30
	MaxCacheFiles = 4096
)

// Documents leave maxSpare of a disk free for the logs, or one part in spareShare of a small one.
const (
	maxSpare   = 256 << 20
	spareShare = 32
)

// Room is how many bytes the kept files may take, and how many all the files.
// The kept ones may pass Total, and then there is no cache.
type Room struct{ Kept, Total int64 }

// Unlimited is the room in a folder that has no cap.
var Unlimited = Room{Kept: math.MaxInt64, Total: math.MaxInt64}

// Use is what the files take. A partial one counts as whole, and an upload as kept.
type Use struct {
	Kept, Cached int64
	CachedFiles  int
}

func footprint(id chunks.Identity) int64 { return id.Size + int64(id.ManifestLength()) }

// Use returns what the files take.
func (s *Store) Use() Use {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.use
}

// SetRoom changes the room. Kept files stay even if they no longer fit.
func (s *Store) SetRoom(room Room) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.room = room
	s.trimCache()
}

func (s *Store) count(f *File, sign int) {
	bytes := int64(sign) * footprint(f.Identity)
	if f.kept {
		s.use.Kept += bytes
		return
	}
	s.use.Cached += bytes
	s.use.CachedFiles += sign
}

func (s *Store) setKept(f *File, kept bool) {
	if kept && !f.kept {
		s.cfg.OnGrowth(footprint(f.Identity))
	}
	s.count(f, -1)
	f.kept = kept
	s.count(f, +1)
	s.trimCache()
}

func (s *Store) cacheRoom() int64 { return max(min(s.room.Total-s.use.Kept, MaxCacheBytes), 0) }

func (s *Store) checkRoom(bytes int64, kept bool) error {
	if !kept && bytes > s.cacheRoom() {
		return fmt.Errorf("%w in the cache", ErrFull)
	}
	if kept && bytes > s.room.Kept-s.use.Kept {
		return fmt.Errorf("%w: the data folder's cap leaves %d bytes for documents; remove some, or raise --max-disk-bytes", ErrFull, max(s.room.Kept, 0))
	}
	return nil
}

// trimCache brings the cache within its bounds.
func (s *Store) trimCache() {
	s.evictUntil(func() bool { return s.use.Cached <= s.cacheRoom() && s.use.CachedFiles <= MaxCacheFiles })
}

// evictUntil discards cached files, the least recently used first.
func (s *Store) evictUntil(isEnough func() bool) {
	if isEnough() || s.use.CachedFiles == 0 {
		return
	}
	var cached []*File
	for _, files := range s.files {
		for _, f := range files {
			if !f.kept {
				cached = append(cached, f)
			}
		}
	}
	slices.SortFunc(cached, func(a, b *File) int { return cmp.Compare(a.lastUse, b.lastUse) })
	for i := 0; i < len(cached) && !isEnough(); i++ {
		s.discard(cached[i])
	}
}

// evict takes at least so many bytes of the cache off the disk, or all that it has.
func (s *Store) evict(bytes int64) {
	s.mu.Lock()
	target := s.use.Cached - bytes
	s.evictUntil(func() bool { return s.use.Cached <= target })
	s.mu.Unlock()
	s.Sweep()
}

// shortfall returns how many bytes must be freed before the disk has room for so many more.
func (s *Store) shortfall(bytes int64) int64 {
	free, total := s.cfg.Space()
	if total == 0 {
		return 0
	}
	return bytes + int64(min(total/spareShare, maxSpare)) - int64(free)
}

// checkSpace has the cache make way for so many bytes, and fails if the disk is still too full.
func (s *Store) checkSpace(bytes int64) error {
	short := s.shortfall(bytes)
	if short > 0 && short <= s.Use().Cached {
		s.evict(short)
		short = s.shortfall(bytes)
	}
	if short > 0 {
		return fmt.Errorf("%w: the disk is nearly full, and the rest is left for messages; free some of it", ErrFull)
	}
	return nil
}

// Relieve has the cache make way if something else is filling the disk.
func (s *Store) Relieve() {
	if s.Use().CachedFiles == 0 {
		return
	}
	if short := s.shortfall(0); short > 0 {
		s.evict(short)
	}
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// writing runs a write. If the disk is full, it runs it again without the cache.
func (s *Store) writing(write func() error) error {
	err := write()
	if isDiskFull(err) {
		s.evict(math.MaxInt64)
		err = write()
	}
	if isDiskFull(err) {
		return fmt.Errorf("%w: the disk is full; free some of it (%w)", ErrFull, err)
	}
	return err
}
