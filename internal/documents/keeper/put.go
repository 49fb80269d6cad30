package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/documents/catalog"
	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/documents/store"
	"github.com/muster/muster/internal/documents/transfer"
)

// MaxPuts bounds the puts that are reading their bytes at once.
const MaxPuts = 64

// Terms is what a put asks for.
type Terms struct {
	Copies  int // or 0 for the default
	KeepFor time.Duration
	For     []peer.ID // sorted, or empty for everyone
}

// Put stores a document, and waits for its copies. With ErrUnconfirmed it is stored and
// announced, and the Info is valid.
func (k *Keeper) Put(ctx context.Context, content io.Reader, terms Terms) (Info, error) {
	ctx, cancel := k.within(ctx)
	defer cancel()
	if err := k.awaitReviewed(ctx); err != nil {
		return Info{}, err
	}
	// A node that has lost its folder may have put these bytes before, and for longer.
	// Until it has heard from its cluster, its new record would replace that one.
	if err := k.cfg.Directory.CheckKnows(); err != nil {
		return Info{}, err
	}
	id, err := k.store(ctx, content, terms)
	if err != nil {
		return Info{}, err
	}
	return k.awaitCopies(ctx, id, terms.Copies)
}

// intake is a document on its way in.
type intake struct {
	upload *store.Upload
	hasher *chunks.Hasher
	size   int64
	// refusal is why the bytes are no longer written. They are still hashed for as long as they
	// could be those of a document that the node has, which takes neither room nor quota.
	refusal error
	largest int64
}

func (k *Keeper) store(ctx context.Context, content io.Reader, terms Terms) (id chunks.Identity, err error) {
	k.mu.Lock()
	isBusy := k.puts == MaxPuts
	if !isBusy {
		k.puts++
	}
	k.mu.Unlock()
	if isBusy {
		return id, transfer.ErrBusy
	}
	defer func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.puts--
	}()

	in := &intake{upload: k.cfg.Store.NewUpload(), hasher: chunks.NewHasher()}
	defer in.upload.Close()
	if err := k.receive(ctx, in, content); err != nil {
		return id, err
	}
	id, manifest := in.hasher.Finish()
	j, err := k.beginPut(ctx, id)
	if err != nil {
		return id, err
	}
	hadFile := k.cfg.Store.Find(id) != nil
	err = k.commit(ctx, in, id, manifest)
	if err == nil {
		err = k.announce(ctx, id, manifest.Key(), terms)
	}
	k.endPut(j, err == nil, hadFile)
	return id, err
}

func (k *Keeper) receive(ctx context.Context, in *intake, content io.Reader) error {
	buf := make([]byte, chunks.Size)
	for {
		// io.ReadFull would not do. It reports a reader that has ended as it does one that was cut off.
		var size int
		var err error
		for size < len(buf) && err == nil && ctx.Err() == nil {
			var n int
			n, err = content.Read(buf[size:])
			size += n
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil && err != io.EOF { // an error that only wraps EOF is no end
			return fmt.Errorf("the document cannot be read, and is not stored: %w", err)
		}
		if refusal := k.take(in, buf[:size]); refusal != nil || err != nil {
			return refusal
		}
	}
}

func (k *Keeper) take(in *intake, data []byte) error {
	in.size += int64(len(data))
	if in.size > chunks.MaxDocument {
		return fmt.Errorf("%w: the limit is %d GiB; split it", ErrTooLarge, chunks.MaxDocument>>30)
	}
	_, _ = in.hasher.Write(data)
	if in.refusal == nil {
		k.mu.Lock()
		overQuota := k.checkPut(in.size)
		k.mu.Unlock()
		if overQuota != nil && in.size > k.largestOwn(in) {
			return overQuota
		}
		in.refusal = asStorage(in.upload.Append(data))
	}
	if in.refusal != nil {
		in.upload.Close()
		if in.size > k.largestOwn(in) {
			return in.refusal
		}
	}
	return nil
}

// largestOwn returns the size of the largest document that this node has put or holds, or -1.
func (k *Keeper) largestOwn(in *intake) int64 {
	if in.largest != 0 {
		return in.largest
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	in.largest = -1
	for _, e := range k.entries {
		if e.charge.isPut || e.isHeld {
			in.largest = max(in.largest, e.charge.bytes)
		}
	}
	return in.largest
}

func asStorage(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrClosed):
		return transfer.ErrClosed
	}
	return fmt.Errorf("%w: %w", ErrStorage, err)
}

