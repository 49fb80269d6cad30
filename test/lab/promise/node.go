package promise

import (
	"slices"
	"time"
)

// node is what is known of one node and its disk.
type node struct {
	index  int
	reader *Reader // the one that lasts, and resumes by its cursor

	holds *holdings
	// gapped has the first place of each gap that has been judged.
	gapped map[Place]bool
	// linkedSince has the peers that are connected for certain.
	linkedSince map[*node]time.Time

	// harmedAt is the last time at which a wipe or damage could take what had been flushed.
	harmedAt time.Time
	// flipped is set from a bit flip until the next start. A running node may answer from
	// memory, and find the damage only when it opens its files again.
	flipped   bool
	firstFlip time.Time // when flipped was last set; zero if this log has never been damaged
	cutAt     time.Time

	// The last time in which the disk did not take writes. It has no end while it lasts.
	hinderedFrom, hinderedUntil time.Time
}

// holdings is the messages that a node holds for certain, and since when.
type holdings struct {
	since map[*message]time.Time
	order []*message
}

func (n *node) forgetHoldings() { n.holds = &holdings{since: map[*message]time.Time{}} }

func (h *holdings) add(m *message, now time.Time) {
	_, known := h.since[m]
	if !known {
		h.since[m] = now
		h.order = append(h.order, m)
	}
}

func (h *holdings) heldBefore(m *message, moment time.Time) bool {
	since, held := h.since[m]
	return held && since.Before(moment)
}

// intactFor reports whether the disk must still have a message, if it ever flushed it.
func (n *node) intactFor(m *message) bool { return !n.flipped && n.harmedAt.Before(m.submitted) }

// keptItsOwn reports whether the node published a message, and no fault could have taken it since.
func (n *node) keptItsOwn(m *message) bool {
	// Only a power cut may take an unsynced message from an intact disk.
	return n.index == m.lane.Node && n.intactFor(m) && (m.isSynced() || n.cutAt.Before(m.submitted))
}

// peersSince returns the undamaged peers that have been connected ever since a moment.
func (n *node) peersSince(moment time.Time) []*node {
	var peers []*node
	for peer, since := range n.linkedSince {
		if since.Before(moment) && !peer.flipped {
			peers = append(peers, peer)
		}
	}
	return peers
}

// Linked notes that every node has just had an answer from every other.
func (b *Book) Linked() {
	for _, n := range b.nodes {
		for _, peer := range b.nodes {
			if peer != n && n.linkedSince[peer].IsZero() {
				n.linkedSince[peer] = b.now()
			}
		}
	}
}

// Unlinked notes a fault that may break any connection of a node. Call it first.
func (b *Book) Unlinked(i int) {
	n := b.nodes[i]
	clear(n.linkedSince)
	for _, peer := range b.nodes {
		delete(peer.linkedSince, n)
	}
}

// Hindered notes that a node's writes may block or fail from now on.
func (b *Book) Hindered(i int) {
	n := b.nodes[i]
	if !n.hinderedAfter(b.now().Add(-NewsTakes)) {
		n.hinderedFrom = b.now()
	}
	n.hinderedUntil = time.Time{}
}

// Unhindered notes that a node's writes work.
func (b *Book) Unhindered(i int) {
	n := b.nodes[i]
	if n.hinderedUntil.IsZero() {
		n.hinderedUntil = b.now()
	}
}

func (n *node) hinderedAfter(moment time.Time) bool {
	return !n.hinderedFrom.IsZero() && (n.hinderedUntil.IsZero() || n.hinderedUntil.After(moment))
}

// Flipped notes damage to a node's files. Call it first.
func (b *Book) Flipped(i int) {
	n := b.nodes[i]
	if !n.flipped {
		n.firstFlip = b.now()
	}
	n.flipped = true
	n.harmedAt = b.now()
	n.reader.claims = nil
}

// Started notes that a node is about to open its files. It reports whether they have
// been damaged since it last did. If so, only reading shows again what it holds.
func (b *Book) Started(i int) (damaged bool) {
	n := b.nodes[i]
	if !n.flipped {
		return false
	}
	n.flipped = false
	n.harmedAt = b.now()
	n.forgetHoldings()
	return true
}

// Wiped notes that a node has lost its log. Its reader begins again.
func (b *Book) Wiped(i int) {
	n := b.nodes[i]
	n.flipped = false
	n.firstFlip = time.Time{}
	n.harmedAt = b.now()
	n.forgetHoldings()
	clear(n.gapped)
	n.reader = b.newReader(n)
}

// maxBatch is more messages than the lab's callers ever have in one batch.
const maxBatch = 64

// Cut notes that some nodes have lost power together. For each it takes what Find
// found in the log that was left.
func (b *Book) Cut(found map[int][]int) {
	onDisk := map[*node]set{}
	for i, numbers := range found {
		n := b.nodes[i]
		n.cutAt = b.now()
		n.reader.claims = nil
		onDisk[n] = newSet(numbers)
		if !n.flipped && slices.ContainsFunc(n.holds.order, func(m *message) bool { return n.lostTail(m, onDisk[n]) }) {
			n.reader.pastTheLog = true
		}
		// The last batch may be torn, though some of its bodies are whole.
		sound := newSet(numbers[:max(len(numbers)-maxBatch, 0)])
		before := n.holds
		n.forgetHoldings()
		for _, m := range before.order {
			if sound.has(m.number) {
				n.holds.add(m, before.since[m])
			}
		}
	}
	b.checkSyncedAreOnDisk(onDisk)
}

func (n *node) lostTail(m *message, onDisk set) bool {
	return n.reader.got.has(m.number) && !onDisk.has(m.number)
}
