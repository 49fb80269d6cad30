package msglog

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/topics/stream"
)

func (l *Log) statePath() string { return filepath.Join(l.dir, "state") }

// encodeState holds only what the segments no longer do. So it is never ahead
// of them, whatever a power cut takes from their tail.
func (l *Log) encodeState() ([]byte, error) {
	state := &SavedState{First: l.First()}
	for _, p := range l.Ledger.Publishers() {
		saved := &SavedPublisher{
			Id: []byte(p.ID), Floor: p.Floor,
			SilentSeconds: int64(p.Silent.Seconds()), UnheardSeconds: int64(p.Unheard.Seconds()),
		}
		for _, s := range p.Epochs {
			saved.Epochs = append(saved.Epochs, &SavedEpoch{Epoch: s.Epoch, Dropped: s.Dropped, Seal: s.Seal, Fresh: s.Fresh})
		}
		state.Publishers = append(state.Publishers, saved)
	}
	names := map[peer.ID]uint32{}
	for _, s := range l.history {
		name, ok := names[s.Stream.Publisher]
		if !ok {
			name = uint32(len(names))
			names[s.Stream.Publisher], state.Names = name, append(state.Names, []byte(s.Stream.Publisher))
		}
		state.History = append(state.History, &SavedSpan{
			Offset: s.Offset, Run: s.Run, Name: name, Epoch: s.Stream.Epoch, First: s.First, Last: s.Last, Kind: uint32(s.Kind),
		})
	}
	data, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, 4), state)
	if err == nil {
		le.PutUint32(data, checksum(data[4:]))
	}
	return data, err
}

// loadState returns the offset of the oldest entry that was retained.
func (l *Log) loadState() (first uint64, err error) {
	data, err := os.ReadFile(l.statePath())
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	var state SavedState
	if len(data) < 4 || le.Uint32(data) != checksum(data[4:]) || proto.Unmarshal(data[4:], &state) != nil {
		return 0, errors.New("it is damaged")
	}
	for _, saved := range state.GetPublishers() {
		p := &stream.Publisher{
			ID: peer.ID(saved.GetId()), Floor: saved.GetFloor(),
			Silent:  time.Duration(saved.GetSilentSeconds()) * time.Second,
			Unheard: time.Duration(saved.GetUnheardSeconds()) * time.Second,
		}
		for _, e := range saved.GetEpochs() {
			s := &stream.State{Dropped: e.GetDropped()}
			s.Head = stream.Head{ID: stream.ID{Publisher: p.ID, Epoch: e.GetEpoch()}, Last: s.Dropped, Seal: e.GetSeal(), Fresh: e.GetFresh()}
			if s.Dropped > 0 {
				s.Holes = []stream.Range{{First: 1, Last: s.Dropped}}
			}
			p.Epochs = append(p.Epochs, s)
		}
		l.Ledger.Restore(p)
	}
	names := make([]peer.ID, len(state.GetNames()))
	for i, name := range state.GetNames() {
		names[i] = peer.ID(name)
	}
	for _, s := range state.GetHistory() {
		if int(s.GetName()) < len(names) {
			l.history = append(l.history, Span{
				Kind: Kind(s.GetKind()), Offset: s.GetOffset(), Run: s.GetRun(),
				Stream: stream.ID{Publisher: names[s.GetName()], Epoch: s.GetEpoch()},
				Range:  stream.Range{First: s.GetFirst(), Last: s.GetLast()},
			})
		}
	}
	return state.GetFirst(), nil
}
