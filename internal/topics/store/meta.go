package store

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/disk"
)

const (
	version  = 1
	metaFile = "topic.json"
	maxMeta  = 16 << 10
	// A folder that is being removed is renamed first, so that a crash cannot
	// leave half a log.
	removedSuffix = ".removed"
)

// ErrNewer reports a log that a later release wrote.
var ErrNewer = errors.New("it was written by a newer version of Muster")

// errBadFile reports a small file whose content is wrong.
var errBadFile = errors.New("it is damaged")

// meta is the content of topic.json.
type meta struct {
	Version int    `json:"version"`
	Topic   string `json:"topic"`
	ID      uint64 `json:"id,string"`
	// Sum is a checksum of the rest. It is optional: without it, a flipped bit
	// can turn one digit of the ID into another.
	Sum uint32 `json:"sum,omitempty"`
}

func (m meta) sum() uint32 { return checksum(fmt.Append(nil, m.Version, " ", m.Topic, " ", m.ID)) }

// Folder returns the folder of a topic's log. It is safe on any file system,
// whatever the name: the hash keeps apart names that differ only in case or in what
// was replaced.
func Folder(root, topic string) string {
	hint := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToLower(topic))
	digest := sha256.Sum256([]byte(topic))
	return filepath.Join(root, fmt.Sprintf("%.32s-%x", hint, digest[:8]))
}

func isFolderOf(dir, topic string) bool { return Folder("", topic) == filepath.Base(dir) }

func readMeta(fsys disk.FS, dir string) (m meta, err error) {
	data, err := disk.ReadFile(fsys, filepath.Join(dir, metaFile), maxMeta)
	if err != nil {
		return m, err
	}
	switch {
	case json.Unmarshal(data, &m) != nil, m.Sum != 0 && m.Sum != m.sum():
		return m, errBadFile
	case m.Version > version && (m.Sum != 0 || m.ID == 0):
		// A file that has an ID and no sum is older than this release, whatever a
		// flipped bit makes it say.
		return m, fmt.Errorf("%s: %w", dir, ErrNewer)
	case m.Version != version, !isFolderOf(dir, m.Topic):
		return m, errBadFile
	}
	return m, nil
}

func writeMeta(fsys disk.FS, dir, topic string, id uint64) error {
	m := meta{Version: version, Topic: topic, ID: id}
	m.Sum = m.sum()
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return atomicfile.WriteOn(fsys, filepath.Join(dir, metaFile), data)
}

// isLost reports whether err says that a file is damaged or gone. Any other error
// says nothing about the file.
func isLost(err error) bool { return errors.Is(err, errBadFile) || errors.Is(err, fs.ErrNotExist) }

// Folders returns the folder of each log under root. It changes nothing.
func Folders(fsys disk.FS, root string) ([]string, error) {
	entries, err := fsys.ReadDir(root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var dirs []string
	for _, e := range entries {
		if e.IsDir() && !strings.HasSuffix(e.Name(), removedSuffix) {
			dirs = append(dirs, filepath.Join(root, e.Name()))
		}
	}
	return dirs, nil
}

// ErrNameless reports a folder with messages whose topic cannot be told.
var ErrNameless = errors.New("topic.json is damaged or gone, and so are its copies")

// TopicOf returns the topic whose log is in dir, or "" if the folder holds no log.
// It changes nothing.
func TopicOf(fsys disk.FS, dir string) (string, error) {
	m, err := readMeta(fsys, dir)
	if !isLost(err) {
		return m.Topic, err
	}
	state, _, err := readState(fsys, dir)
	if err != nil {
		return "", err
	}
	if isFolderOf(dir, state.GetTopic()) {
		return state.GetTopic(), nil
	}
	// Most names are spelled out in full in the name of their folder.
	if end := strings.LastIndexByte(filepath.Base(dir), '-'); end > 0 && isFolderOf(dir, filepath.Base(dir)[:end]) {
		return filepath.Base(dir)[:end], nil
	}
	names, _, err := listSegments(fsys, dir)
	if err == nil && len(names) > 0 {
		err = fmt.Errorf("%s: %w", dir, ErrNameless)
	}
	return "", err
}

// Remove deletes a topic's log, which must not be open.
func Remove(fsys disk.FS, root, topic string) error {
	dir := Folder(root, topic)
	if err := fsys.RemoveAll(dir + removedSuffix); err != nil {
		return err
	}
	err := fsys.Rename(dir, dir+removedSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := fsys.SyncDir(root); err != nil {
		return err
	}
	return fsys.RemoveAll(dir + removedSuffix)
}
