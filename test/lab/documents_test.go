//go:build lab && linux

package lab

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/client"
	. "github.com/muster/muster/internal/testkit"
)

// Each node puts documents, removes its oldest, and gets those of the others. The promises are
// that no node hands on a wrong byte, that none is lost while a confirmed copy is intact, that
// each gets its copies back, and that a removed one stays away.

const documentsPerNode = 6

// documentBook is the documents whose put was confirmed.
type documentBook struct {
	// Putters share putting, and an audit takes it for itself.
	putting sync.RWMutex

	mu        sync.Mutex
	documents []*document
	// harmedAt is when each node's files were last wiped or damaged.
	harmedAt                         map[*node]time.Time
	puts, gets, flips, excused, gone int
}

type document struct {
	hash   string
	data   []byte
	putter *node
	copies int
	// intact is the nodes whose copy was confirmed, and has not been harmed since.
	intact []*node
	// A removal that was not confirmed may or may not take effect.
	isRemoving, isRemoved bool
}

func (w *watch) putDocuments(ctx context.Context, n *node) {
	for rest(ctx, time.Second) {
		w.documents.putting.RLock()
		w.removeOldest(ctx, n)
		w.putDocument(ctx, n)
		w.documents.putting.RUnlock()
	}
}

func (w *watch) putDocument(ctx context.Context, n *node) {
	data := make([]byte, 16+rand.IntN(1<<(4+rand.IntN(18))))
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, rand.Uint64()))).Read(data)
	d := &document{hash: fmt.Sprintf("%x", sha256.Sum256(data)), data: data, putter: n, copies: 2 + rand.IntN(2)}
	began := time.Now()
	path := fmt.Sprint("/v1/documents?copies=", d.copies)
	reply, err := client.Decode[muster.Document](n.API.Call(ctx, http.MethodPost, path, nil, data))
	w.expectPassing(ctx, n, err)
	if err != nil {
		return
	}
	if reply.Hash != d.hash || len(reply.Holders) < d.copies {
		w.t.Errorf("%s answered the put of %s with %+v", n.Name, d.hash, reply)
	}
	b := &w.documents
	b.mu.Lock()
	defer b.mu.Unlock()
	d.intact = slices.DeleteFunc(w.holdersIn(reply), func(holder *node) bool { return b.harmedAt[holder].After(began) })
	b.documents = append(b.documents, d)
	b.puts++
}

func (w *watch) holdersIn(d muster.Document) []*node {
	return slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool {
		id, _ := n.id.Load().(peer.ID)
		return !slices.Contains(d.Holders, id)
	})
}

func (w *watch) removeOldest(ctx context.Context, n *node) {
	b := &w.documents
	b.mu.Lock()
	own := slices.DeleteFunc(slices.Clone(b.documents), func(d *document) bool { return d.putter != n || d.isRemoving })
	if len(own) < documentsPerNode {
		b.mu.Unlock()
		return
	}
	own[0].isRemoving = true
	b.mu.Unlock()

	// It fails, too, at a node that was wiped and has a new key.
	began := time.Now()
	_, err := n.API.Call(ctx, http.MethodDelete, client.DocumentPath(own[0].hash), nil, nil)
	b.mu.Lock()
	defer b.mu.Unlock()
	own[0].isRemoved = err == nil && b.harmedAt[n].Before(began)
}

// getDocuments reads from any place in any document. Whatever comes must be right, even if it breaks off.
func (w *watch) getDocuments(ctx context.Context, n *node) {
	b := &w.documents
	for rest(ctx, 500*time.Millisecond) {
		b.mu.Lock()
		recent := slices.Clone(b.documents[max(len(b.documents)-documentsPerNode*len(w.nodes), 0):])
		b.mu.Unlock()
		if len(recent) == 0 {
			continue
		}
		d := recent[rand.IntN(len(recent))]
		err := w.getDocument(ctx, n, d, rand.IntN(2)*rand.IntN(len(d.data)))
		if codeOf(err) != "no-document" {
			w.expectPassing(ctx, n, err)
		}
	}
}

