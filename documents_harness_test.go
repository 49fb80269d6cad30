package muster_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/documents/catalog"
	"github.com/muster/muster/internal/documents/chunks"
	. "github.com/muster/muster/internal/testkit"
)

const chunk = chunks.Size

// content returns bytes that differ with their size.
func content(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, size))).Read(data)
	return data
}

func hashOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// impatient shortens the waits that a test would otherwise sit through.
func (n *node) impatient() *node {
	n.timing.Grace = catalog.Grace{Left: 200 * time.Millisecond, Failed: 200 * time.Millisecond, Unlisted: time.Second}
	n.timing.Patience.First = 500 * time.Millisecond
	n.timing.FirstRetry = 100 * time.Millisecond
	n.timing.Look = 50 * time.Millisecond
	return n
}

// keepers is cluster, for nodes that prepare changes before they start.
func keepers(t *testing.T, size int, prepare func(*node) *node) (nodes []*node) {
	for i := range size {
		n := plan(t, string(rune('a'+i)))
		if i > 0 {
			n.cfg.Seeds = []string{nodes[0].address()}
		}
		nodes = append(nodes, prepare(n).start())
	}
	whole(t, nodes...)
	for _, n := range nodes {
		Eventually(t, func() error { return Expect(len(n.Members()) == size, "%s lists %v", n.cfg.Name, n.Members()) })
	}
	return nodes
}

func asItIs(n *node) *node { return n }

func (n *node) put(data []byte, options ...muster.DocumentOption) muster.Document {
	n.t.Helper()
	d, err := n.tryPut(data, options...)
	Check(n.t, err)
	Equal(n.t, d.Hash, hashOf(data))
	return d
}

func (n *node) tryPut(data []byte, options ...muster.DocumentOption) (muster.Document, error) {
	return n.PutDocument(Context(n.t), bytes.NewReader(data), options...)
}

func (n *node) tryGet(hash string) ([]byte, error) {
	r, err := n.OpenDocument(Context(n.t), hash)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func (n *node) gets(data []byte) {
	n.t.Helper()
	got, err := n.tryGet(hashOf(data))
	Check(n.t, err)
	Equal(n.t, hashOf(got), hashOf(data))
}

func (n *node) cannotGet(data []byte, kind error) {
	n.t.Helper()
	_, err := n.tryGet(hashOf(data))
	Is(n.t, err, kind)
}

// listing waits until the node's listing of a document, which is zero if there is none, passes a check.
func (n *node) listing(data []byte, passes func(muster.Document) bool) (d muster.Document) {
	n.t.Helper()
	Eventually(n.t, func() error {
		list, err := n.Documents(Context(n.t))
		d = muster.Document{}
		if i := slices.IndexFunc(list, func(d muster.Document) bool { return d.Hash == hashOf(data) }); i >= 0 {
			d = list[i]
		}
		return Expect(err == nil && passes(d), "%s lists %+v, with the error %v", n.cfg.Name, d, err)
	})
	return d
}

func (n *node) seesCopies(data []byte, live int) muster.Document {
	n.t.Helper()
	return n.listing(data, func(d muster.Document) bool { return d.Hash != "" && d.Copies == live })
}

func (n *node) documentFiles() []string {
	return Must(filepath.Glob(filepath.Join(n.cfg.DataDir, "documents", "*", "*")))
}

// fileOf returns the path of a document's bytes.
func (n *node) fileOf(data []byte) string {
	n.t.Helper()
	for _, path := range n.documentFiles() {
		if strings.Contains(path, hashOf(data)) && !strings.HasSuffix(path, ".manifest") {
			return path
		}
	}
	n.t.Fatalf("%s has no file of the document", n.cfg.Name)
	return ""
}

func (n *node) hasNoDocumentFiles() {
	n.t.Helper()
	Eventually(n.t, func() error { return Expect(len(n.documentFiles()) == 0, "%s has %v", n.cfg.Name, n.documentFiles()) })
}

func (n *node) hasIntact(path string, data []byte) {
	n.t.Helper()
	Eventually(n.t, func() error {
		got, err := os.ReadFile(path)
		return Expect(bytes.Equal(got, data), "%s has %d other bytes, with the error %v", n.cfg.Name, len(got), err)
	})
}

// rot changes one byte of a file, and leaves its time as it was.
func rot(t *testing.T, path string, at int) {
	modified := Must(os.Stat(path)).ModTime()
	data := Must(os.ReadFile(path))
	data[at] ^= 1
	Check(t, os.WriteFile(path+".rotten", data, 0o600))
	Check(t, os.Chtimes(path+".rotten", modified, modified))
	Check(t, os.Rename(path+".rotten", path))
}

// split returns the nodes that are among some IDs, and the others.
func split(nodes []*node, ids []peer.ID) (among, others []*node) {
	for _, n := range nodes {
		if slices.Contains(ids, n.id()) {
			among = append(among, n)
		} else {
			others = append(others, n)
		}
	}
	return among, others
}
