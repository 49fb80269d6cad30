package store

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// maxMendings bounds how often Open mends the files and loads them again.
const maxMendings = 4

// Open opens or makes a topic's log. It releases the lock.
func Open(cfg Config) (*Store, error) {
	for range maxMendings {
		s := &Store{Config: cfg, dir: Folder(cfg.Root, cfg.Topic), run: cfg.Monitor.Random() | 1}
		s.upkeep = cfg.Monitor.NewWorker(s.keepUp)
		s.OnChange = func() {} // the caller has no store to look at yet
		o := opening{Store: s, lastOf: map[stream.ID]located{}}
		mended, err := o.load()
		if err != nil {
			return nil, err
		}
		if !mended {
			s.OnChange = cfg.OnChange
			return s, nil
		}
	}
	return nil, errors.New(Folder(cfg.Root, cfg.Topic) + " does not keep what is written to it")
}

// opening is a store while it is loaded.
type opening struct {
	*Store
	names     []uint64 // of the segments
	droppedTo uint64   // the segments named below this were dropped on a full disk
	fromZero  bool     // retention has dropped nothing, though no state says so
	saved     *SavedState
	synced    []stream.Position // how far each stream had got at the checkpoint
	survey    survey
	indexedTo uint64
	lastOf    map[stream.ID]located // each stream's last entry
}

type located struct {
	entry
	file string
}

// load reads the files. If it had to mend them, they must be loaded anew.
func (o *opening) load() (mended bool, err error) {
	for _, step := range []func() error{o.list, o.identify, o.loadSegments} {
		if err := step(); err != nil {
			return false, err
		}
	}
	if len(o.survey.holes) > 0 {
		return true, o.mendHoles()
	}
	for _, at := range o.synced {
		o.ledger.Sync(at)
	}
	for o.segments[0].dropped {
		if err := o.dropOldest(); err != nil {
			return false, err
		}
		o.saving.due = true
	}
	o.flushing.durable = min(o.saving.checkpoint, o.End())
	// A run that was killed may have left anything past the checkpoint unflushed.
	o.flushing.dirDirty = o.End() > o.flushing.durable
	o.scrubbing = scrubbing{next: o.first, end: o.End(), began: o.Monitor.Now(), audited: o.Monitor.Now()}
	o.loadSeals()
	return false, nil
}

func (o *opening) list() error {
	return o.io(opRead, func() (err error) {
		if err := o.FS.RemoveAll(o.dir + removedSuffix); err != nil {
			return err
		}
		if err := disk.MakeDir(o.FS, o.dir); err != nil {
			return err
		}
		o.names, o.droppedTo, err = listSegments(o.FS, o.dir)
		return err
	})
}

// listSegments returns the names of the segments that have a file, in order.
func listSegments(fsys disk.FS, dir string) (names []uint64, droppedTo uint64, err error) {
	files, err := fsys.ReadDir(dir)
	for _, f := range files {
		ext := filepath.Ext(f.Name())
		name, err := strconv.ParseUint(strings.TrimSuffix(f.Name(), ext), 10, 62)
		if err != nil {
			continue
		}
		if ext == droppedExt {
			droppedTo = max(droppedTo, name+1)
		}
		if slices.Contains([]string{logExt, indexExt, patchExt, droppedExt}, ext) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), droppedTo, err
}

// identify reads topic.json and the state, each of which backs the other up.
func (o *opening) identify() error {
	var m meta
	var metaErr error
	var bad []string
	err := o.io(opRead, func() (err error) {
		m, metaErr = readMeta(o.FS, o.dir)
		if metaErr != nil && !isLost(metaErr) {
			return metaErr
		}
		o.saved, bad, err = readState(o.FS, o.dir)
		return err
	})
	if err != nil {
		return err
	}
	for _, path := range bad {
		o.report("%s is damaged or gone; it is written again", path)
	}
	o.saving.due = len(bad) > 0 || o.saved.GetId() != m.ID || !o.saved.GetPaired()
	o.saving.metaDue = m.Sum == 0

	o.id = m.ID
	switch {
	case o.saved == nil && metaErr == nil && m.Sum == 0 && len(bad) == 0:
		// The last release saved no state until retention had dropped something. So
		// whatever is missing from the start of such a log is lost, and can be fetched.
		o.fromZero = true
	case o.saved == nil && len(o.names) > 0 && o.names[0] > 0:
		// Peers may still hold what retention dropped here. With no record of it,
		// it would be taken again, and a cursor would repeat it.
		if err := o.renewID("the record of what retention has dropped is lost"); err != nil {
			return err
		}
	case metaErr != nil:
		if err := o.restoreMeta(metaErr); err != nil {
			return err
		}
	}
	o.synced = o.restoreState(o.saved)
	return nil
}

