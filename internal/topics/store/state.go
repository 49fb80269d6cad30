package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/stream"
)

// The state says what retention has dropped. Nothing else does, and no peer could,
// so it is kept twice.
const (
	stateFile = "state"
	copyFile  = "state.copy"
	maxState  = 256 << 20
	// saveEvery bounds the age of the checkpoint of a log that grows.
	saveEvery = time.Minute
)

type saving struct {
	due        bool
	metaDue    bool // topic.json is to be written too
	checkpoint uint64
	paired     bool // both copies have been written
	saysPaired bool // and the last save said so
	last       time.Time
	begun      uint64 // counts the saves
	finished   uint64
	ended      sched.Signal
}

func (v *saving) isStale(durable uint64) bool { return durable != v.checkpoint || !v.saysPaired }

// readState returns the state, or nil, and the paths of the copies that are bad.
func readState(fsys disk.FS, dir string) (state *SavedState, bad []string, err error) {
	statePath, copyPath := filepath.Join(dir, stateFile), filepath.Join(dir, copyFile)
	state, stateErr := readStateFile(fsys, statePath)
	if stateErr != nil && !isLost(stateErr) {
		return nil, nil, stateErr
	}
	spare, copyErr := readStateFile(fsys, copyPath)
	if copyErr != nil && !isLost(copyErr) {
		return nil, nil, copyErr
	}
	// A young log has neither, and a crash in the first save can leave just one.
	if errors.Is(stateErr, errBadFile) || stateErr != nil && spare.GetPaired() {
		bad = append(bad, statePath)
	}
	if errors.Is(copyErr, errBadFile) || copyErr != nil && state.GetPaired() {
		bad = append(bad, copyPath)
	}
	if state == nil {
		state = spare
	}
	return state, bad, nil
}

func readStateFile(fsys disk.FS, path string) (*SavedState, error) {
	data, err := disk.ReadFile(fsys, path, maxState)
	if err != nil {
		return nil, err
	}
	state := new(SavedState)
	if len(data) <= 4 || le.Uint32(data) != checksum(data[4:]) || proto.Unmarshal(data[4:], state) != nil {
		return nil, errBadFile
	}
	return state, nil
}

// restoreState takes in what was saved, and returns how far each stream had got
// at the checkpoint.
func (s *Store) restoreState(state *SavedState) (synced []stream.Position) {
	s.saving.checkpoint = state.GetCheckpoint()
	s.saving.paired = state.GetPaired()
	s.saving.saysPaired = state.GetPaired()
	s.saving.last = s.Monitor.Now()
	for _, saved := range state.GetPublishers() {
		p := &stream.Publisher{
			ID: peer.ID(saved.GetId()), Floor: saved.GetFloor(), FloorLast: saved.GetFloorLast(), GapsOnly: saved.GetGapsOnly(),
			Silent:  time.Duration(saved.GetSilentSeconds()) * time.Second,
			Unheard: time.Duration(saved.GetUnheardSeconds()) * time.Second,
		}
		for _, e := range saved.GetEpochs() {
			id := stream.ID{Publisher: p.ID, Epoch: e.GetEpoch()}
			p.Epochs = append(p.Epochs, stream.NewState(id, e.GetDropped(), e.GetSeal()))
			synced = append(synced, stream.Position{ID: id, Seq: e.GetSynced()})
		}
		s.ledger.Restore(p)
	}

	names := make(map[uint32]peer.ID, len(state.GetNames()))
	for i, name := range state.GetNames() {
		names[uint32(i)] = peer.ID(name)
	}
	for _, span := range state.GetHistory() {
		s.history = append(s.history, Span{
			Kind: Kind(span.GetKind()), Offset: span.GetOffset(), Tag: span.GetTag(),
			Stream: stream.ID{Publisher: names[span.GetName()], Epoch: span.GetEpoch()},
			Range:  stream.Range{First: span.GetFirst(), Last: span.GetLast()},
		})
	}
	for _, saved := range state.GetSkips() {
		var positions []stream.Position
		for _, at := range saved.GetPositions() {
			id := stream.ID{Publisher: names[at.GetName()], Epoch: at.GetEpoch()}
			positions = append(positions, stream.Position{ID: id, Seq: at.GetSeq()})
		}
		s.skips = append(s.skips, newSkip(positions, s.Monitor.Now()))
	}
	return synced
}

