package topic

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/catchup"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

func encodeHeads(heads []stream.Head, own stream.ID) []*wire.Head {
	out := make([]*wire.Head, len(heads))
	for i, h := range heads {
		out[i] = &wire.Head{Publisher: []byte(h.Publisher), Epoch: h.Epoch, Last: h.Last, Seal: h.Seal, Fresh: h.Fresh || h.ID == own}
		for _, hole := range h.Holes {
			out[i].Holes = append(out[i].Holes, &wire.Range{First: hole.First, Last: hole.Last})
		}
	}
	return out
}

var errAbsurd = errors.New("it sent a head or a want that no log could have")

func decodeHeads(heads []*wire.Head) ([]stream.Head, error) {
	out := make([]stream.Head, len(heads))
	for i, h := range heads {
		id, err := decodeStream(h.GetPublisher(), h.GetEpoch(), h.GetLast())
		if err != nil || len(h.GetHoles()) > stream.MaxHoles || len(h.GetSeal()) > batch.MaxSeal {
			return nil, errAbsurd
		}
		out[i] = stream.Head{ID: id, Last: h.GetLast(), Seal: h.GetSeal(), Fresh: h.GetFresh()}
		var end uint64
		for _, hole := range h.GetHoles() {
			if hole.GetFirst() <= end || hole.GetLast() < hole.GetFirst() || hole.GetLast() > h.GetLast() {
				return nil, errAbsurd
			}
			end = hole.GetLast()
			out[i].Holes = append(out[i].Holes, stream.Range{First: hole.GetFirst(), Last: end})
		}
	}
	return out, nil
}

func encodeWants[W catchup.Want | catchup.Fetch](wants []W) []*wire.Want {
	out := make([]*wire.Want, len(wants))
	for i, each := range wants {
		w := catchup.Want(each)
		out[i] = &wire.Want{Publisher: []byte(w.Stream.Publisher), Epoch: w.Stream.Epoch, From: w.From}
	}
	return out
}

func decodeStream(publisher []byte, epoch, seq uint64) (stream.ID, error) {
	id, err := peer.IDFromBytes(publisher)
	if err != nil || len(publisher) > wire.MaxID || seq > stream.MaxSeq || epoch == 0 {
		return stream.ID{}, errAbsurd
	}
	return stream.ID{Publisher: id, Epoch: epoch}, nil
}