func (o *opening) restoreMeta(why error) error {
	path := filepath.Join(o.dir, metaFile)
	o.id = o.saved.GetId()
	switch {
	case o.id != 0:
		o.report("%s is damaged or gone; it is written again", path)
	case len(o.names) > 0 || !errors.Is(why, fs.ErrNotExist):
		return o.renewID(path + " is damaged or gone")
	default:
		o.id = o.Monitor.Random() | 1 // a new log
		o.saving.due = true
	}
	o.saving.metaDue = false
	return o.io(opWrite, func() error {
		// An attempt that failed may have made the folder and not synced its name.
		if err := errors.Join(o.FS.SyncDir(o.Root), o.FS.SyncDir(filepath.Dir(o.Root))); err != nil {
			return err
		}
		return writeMeta(o.FS, o.dir, o.Topic, o.id)
	})
}

func (o *opening) loadSegments() error {
	oldest := o.saved.GetFirst()
	if o.saved == nil && len(o.names) > 0 && !o.fromZero {
		oldest = o.names[0]
	}
	// Retention saves the state before it removes files, and may have got no further.
	for len(o.names) > 0 && o.names[0] < oldest {
		o.trimming.dropped = append(o.trimming.dropped, newSegment(o.dir, o.names[0]))
		o.names = o.names[1:]
	}
	if len(o.names) == 0 || o.names[0] > oldest {
		o.names = slices.Insert(o.names, 0, oldest)
	}
	o.first = oldest
	if n := len(o.history); n > 0 {
		o.first = max(oldest, o.history[n-1].End())
	}
	o.survey = survey{offset: o.first, last: o.ledger.Last}

	memory := new(scratch)
	for i, name := range o.names {
		limit := uint64(math.MaxUint64)
		if i+1 < len(o.names) {
			limit = o.names[i+1]
		}
		if err := o.loadSegment(name, limit, memory); err != nil {
			return err
		}
	}
	o.reach(max(o.names[len(o.names)-1], o.saving.checkpoint))
	return nil
}

// reach tells the survey that the log went on up to an offset, and of the
// checkpoint if that lies on the way.
func (o *opening) reach(offset uint64) {
	checkpoint := o.saving.checkpoint
	if o.survey.offset <= checkpoint && checkpoint <= offset {
		o.survey.reach(checkpoint)
		for _, at := range o.synced {
			o.survey.expect(at.ID, at.Seq)
		}
	}
	o.survey.reach(offset)
}

func (o *opening) loadSegment(name, limit uint64, memory *scratch) error {
	g := newSegment(o.dir, name)
	g.first = max(name, o.survey.offset)
	g.end = g.first
	g.dropped = name < o.droppedTo && limit != math.MaxUint64
	var found contents
	err := o.io(opRead, func() (err error) {
		found, err = scan(o.FS, g.path, g.first, limit, memory)
		return err
	})
	if err != nil {
		return err
	}
	o.segments = append(o.segments, g)
	o.indexedTo = max(o.indexedTo, found.indexedTo)

	for i := range found.entries {
		e := &found.entries[i]
		o.reach(e.Offset)
		o.survey.see(e.Span)
		g.note(e)
		o.enter(e, nil)
	}
	o.noteLastEntries(g, found.entries)
	o.adopt(g, found, o.saved.GetIndexed())
	g.dirty = g.dirty || g.end > max(g.first, o.saving.checkpoint)
	// If the last run saw a sync fail, these look flushed and are not.
	g.rewrite = len(g.unindexed) > 0
	if limit == math.MaxUint64 || len(g.unindexed) > 0 {
		g.setEntries(slices.Clone(found.entries))
	}

	// From here on its age is on the monotonic clock.
	now := o.Monitor.Now()
	g.used = now
	if !found.modified.IsZero() {
		g.used = now.Add(-max(now.Sub(found.modified), 0))
	}
	g.born = g.used
	return nil
}

