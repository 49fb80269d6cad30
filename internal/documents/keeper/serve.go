package keeper

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/documents/store"
	"github.com/muster/muster/internal/documents/transfer"
)

// Serve answers a member's request for a part.
func (k *Keeper) Serve(from peer.ID, stream transfer.Stream) { k.server.Serve(from, stream) }

func (k *Keeper) readPart(from peer.ID, request transfer.Request, buf []byte) transfer.Status {
	file := k.cfg.Store.Find(request.Identity)
	if file == nil {
		return transfer.Lacking
	}
	// Without the key, this node could not tell a false claim from a true one.
	if _, known := file.Key(); !known {
		_, release, err := file.Manifest()
		if err != nil {
			return k.statusOf(file, err)
		}
		release()
	}
	c := k.cluster()
	d, _ := k.find(request.Identity, c)
	if !d.IsFor(from, c.Policy) {
		return transfer.Forbidden
	}

	// The receiver checks every part, so a whole copy is sent as it is. A partial one has holes,
	// and a node that sent those would be named.
	if d.CopyOf(k.cfg.Self).State == record.Held && !request.Check {
		return k.statusOf(file, readUnchecked(file, request, buf))
	}
	return k.statusOf(file, readChecked(file, request, buf))
}

func readUnchecked(file *store.File, request transfer.Request, buf []byte) error {
	if request.OfManifest {
		return file.ReadManifest(buf, chunks.Offset(request.Index))
	}
	return file.ReadChunk(nil, request.Index, buf)
}

func readChecked(file *store.File, request transfer.Request, buf []byte) error {
	m, release, err := file.Manifest()
	if err != nil {
		return err
	}
	defer release()
	if request.OfManifest {
		copy(buf, m[chunks.Offset(request.Index):])
		return nil
	}
	return file.ReadChunk(m, request.Index, buf)
}

func (k *Keeper) statusOf(file *store.File, err error) transfer.Status {
	switch {
	case err == nil:
		return transfer.OK
	case errors.Is(err, store.ErrAbsent):
		return transfer.Lacking
	case errors.Is(err, store.ErrDamaged):
		k.noteReadError(file, err)
		return transfer.Damaged
	}
	return transfer.Busy // it is short of descriptors
}
