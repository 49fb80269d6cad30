package store

import (
	"errors"
	"hash/crc32"
	"io"
	"os"

	"github.com/muster/muster/internal/disk"
)

// blockSize is the piece of a large body that is read and checked at a time.
const blockSize = 64 << 10

// ErrBodyGone reports a body that retention or damage took while it was being read.
var ErrBodyGone = errors.New("the message was dropped or damaged while it was being read")

// Body is a large body that stays on disk, so that a slow reader of it holds one
// block in memory and no descriptor. It needs no lock, and is for one goroutine.
type Body struct {
	fsys disk.FS
	path string
	at   int64
	size int64
	sums []uint32 // of each block, from when the whole was checked

	block []byte
	index int // of the block in memory
}

// OpenBody checks the body of the batch at an offset, and returns a reader of it.
// It releases the lock.
func (s *Store) OpenBody(offset uint64) (*Body, error) {
	g := s.segmentFor(Query{Offset: offset})
	if g == nil {
		return nil, ErrMoved
	}
	if err := s.warm(g); err != nil {
		return nil, err
	}
	e := g.from(offset)[0]
	b := &Body{fsys: s.FS, path: g.fileOf(&e), at: e.bodyAt(), size: int64(e.size), index: -1}
	var sum uint32
	folds := g.folds
	err := s.io(opRead, func() error {
		for at := int64(0); at < b.size; at += blockSize {
			if err := b.readBlock(at); err != nil {
				return ignoreMissing(err)
			}
			b.sums = append(b.sums, checksum(b.block))
			sum = crc32.Update(sum, castagnoli, b.block)
		}
		return nil
	})
	switch {
	case g.dropped || g.folds != folds:
		return nil, ErrMoved
	case err != nil:
		s.suspect([]entry{e}, err)
		return nil, err
	case sum != e.sum:
		s.markDamaged(g, []entry{e})
		return nil, ErrMoved
	}
	return b, nil
}

func (b *Body) readBlock(at int64) error {
	if b.block == nil {
		b.block = make([]byte, blockSize)
	}
	return disk.Use(b.fsys, b.path, os.O_RDONLY, func(f disk.File) error {
		n, err := disk.ReadAt(f, b.block[:min(blockSize, b.size-at)], b.at+at)
		b.block = b.block[:n]
		if err != nil {
			return errRead{err}
		}
		return nil
	})
}

// Size returns the length of the body.
func (b *Body) Size() int64 { return b.size }

// ReadAt implements [io.ReaderAt]. It never returns a wrong byte.
func (b *Body) ReadAt(p []byte, at int64) (n int, err error) {
	for n < len(p) {
		if at >= b.size {
			return n, io.EOF
		}
		index := int(at / blockSize)
		if index != b.index {
			b.index = -1
			err := b.readBlock(int64(index) * blockSize)
			if isLost(err) || err == nil && checksum(b.block) != b.sums[index] {
				err = ErrBodyGone
			}
			if err != nil {
				return n, err
			}
			b.index = index
		}
		copied := copy(p[n:], b.block[at%blockSize:])
		n += copied
		at += int64(copied)
	}
	return n, nil
}