func (o *opening) noteLastEntries(g *segment, entries []entry) {
	left := len(g.streams)
	for i := len(entries) - 1; i >= 0 && left > 0; i-- {
		e := &entries[i]
		if e.Kind != Unknown && e.Last == g.streams[e.Stream].Last {
			o.lastOf[e.Stream] = located{*e, g.fileOf(e)}
			left--
		}
	}
}

// loadSeals takes each stream's seal from its last entry. A stream whose seal
// cannot be read keeps the one from the state, and the scrub reports the cause.
func (o *opening) loadSeals() {
	for _, p := range o.ledger.Publishers() {
		for _, state := range p.Epochs {
			last, ok := o.lastOf[state.ID]
			if !ok || last.size == 0 {
				continue
			}
			var bodies [][]byte
			err := o.io(opRead, func() (err error) {
				bodies, err = readBodies(o.FS, last.file, []entry{last.entry}, nil)
				return err
			})
			if err == nil && bodies[0] != nil {
				o.ledger.SetSeal(state.ID, sealOf(last.Kind, bodies[0]))
			}
		}
	}
}

// sealOf returns a copy of the seal in an entry's body.
func sealOf(kind Kind, body []byte) []byte {
	if kind == Gap {
		return slices.Clone(body)
	}
	seal, err := wire.Field(body, 1)
	if err != nil {
		return nil
	}
	return slices.Clone(seal)
}

// mendHoles cuts off a tail that a power cut has torn, or else patches the holes.
func (o *opening) mendHoles() error {
	checkpoint := o.saving.checkpoint
	unaccounted := false
	for _, h := range o.survey.holes {
		accounted := h.end <= checkpoint || h.room() == 0
		// Unflushed pages reach the disk in any order. So if nothing after a hole is
		// known to have been flushed, the hole is where the log really ends.
		unflushed := h.first >= max(checkpoint, o.indexedTo) && (h.first > 0 || !o.fromZero)
		if unflushed && (!accounted || o.survey.isAmbiguous()) {
			return o.cutAt(h.first)
		}
		unaccounted = unaccounted || !accounted
	}
	// A stream that ends in such a hole is taken again, at the end of the log.
	if unaccounted && !o.survey.isAmbiguous() {
		if err := o.renewID("entries are lost, and not all of them can be named"); err != nil {
			return err
		}
	}
	return o.patchHoles(&o.survey, o.ownerOf)
}

// ownerOf returns the last segment that begins at an offset or before it.
func (o *opening) ownerOf(offset uint64) *segment {
	owner := o.segments[0]
	for _, g := range o.segments {
		if g.name <= offset {
			owner = g
		}
	}
	return owner
}

// cutAt removes everything from an offset on.
func (o *opening) cutAt(offset uint64) error {
	owner := o.ownerOf(offset)
	o.report("the log breaks off at offset %d, as after a power cut; what follows is cut off, and asked of peers", offset)
	return o.io(opWrite, func() error {
		// The newest go first, so that a crash meanwhile leaves no new hole.
		for _, g := range slices.Backward(o.segments[slices.Index(o.segments, owner)+1:]) {
			if err := removeFiles(o.FS, g, logExt, indexExt, patchExt); err != nil {
				return err
			}
		}
		kept, err := scan(o.FS, owner.path, owner.first, offset, new(scratch))
		if err != nil {
			return err
		}
		var size int64
		for _, e := range kept.entries {
			if !e.patched {
				size = e.end()
			}
		}
		err = disk.Use(o.FS, owner.path+logExt, os.O_RDWR|os.O_CREATE, func(f disk.File) error {
			if err := f.Truncate(size); err != nil {
				return err
			}
			return f.Sync()
		})
		if err != nil {
			return err
		}
		return o.FS.SyncDir(o.dir)
	})
}
