package store

import (
	"fmt"

	"github.com/muster/muster/internal/documents/chunks"
)

// Verify checks every chunk. It calls pace with the length of each, and stops at an error of that.
func (f *File) Verify(pace func(bytes int) error) error {
	m, release, err := f.Manifest()
	if err != nil {
		return err
	}
	defer release()
	return f.scan(m, func(chunk []byte) error { return pace(len(chunk)) })
}

// RebuildManifest works the manifest out again from the bytes, if those are all right.
// It calls pace as Verify does.
func (f *File) RebuildManifest(pace func(bytes int) error) error {
	hasher := chunks.NewHasher()
	err := f.scan(nil, func(chunk []byte) error {
		_, _ = hasher.Write(chunk)
		return pace(len(chunk))
	})
	if err != nil {
		return err
	}
	id, m := hasher.Finish()
	if id != f.Identity {
		return fmt.Errorf("%w: its bytes do not have its hash", ErrDamaged)
	}
	return f.WriteManifest(m)
}

func (f *File) scan(m chunks.Manifest, visit func(chunk []byte) error) error {
	buf := make([]byte, f.Length(0))
	for index := range f.Count() {
		chunk := buf[:f.Length(index)]
		if err := f.ReadChunk(m, index, chunk); err != nil {
			return err
		}
		if err := visit(chunk); err != nil {
			return err
		}
	}
	return nil
}
