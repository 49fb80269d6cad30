package directory

import "time"

// Limits bounds what a directory holds. Every node of a cluster must have the same, so
// they are no setting: only tests use others.
type Limits struct {
	// A write is refused past Keys or ValueBytes. From peers a node takes twice as much,
	// since the two sides of a split may each have filled up.
	Keys       int
	ValueBytes int64
	// A deleted or expired value is remembered for DeletionsFor, while there are no more
	// than Deletions of them, with no more than DeletionBytes. Then it goes into the graves.
	DeletionsFor  time.Duration
	Deletions     int
	DeletionBytes int64
	// Graves is how many records of graves are kept: about one for each time that a node
	// has started and then written a value.
	Graves int
	// Members bounds those that are listed, and GoneMembers those of them that are not alive.
	// Removals is how many removed ones are remembered.
	Members     int
	GoneMembers int
	Removals    int
	// Joins and Orders are kept for good. MemberOrders bounds those that one member signs.
	Joins        int
	Orders       int
	MemberOrders int
	// Documents bounds the records of documents, of which each putter and each holder has one.
	// MemberDocuments bounds those of one member. From peers a node takes twice as many.
	Documents       int
	MemberDocuments int
}

// DefaultLimits are those of every real node. docs/limits.md lists them.
var DefaultLimits = Limits{
	Keys:          1 << 17,
	ValueBytes:    256 << 20,
	DeletionsFor:  30 * 24 * time.Hour,
	Deletions:     1 << 16,
	DeletionBytes: 32 << 20,
	Graves:        1 << 14,
	Members:       1 << 13,
	GoneMembers:   1 << 11,
	Removals:      1 << 11,
	Joins:         1 << 16,
	Orders:        1 << 15,
	MemberOrders:  1 << 10,

	Documents:       1 << 18,
	MemberDocuments: 1 << 16,
}
