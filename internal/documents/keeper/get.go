package keeper

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/documents/catalog"
	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/documents/transfer"
)

// A reader waits recordLag for the record of a put, since the hash may have reached it by a faster
// way. While the node is catching up with a peer, it waits up to catchUpLag.
const (
	recordLag  = time.Second
	catchUpLag = 5 * time.Second
)

// Info describes a document.
type Info struct {
	catalog.Document
	// Holders have a whole copy, and Live of them are alive.
	Holders      []peer.ID
	Wanted, Live int
}

func (k *Keeper) describe(d catalog.Document, c catalog.Cluster) Info {
	info := Info{Document: d, Holders: d.Holders(c.Policy)}
	for _, claim := range d.Claims {
		info.Wanted = max(info.Wanted, c.Place(d, claim).Wanted)
	}
	for _, id := range info.Holders {
		if c.IsAlive(id) {
			info.Live++
		}
	}
	return info
}

// List returns the documents, by hash. A restricted node lists only those that are for it.
func (k *Keeper) List(ctx context.Context) ([]Info, error) {
	if err := k.awaitReviewed(ctx); err != nil {
		return nil, err
	}
	if err := k.cfg.Directory.CheckKnows(); err != nil {
		return nil, err
	}
	c := k.cluster()
	hashes := k.cfg.Directory.DocumentHashes()
	slices.SortFunc(hashes, func(a, b chunks.Hash) int { return bytes.Compare(a[:], b[:]) })
	var list []Info
	for _, hash := range hashes {
		for _, d := range k.lookUp(hash, c) {
			if c.Policy.Unrestricted(k.cfg.Self) || d.IsFor(k.cfg.Self, c.Policy) {
				list = append(list, k.describe(d, c))
			}
		}
	}
	return list, nil
}

// Open returns a reader of a document, which lasts no longer than ctx.
func (k *Keeper) Open(ctx context.Context, hash chunks.Hash) (*transfer.Reader, Info, error) {
	if err := k.awaitReviewed(ctx); err != nil {
		return nil, Info{}, err
	}
	documents, c := k.awaitRecord(ctx, hash)
	own := k.own(k.cfg.Directory.Document(hash))
	err := k.unknown(hash)
	for _, d := range documents {
		if !d.IsFor(k.cfg.Self, c.Policy) {
			err = notForSelf(hash)
			continue
		}
		isProven := len(documents) == 1 || own.Identity == d.Identity && own.Copy.State == record.Held
		if !isProven {
			if err = k.prove(ctx, d.Identity); err != nil {
				continue
			}
		}
		var reader *transfer.Reader
		reader, err = k.open(ctx, d.Identity, k.cfg.Timing.Patience)
		if err == nil {
			return reader, k.describe(d, c), nil
		}
	}
	return nil, Info{}, cmp.Or(context.Cause(ctx), err)
}

func (k *Keeper) awaitRecord(ctx context.Context, hash chunks.Hash) ([]catalog.Document, catalog.Cluster) {
	ctx, cancel := context.WithTimeout(ctx, catchUpLag)
	defer cancel()
	began := time.Now()
	for {
		isLast := ctx.Err() != nil || time.Since(began) >= recordLag && !k.cfg.Directory.ExpectsRecords()
		changed := k.nextChange()
		c := k.cluster()
		documents := k.lookUp(hash, c)
		isForSelf := func(d catalog.Document) bool { return d.IsFor(k.cfg.Self, c.Policy) }
		if slices.ContainsFunc(documents, isForSelf) || isLast {
			return documents, c
		}
		select {
		case <-changed:
		case <-time.After(recordLag / 10):
		case <-ctx.Done():
		}
	}
}

func (k *Keeper) unknown(hash chunks.Hash) error {
	if err := k.cfg.Directory.CheckKnows(); err != nil {
		return err
	}
	return fmt.Errorf("%w as %s: no member has put it, or it has expired or been removed", ErrUnknown, hash)
}

func notForSelf(hash chunks.Hash) error {
	return fmt.Errorf("%w: the document %s is for other members; have it put again for this one", ErrForbidden, hash)
}

// prove reads a document through. It is for when members disagree on what a hash stands for,
// since only the last chunk shows which of them is right.
func (k *Keeper) prove(ctx context.Context, id chunks.Identity) error {
	brief := k.cfg.Timing.Patience.First
	reader, err := k.open(ctx, id, transfer.Patience{First: brief, Later: brief})
	if err != nil {
		return err
	}
	defer reader.Close()
	_, err = io.Copy(io.Discard, reader)
	return err
}

func (k *Keeper) open(ctx context.Context, id chunks.Identity, patience transfer.Patience) (*transfer.Reader, error) {
	// The cache is only a help. Without room in it, or if it cannot be written, the bytes pass through.
	file, _ := k.cfg.Store.Cache(id)
	reader, err := k.client.Open(ctx, transfer.Transfer{
		Identity: id, Holders: k.holdersOf(id), Patience: patience,
		File: file, OnDamage: func(err error) { k.noteReadError(file, err) }, OnUnstored: func(error) error { return nil },
	})
	// If the document went just now, its review may have come before the file was made.
	k.cfg.Changes.Document(id.Hash)
	return reader, err
}

// holdersOf returns a function that says who has a document just then.
func (k *Keeper) holdersOf(id chunks.Identity) func() (transfer.Holders, error) {
	return func() (h transfer.Holders, err error) {
		c := k.cluster()
		d, found := k.find(id, c)
		switch {
		case !found:
			return h, k.unknown(id.Hash)
		case !d.IsFor(k.cfg.Self, c.Policy):
			return h, notForSelf(id.Hash)
		}
		h.Whole, h.Partial = c.Sources(d, k.cfg.Self)
		h.Away = slices.ContainsFunc(d.Holders(c.Policy), func(id peer.ID) bool { return id != k.cfg.Self && !c.IsAlive(id) })
		return h, nil
	}
}
