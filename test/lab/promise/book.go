// Package promise judges a cluster by four promises, from what its publishers and
// readers saw and from what the test did to it:
//
//  1. No reader gets a message twice, altered, or out of order without the mark late.
//  2. No gap covers a message that a connected honest node holds.
//  3. A node that is ready with lag 0 has all that its connected peers had offered.
//  4. A message that was confirmed as synced is never lost while one of those disks
//     is intact.
//
// A message is known by the number in its body. A node holds a message if a reader
// has got it from that node, and no fault since could have taken it. Muster's own
// numbers serve to tell which messages a gap stands for.
//
// The package is pure: it is given the time, and is not safe for concurrent use. It
// imports nothing of Muster's.
package promise

import (
	"fmt"
	"time"
)

// NewsTakes is longer than a peer needs to say what it holds, also on busy cores.
const NewsTakes = 4 * time.Second

// maxBreaches bounds the report, since one fault can break a promise for thousands of messages.
const maxBreaches = 20

// Book is all that is known of one run. Nodes are numbered from 0.
type Book struct {
	Figures Figures
	// Breaches describes the first broken promises.
	Breaches []string

	now      func() time.Time
	messages []*message
	byPlace  map[Place]*message
	nodes    []*node
}

// Figures counts what happened, and how often each promise was put to the test.
type Figures struct {
	Messages, Synced, Deliveries             int
	Lost, Repeated, Altered, OutOfOrder      int
	Late, Gaps, RefusedCursors               int
	Resumes, ResumesPastTheLog               int // promise 1
	GapsJudged, GapsWithAPeer, Stalls        int // promise 2
	ClaimsJudged, OffersJudged               int // promise 3
	SyncedSoughtOnDisk, SyncedSoughtByReader int // promise 4
}

func (f Figures) String() string {
	return fmt.Sprintf(`%d messages, %d synced, %d deliveries, %d lost, %d repeated, %d altered, %d out of order, %d late, %d gaps, %d refused cursors
check 1: %d deliveries; %d resumes by cursor, %d of them from a tail that a power cut took
check 2: %d gaps judged, %d of them beside a connected peer; %d polls found a node unready and behind a connected peer
check 3: %d reports of ready with lag 0, held against %d messages of peers
check 4: %d searches for a synced message on a disk after a power cut, and %d by new readers`,
		f.Messages, f.Synced, f.Deliveries, f.Lost, f.Repeated, f.Altered, f.OutOfOrder, f.Late, f.Gaps, f.RefusedCursors,
		f.Deliveries, f.Resumes, f.ResumesPastTheLog,
		f.GapsJudged, f.GapsWithAPeer, f.Stalls,
		f.ClaimsJudged, f.OffersJudged,
		f.SyncedSoughtOnDisk, f.SyncedSoughtByReader)
}

// New returns the book of a cluster in which nothing is connected yet.
func New(size int, now func() time.Time) *Book {
	b := &Book{now: now, byPlace: map[Place]*message{}}
	for i := range size {
		n := &node{index: i, linkedSince: map[*node]time.Time{}, gapped: map[Place]bool{}}
		n.forgetHoldings()
		n.reader = b.newReader(n)
		b.nodes = append(b.nodes, n)
	}
	return b
}

func (b *Book) breach(promise int, format string, args ...any) {
	if len(b.Breaches) < maxBreaches {
		prefix := fmt.Sprintf("%s check %d: ", b.now().Format("15:04:05.000"), promise)
		b.Breaches = append(b.Breaches, prefix+fmt.Sprintf(format, args...))
	}
}
