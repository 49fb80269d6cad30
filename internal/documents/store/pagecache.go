package store

import (
	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/documents/chunks"
)

// A document that streams through a node must not push the message logs out of the page cache.
// So every few chunks, the node lets go of those behind. To use the same pages again is also faster.
const (
	uncacheEvery  = 16
	uncacheBehind = 256
	// The first 32 MiB of a put stay, since others are about to fetch them.
	cachedStart = 256
)

// uncache is called after each chunk of a pass over a file. It spares the chunks before first.
func uncache(file disk.File, index, first int) {
	if index%uncacheEvery != 0 || index <= first {
		return
	}
	from := max(index-uncacheBehind, first)
	disk.Uncache(file, chunks.Offset(from), chunks.Offset(index-from))
}

// isInOnePass notes the read of a chunk, and reports whether the last few were all near each other.
// If they were not, several readers are at different places, and they need the page cache.
// It needs the store's mu.
func (f *File) isInOnePass(index int) bool {
	f.nearReads++
	if max(index-f.lastRead, f.lastRead-index) > uncacheBehind/4 {
		f.nearReads = 0
	}
	f.lastRead = index
	return f.nearReads >= uncacheBehind
}