// snapshot holds only what the segments no longer do, and what is flushed. So it
// is never ahead of them, whatever a power cut takes from their tail.
func (s *Store) snapshot() *SavedState {
	state := &SavedState{First: s.segments[0].name, Topic: s.Topic, Id: s.id, Checkpoint: s.flushing.durable, Paired: s.saving.paired}
	state.Indexed = state.GetCheckpoint()
	for _, g := range s.segments {
		if len(g.unindexed) > 0 {
			state.Indexed = min(state.GetIndexed(), g.unindexed[0].Offset)
		}
	}
	for _, p := range s.ledger.Publishers() {
		saved := &SavedPublisher{
			Id: []byte(p.ID), Floor: p.Floor, FloorLast: p.FloorLast, GapsOnly: p.GapsOnly,
			SilentSeconds: int64(p.Silent.Seconds()), UnheardSeconds: int64(p.Unheard.Seconds()),
		}
		for _, e := range p.Epochs {
			saved.Epochs = append(saved.Epochs, &SavedEpoch{Epoch: e.Epoch, Dropped: e.Dropped, Seal: e.Seal, Synced: e.Synced})
		}
		state.Publishers = append(state.Publishers, saved)
	}

	names := map[peer.ID]uint32{}
	nameOf := func(publisher peer.ID) uint32 {
		if _, ok := names[publisher]; !ok {
			names[publisher] = uint32(len(state.Names))
			state.Names = append(state.Names, []byte(publisher))
		}
		return names[publisher]
	}
	for _, span := range s.history {
		state.History = append(state.History, &SavedSpan{
			Kind: uint32(span.Kind), Offset: span.Offset, Tag: span.Tag,
			Name: nameOf(span.Stream.Publisher), Epoch: span.Stream.Epoch, First: span.First, Last: span.Last,
		})
	}
	for _, skip := range s.skips {
		saved := new(SavedSkip)
		for _, at := range skip.Positions {
			saved.Positions = append(saved.Positions, &SavedPosition{Name: nameOf(at.Publisher), Epoch: at.Epoch, Seq: at.Seq})
		}
		state.Skips = append(state.Skips, saved)
	}
	return state
}

// save writes the state. If that fails, it stays due. It releases the lock.
func (s *Store) save() {
	state, withMeta := s.snapshot(), s.saving.metaDue
	indexes := slices.DeleteFunc(slices.Clone(s.segments), func(g *segment) bool { return !g.indexUnsynced })
	s.saving.due = false
	s.saving.metaDue = false
	s.saving.begun++

	err := s.io(opSave, func() error {
		// An index that stops short of what the state says then means damage, and no crash.
		for _, g := range indexes {
			if err := disk.Use(s.FS, g.path+indexExt, os.O_RDWR, disk.File.Sync); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return s.writeState(state, withMeta)
	})
	if err == nil {
		for _, g := range indexes {
			g.indexUnsynced = false
		}
		s.saving.checkpoint = state.GetCheckpoint()
		s.saving.paired = true
		s.saving.saysPaired = state.GetPaired()
		s.saving.last = s.Monitor.Now()
	} else {
		s.saving.due = true
		s.saving.metaDue = s.saving.metaDue || withMeta
	}
	// The ID was renewed meanwhile, and topic.json may have got the old one back.
	s.saving.metaDue = s.saving.metaDue || withMeta && state.GetId() != s.id
	s.saving.finished++
	s.saving.ended.Fire()
}

func (s *Store) writeState(state *SavedState, withMeta bool) error {
	data, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, 4), state)
	if err != nil {
		return err
	}
	le.PutUint32(data, checksum(data[4:]))
	if withMeta {
		if err := writeMeta(s.FS, s.dir, s.Topic, state.GetId()); err != nil {
			return err
		}
	}
	if err := atomicfile.WriteOn(s.FS, filepath.Join(s.dir, copyFile), data); err != nil {
		return err
	}
	return atomicfile.WriteOn(s.FS, filepath.Join(s.dir, stateFile), data)
}

// awaitSave has the state saved, and waits for the attempt. It releases the lock.
func (s *Store) awaitSave(ctx context.Context) {
	next := s.saving.begun + 1
	s.saving.due = true
	s.upkeep.Kick()
	s.Monitor.AwaitDisk(ctx, &s.saving.ended, func() bool { return s.closed || s.saving.finished >= next })
}