func (w *watch) getDocument(ctx context.Context, n *node, d *document, from int) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	got, err := n.API.Call(ctx, http.MethodGet, client.DocumentPath(d.hash), http.Header{"Range": {fmt.Sprintf("bytes=%d-", from)}}, nil)
	if !bytes.HasPrefix(d.data[from:], got) || err == nil && from+len(got) != len(d.data) {
		w.t.Errorf("%s handed on wrong bytes of %s", n.Name, d.hash)
	}
	if err == nil {
		w.documents.mu.Lock()
		defer w.documents.mu.Unlock()
		w.documents.gets++
	}
	return err
}

func (b *documentBook) harm(n *node, matches func(*document) bool) {
	if b.harmedAt == nil {
		b.harmedAt = map[*node]time.Time{}
	}
	b.harmedAt[n] = time.Now()
	for _, d := range b.documents {
		if matches(d) {
			d.intact = slices.DeleteFunc(d.intact, func(holder *node) bool { return holder == n })
		}
	}
}

func (b *documentBook) wiped(n *node) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.harm(n, func(*document) bool { return true })
	for _, d := range b.documents {
		d.isRemoved = d.isRemoved && d.putter != n // it may have been the only one to know
	}
}

// flip flips a bit in some of a node's documents, or their manifests.
func (b *documentBook) flip(n *node, random *rand.Rand) {
	b.mu.Lock()
	defer b.mu.Unlock()
	files := Must(filepath.Glob(n.dir + "/documents/*/*.*.*"))
	for range min(len(files), 4) {
		path := files[random.IntN(len(files))]
		// The running node may have removed the file by now.
		if _, err := flipBitIn(path, random); err == nil {
			b.flips++
		}
		b.harm(n, func(d *document) bool { return d.hash == filepath.Base(path)[:len(d.hash)] })
	}
}

func (w *watch) auditDocuments() {
	w.t.Helper()
	b := &w.documents
	b.putting.Lock()
	defer b.putting.Unlock()
	b.mu.Lock()
	documents := b.documents
	b.mu.Unlock()

	var kept []*document
	for _, d := range documents {
		switch {
		case d.isRemoved:
			w.auditRemoved(d)
			b.gone++
		case d.isRemoving:
		case len(d.intact) == 0:
			b.excused++
		default:
			w.auditKept(d)
			kept = append(kept, d)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.documents = kept
	w.t.Logf("all nodes get %d documents; so far %d puts and %d gets were confirmed, %d documents stayed removed, %d had a bit flipped, and %d had every confirmed copy harmed",
		len(kept), b.puts, b.gets, b.gone, b.flips, b.excused)
}

func (w *watch) auditKept(d *document) {
	w.t.Helper()
	for _, n := range w.nodes {
		Within(w.t, 2*Patience, func() error { return w.getDocument(w.t.Context(), n, d, 0) })
	}
	// A holder that was wiped with its key is waited for as one that has failed, for a minute.
	Within(w.t, 5*Patience, func() error {
		d.intact = slices.DeleteFunc(w.holdersIn(w.listed(w.nodes[0], d)), func(n *node) bool { return !n.hasIntact(d) })
		return Expect(len(d.intact) >= d.copies, "%s has %d of its %d copies: %v", d.hash, len(d.intact), d.copies, w.nodes[0].status().Warnings)
	})
}

func (w *watch) auditRemoved(d *document) {
	w.t.Helper()
	for _, n := range w.nodes {
		Eventually(w.t, func() error {
			files := Must(filepath.Glob(n.dir + "/documents/*/" + d.hash + "*"))
			return Expect(len(files) == 0 && w.listed(n, d).Hash == "", "%s still has the removed %s: %v", n.Name, d.hash, files)
		})
	}
}

func (w *watch) listed(n *node, d *document) muster.Document {
	list := Must(client.Decode[client.DocumentList](n.API.ListDocuments(w.t.Context())))
	if i := slices.IndexFunc(list.Documents, func(each muster.Document) bool { return each.Hash == d.hash }); i >= 0 {
		return list.Documents[i]
	}
	return muster.Document{}
}

func (n *node) hasIntact(d *document) bool {
	return slices.ContainsFunc(Must(filepath.Glob(n.dir+"/documents/*/"+d.hash+"*")), func(path string) bool {
		data, err := os.ReadFile(path)
		return err == nil && bytes.Equal(data, d.data)
	})
}
