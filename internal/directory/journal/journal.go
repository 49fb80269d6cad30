// Package journal is the directory's file: entries that are only ever appended, until
// the whole file is written anew. Of Muster's packages it imports only disk.
//
// An entry is a marker, the length of its body and a CRC-32C, of 4 bytes each, and then the
// body. The checksum starts from the entry's offset. So after damage, the search for the
// next entry cannot be misled by a value that itself holds a copy of a journal.
package journal

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/muster/muster/internal/disk"
)

// Overhead is what an entry adds to its body.
const Overhead = 12

var (
	marker     = []byte{0xd1, 'r', 'e', 'c'}
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Journal is one file. It keeps no file open, and is not safe for concurrent use.
type Journal struct {
	FS      disk.FS
	Path    string
	MaxBody int
}

// Found is what Load found.
type Found struct {
	Size int64
	// Clean is set if the file exists, and has nothing but whole entries.
	Clean bool
	// Damaged counts the bytes that are neither those nor a last write that was cut short.
	Damaged int64
}

// Load calls visit with the body of each whole entry, which it may keep.
func (j Journal) Load(visit func(body []byte)) (found Found, err error) {
	err = disk.Use(j.FS, j.Path, os.O_RDONLY, func(f disk.File) error {
		found, err = j.scan(io.NewSectionReader(f, 0, math.MaxInt64), visit)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return Found{}, nil
	}
	return found, err
}

func (j Journal) scan(file io.Reader, visit func([]byte)) (Found, error) {
	in := bufio.NewReaderSize(file, Overhead+j.MaxBody)
	var offset, skipped int64
	// cutShort is where an entry began that the file ends in, unless a whole one follows.
	cutShort := int64(-1)
	for {
		body, err := j.peek(in, offset)
		switch {
		case err == nil:
			visit(slices.Clone(body))
			cutShort = -1
			offset += int64(Overhead + len(body))
			_, _ = in.Discard(Overhead + len(body)) // it is in the buffer
			continue
		case !errors.Is(err, io.EOF) && !errors.Is(err, errBadEntry):
			return Found{}, err
		case in.Buffered() == 0:
			found := Found{Size: offset, Clean: skipped == 0, Damaged: skipped}
			if cutShort >= 0 {
				found.Damaged -= offset - cutShort
			}
			return found, nil
		case errors.Is(err, io.EOF) && skipped == 0:
			cutShort = offset
		}
		_, _ = in.Discard(1)
		offset++
		skipped++
	}
}

var errBadEntry = errors.New("no entry begins here")

func (j Journal) peek(in *bufio.Reader, offset int64) (body []byte, err error) {
	header, err := in.Peek(Overhead)
	if err != nil {
		return nil, err
	}
	length, sum := binary.BigEndian.Uint32(header[4:]), binary.BigEndian.Uint32(header[8:])
	if !bytes.HasPrefix(header, marker) || length > uint32(j.MaxBody) {
		return nil, errBadEntry
	}
	entry, err := in.Peek(Overhead + int(length))
	if err != nil {
		return nil, err
	}
	if checksum(offset, entry[Overhead:]) != sum {
		return nil, errBadEntry
	}
	return entry[Overhead:], nil
}

func checksum(offset int64, body []byte) uint32 {
	return crc32.Update(uint32(offset), castagnoli, body)
}

// Append adds entries to a file of a known size, flushes it, and returns its new size.
// After an error, nothing is known of the file, and only Rewrite can mend it.
func (j Journal) Append(size int64, bodies [][]byte) (int64, error) {
	err := disk.Use(j.FS, j.Path, os.O_RDWR, func(f disk.File) error {
		info, err := f.Stat()
		if err != nil {
			return err
		}
		if info.Size() != size {
			return &fs.PathError{Op: "append", Path: j.Path, Err: errors.New("something else has changed the file")}
		}
		size, err = write(f, size, bodies)
		return err
	})
	return size, err
}

// Rewrite replaces the file by one with these entries, and returns its size. A crash
// leaves the old file or the new.
func (j Journal) Rewrite(bodies [][]byte) (size int64, err error) {
	dir, temporary := filepath.Dir(j.Path), j.Path+".new"
	if err := disk.MakeDir(j.FS, dir); err != nil {
		return 0, err
	}
	err = disk.Use(j.FS, temporary, os.O_RDWR|os.O_CREATE|os.O_TRUNC, func(f disk.File) error {
		size, err = write(f, 0, bodies)
		return err
	})
	if err != nil {
		_ = j.FS.Remove(temporary) // to give a full disk its room back; the next try replaces it anyway
		return 0, err
	}
	if err := j.FS.Rename(temporary, j.Path); err != nil {
		return 0, err
	}
	// An earlier try may have made the folder, and then failed to flush its name.
	return size, errors.Join(j.FS.SyncDir(dir), j.FS.SyncDir(filepath.Dir(dir)))
}

func write(f disk.File, offset int64, bodies [][]byte) (end int64, err error) {
	const chunk = 256 << 10
	var buf []byte
	for i, body := range bodies {
		at := offset + int64(len(buf))
		buf = append(buf, marker...)
		buf = binary.BigEndian.AppendUint32(buf, uint32(len(body)))
		buf = binary.BigEndian.AppendUint32(buf, checksum(at, body))
		buf = append(buf, body...)
		if len(buf) < chunk && i < len(bodies)-1 {
			continue
		}
		if _, err := f.WriteAt(buf, offset); err != nil {
			return 0, err
		}
		offset += int64(len(buf))
		buf = buf[:0]
	}
	return offset, f.Sync()
}
