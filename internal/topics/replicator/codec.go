package replicator

import (
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// maxHoles bounds the holes in one head.
const maxHoles = 64

var errAbsurd = errors.New("it sent a head or a want that no log could have")

func encodeHeads(heads []stream.Head) []*wire.Head {
	out := make([]*wire.Head, len(heads))
	for i, h := range heads {
		out[i] = &wire.Head{
			Publisher: []byte(h.Publisher), Epoch: h.Epoch, Last: h.Last, Seal: h.Seal,
			Fresh: h.Fresh, Synced: h.Synced, SilentSeconds: uint32(h.Silent / time.Second),
		}
		if h.Tip != (stream.Tip{}) {
			out[i].Tip = heads[i].Tip[:]
		}
		for _, hole := range h.Holes {
			out[i].Holes = append(out[i].Holes, &wire.Range{First: hole.First, Last: hole.Last})
		}
	}
	return out
}

func decodeHeads(heads []*wire.Head) ([]stream.Head, error) {
	out := make([]stream.Head, len(heads))
	for i, h := range heads {
		id, err := decodeStream(h.GetPublisher(), h.GetEpoch(), h.GetLast())
		if err != nil || len(h.GetHoles()) > maxHoles || len(h.GetSeal()) > batch.MaxSeal {
			return nil, errAbsurd
		}
		out[i] = stream.Head{
			ID: id, Last: h.GetLast(), Seal: h.GetSeal(), Fresh: h.GetFresh(), Synced: h.GetSynced(),
			Silent: time.Duration(h.GetSilentSeconds()) * time.Second,
		}
		copy(out[i].Tip[:], h.GetTip())
		var end uint64
		for _, hole := range h.GetHoles() {
			if hole.GetFirst() <= end || hole.GetLast() < hole.GetFirst() || hole.GetLast() > h.GetLast() {
				return nil, errAbsurd
			}
			end = hole.GetLast()
			out[i].Holes = out[i].Holes.With(stream.Range{First: hole.GetFirst(), Last: end})
		}
	}
	return out, nil
}

func encodeRequests(requests []request) []*wire.Want {
	out := make([]*wire.Want, len(requests))
	for i, r := range requests {
		out[i] = &wire.Want{Publisher: []byte(r.id.Publisher), Epoch: r.id.Epoch, From: r.from, Until: r.until}
	}
	return out
}

func decodeRequests(wants []*wire.Want) ([]request, error) {
	out := make([]request, len(wants))
	for i, w := range wants {
		id, err := decodeStream(w.GetPublisher(), w.GetEpoch(), w.GetFrom())
		if err != nil {
			return nil, err
		}
		out[i] = request{id: id, from: w.GetFrom(), until: w.GetUntil()}
	}
	return out, nil
}

func decodeStream(publisher []byte, epoch, seq uint64) (stream.ID, error) {
	id, err := peer.IDFromBytes(publisher)
	if err != nil || len(publisher) > wire.MaxID || seq > stream.MaxSeq || epoch == 0 {
		return stream.ID{}, errAbsurd
	}
	return stream.ID{Publisher: id, Epoch: epoch}, nil
}
