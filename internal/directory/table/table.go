// Package table holds one record for each slot, in a hash tree for each kind. Two nodes
// find where they differ by comparing digests from the root down, at a cost that follows
// the difference and not the size.
//
// A tree's shape depends only on the records in it, never on the order in which they came.
// A Table is not safe for concurrent use. Of Muster's packages it imports only record.
package table

import (
	"crypto/sha256"
	"iter"
	"slices"

	"github.com/muster/muster/internal/directory/record"
)

const (
	// Fanout is how many children a branch has: one for each hexadecimal digit of a slot.
	Fanout = 16
	// LeafSize is the most records in a leaf.
	LeafSize = 32
	// MaxPath is the length of a path that has every digit of a slot.
	MaxPath = 1 + 2*(len(record.Slot{})-1)
)

// Digest sums up the records under a path. It is zero if there are none.
type Digest [16]byte

// Path is a kind, and then the first digits of a slot's hash, a byte for each.
type Path []byte

// Valid reports whether a path from a peer can be used.
func (p Path) Valid() bool {
	return len(p) > 0 && len(p) <= MaxPath && !slices.ContainsFunc(p[1:], func(digit byte) bool { return digit >= Fanout })
}

// Child returns the path with one more digit.
func (p Path) Child(digit int) Path { return append(slices.Clip(p), byte(digit)) }

func digitOf(slot record.Slot, depth int) byte {
	if depth%2 == 0 {
		return slot[1+depth/2] >> 4
	}
	return slot[1+depth/2] & 0xf
}

// Table is ready to use when zero.
type Table struct {
	roots [len(record.Kinds) + 1]node
}

// node is a leaf, unless it has children.
type node struct {
	count    int
	children *[Fanout]node
	records  []*record.Record // sorted by slot
	digest   Digest           // zero until it is asked for
}

func (t *Table) root(kind record.Kind) *node {
	if !kind.Known() {
		return new(node)
	}
	return &t.roots[kind]
}

func (n *node) search(slot record.Slot) (int, bool) {
	return slices.BinarySearchFunc(n.records, slot, func(r *record.Record, slot record.Slot) int { return r.Slot.Compare(slot) })
}

// Count returns how many records of a kind there are.
func (t *Table) Count(kind record.Kind) int { return t.root(kind).count }

// Get returns a slot's record, or nil.
func (t *Table) Get(slot record.Slot) *record.Record {
	n := t.root(slot.Kind())
	for depth := 0; n.children != nil; depth++ {
		n = &n.children[digitOf(slot, depth)]
	}
	if i, found := n.search(slot); found {
		return n.records[i]
	}
	return nil
}

// Put puts a record in its slot, whatever was there.
func (t *Table) Put(r *record.Record) { t.root(r.Slot.Kind()).set(r.Slot, r, 0) }

// Delete empties a slot.
func (t *Table) Delete(slot record.Slot) { t.root(slot.Kind()).set(slot, nil, 0) }

func (n *node) set(slot record.Slot, r *record.Record, depth int) {
	n.digest = Digest{}
	if n.children != nil {
		child := &n.children[digitOf(slot, depth)]
		n.count -= child.count
		child.set(slot, r, depth+1)
		n.count += child.count
		if n.count <= LeafSize {
			*n = node{count: n.count, records: slices.Collect(n.all)}
		}
		return
	}

	i, found := n.search(slot)
	if found {
		n.records = slices.Delete(n.records, i, i+1)
	}
	if r != nil {
		n.records = slices.Insert(n.records, i, r)
	}
	n.count = len(n.records)
	if n.count > LeafSize {
		records := n.records
		*n = node{children: new([Fanout]node), count: n.count}
		for _, each := range records {
			n.children[digitOf(each.Slot, depth)].set(each.Slot, each, depth+1)
		}
	}
}

// All yields the records of a kind, by slot. The table must not change meanwhile.
func (t *Table) All(kind record.Kind) iter.Seq[*record.Record] { return t.root(kind).all }

func (n *node) all(yield func(*record.Record) bool) { n.walk(yield) }

func (n *node) walk(yield func(*record.Record) bool) (more bool) {
	for _, r := range n.records {
		if !yield(r) {
			return false
		}
	}
	for i := 0; n.children != nil && i < Fanout; i++ {
		if !n.children[i].walk(yield) {
			return false
		}
	}
	return true
}

// at returns the node at a valid path. Below a leaf, it makes one up.
func (t *Table) at(path Path) *node {
	n := t.root(record.Kind(path[0]))
	for depth, digit := range path[1:] {
		if n.children != nil {
			n = &n.children[digit]
			continue
		}
		records := slices.DeleteFunc(slices.Clone(n.records), func(r *record.Record) bool { return digitOf(r.Slot, depth) != digit })
		n = &node{count: len(records), records: records}
	}
	return n
}

// Digest returns the digest of the records under a valid path.
func (t *Table) Digest(path Path) Digest { return t.at(path).sum() }

func (n *node) sum() Digest {
	if n.count == 0 || n.digest != (Digest{}) {
		return n.digest
	}
	children, stamps := n.describe()
	sum := sha256.Sum256(slices.Concat([]byte{byte(len(n.records))}, children, stamps))
	n.digest = Digest(sum[:len(n.digest)])
	return n.digest
}

// Describe returns what is at a valid path: the digests of a branch's children, or the
// stamps of a leaf.
func (t *Table) Describe(path Path) (children, stamps []byte) { return t.at(path).describe() }

func (n *node) describe() (children, stamps []byte) {
	for _, r := range n.records {
		stamps = r.Append(stamps)
	}
	for i := 0; n.children != nil && i < Fanout; i++ {
		digest := n.children[i].sum()
		children = append(children, digest[:]...)
	}
	return children, stamps
}