// beginPut makes the put its document's job, and charges it to the quota.
func (k *Keeper) beginPut(ctx context.Context, id chunks.Identity) (*job, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for e := k.entries[id.Hash]; e != nil && e.job != nil; e = k.entries[id.Hash] {
		k.stopCopy(e)
		if err := k.awaitJobEnd(ctx, e); err != nil {
			return nil, err
		}
	}
	if e := k.entries[id.Hash]; e == nil || !e.charge.isPut {
		if err := k.checkPut(id.Size); err != nil {
			return nil, err
		}
	}
	e := k.entry(id.Hash)
	e.job = &job{id: id, isPut: true, cancel: func(error) {}}
	k.ledger.set(e, charge{bytes: chargeOf(id.Size), isPut: true, payer: e.charge.payer})
	return e.job, nil
}

// awaitJobEnd releases mu until the entry's job may have ended.
func (k *Keeper) awaitJobEnd(ctx context.Context, e *entry) error {
	if e.job == nil {
		return nil
	}
	changed := k.changed
	k.mu.Unlock()
	defer k.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (k *Keeper) commit(ctx context.Context, in *intake, id chunks.Identity, manifest chunks.Manifest) error {
	if in.refusal == nil {
		in.refusal = asStorage(in.upload.Commit(id, manifest))
	}
	if in.refusal == nil {
		return nil
	}
	// A whole copy that the node already has will do.
	file := k.cfg.Store.Find(id)
	isHeld := k.own(k.cfg.Directory.Document(id.Hash)).Copy.State == record.Held
	if !isHeld || file == nil || file.Verify(func(int) error { return ctx.Err() }) != nil || file.Flush() != nil {
		return in.refusal
	}
	return nil
}

// announce writes the put's record, and takes it back if it cannot be saved.
func (k *Keeper) announce(ctx context.Context, id chunks.Identity, key chunks.Key, terms Terms) error {
	dir := k.cfg.Directory
	now, _ := dir.Time()
	before := k.own(dir.Document(id.Hash))
	put := catalog.Merge(before.Put, record.Put{
		Time: now.UnixNano(), Expires: now.Add(terms.KeepFor).UnixNano(), Copies: terms.Copies,
		Everyone: len(terms.For) == 0, For: terms.For, Proof: key.Proof(k.cfg.Self),
	})
	if len(put.For) > record.MaxRecipients {
		return fmt.Errorf("%w put: with those of the earlier one, it is for more than %d members; remove it first", ErrInvalid, record.MaxRecipients)
	}
	err := dir.UpdateDocument(id.Hash, func(own *record.Document) {
		own.Identity = id
		own.Put = &put
		own.PutUntil = max(own.PutUntil, put.Expires)
		own.Copy = record.Copy{State: record.Held, Until: max(own.Copy.Until, put.Expires)}
	})
	if err != nil {
		return err
	}
	if err := dir.AwaitSaved(ctx); err != nil {
		undo := dir.UpdateDocument(id.Hash, func(own *record.Document) {
			own.Put = before.Put
			own.Copy = before.Copy
		})
		if errors.Is(undo, directory.ErrClosed) {
			return undo
		}
		return errors.Join(cmp.Or(context.Cause(ctx), asStorage(err)), undo)
	}
	return nil
}

func (k *Keeper) endPut(j *job, succeeded, hadFile bool) {
	if file := k.cfg.Store.Find(j.id); !succeeded && !hadFile && file != nil {
		file.Discard()
		k.cfg.Store.Sweep()
	}
	r := k.newRound()
	k.mu.Lock()
	defer k.mu.Unlock()
	if succeeded {
		k.entry(j.id.Hash).checked = check{at: time.Now()}
	}
	k.endJob(j)
	k.review(j.id.Hash, r)
}

// Remove takes back this node's put of a document. It returns the other members that have put
// it too, for whom it stays.
func (k *Keeper) Remove(ctx context.Context, hash chunks.Hash) (keptBy []peer.ID, err error) {
	if err := k.awaitReviewed(ctx); err != nil {
		return nil, err
	}
	r := k.newRound()
	var putters []peer.ID
	for _, d := range k.lookUp(hash, r.Cluster) {
		for _, claim := range d.Claims {
			putters = append(putters, claim.From)
		}
	}
	switch {
	case len(putters) == 0:
		return nil, k.unknown(hash)
	case !slices.Contains(putters, k.cfg.Self):
		return nil, fmt.Errorf("%w: %s put the document %s, and only that member can remove it", ErrForbidden, putters[0], hash)
	}

	if err := k.cfg.Directory.UpdateDocument(hash, func(own *record.Document) { own.Put = nil }); err != nil {
		return nil, err
	}
	// The file goes first, since the disk may be too full to save the record.
	k.mu.Lock()
	k.review(hash, r)
	k.mu.Unlock()
	k.cfg.Store.Sweep()
	keptBy = slices.DeleteFunc(putters, func(id peer.ID) bool { return id == k.cfg.Self })
	return keptBy, k.cfg.Directory.AwaitSaved(ctx)
}
