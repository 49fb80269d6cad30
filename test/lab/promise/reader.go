package promise

import (
	"slices"
	"time"
)

// Reader is one pass over a node's log, from the oldest message on.
type Reader struct {
	book  *Book
	node  *node
	began time.Time
	// ahead counts the messages from before it began that it has not got.
	ahead int

	got     set
	highest map[author]int
	through map[Stream]uint64
	gaps    []Gap
	// vagueAt is when it last got a gap with no numbers, which may stand for any older message.
	vagueAt time.Time
	// newest is when the newest message that it has got was submitted. A log only grows at
	// its end, so the reader has passed all that the log had at that time.
	newest     time.Time
	pastTheLog bool // a power cut has taken messages that it had

	claims []claim
	// compared is how many of each peer's holdings have been held against a claim.
	compared map[*node]progress
}

// author is a lane under one key. A node that loses its key is a new publisher, and no
// order is promised between publishers.
type author struct {
	Lane
	from string
}

func (b *Book) newReader(n *node) *Reader {
	return &Reader{book: b, node: n, began: b.now(), ahead: len(b.messages), highest: map[author]int{}, through: map[Stream]uint64{}, compared: map[*node]progress{}}
}

// Reader returns the lasting reader of a node.
func (b *Book) Reader(i int) *Reader { return b.nodes[i].reader }

// NewReader returns another reader of a node, which has read nothing.
func (b *Book) NewReader(i int) *Reader { return b.newReader(b.nodes[i]) }

// CaughtUp reports whether the reader has passed all that the log had when it began.
func (r *Reader) CaughtUp() bool { return r.newest.After(r.began) }

// Ahead returns a number that falls as the reader goes on, and is 0 once it has caught up.
func (r *Reader) Ahead() int {
	if r.CaughtUp() {
		return 0
	}
	return r.ahead + 1
}

// Message holds a delivery to the first promise.
func (r *Reader) Message(place Place, body []byte, late bool) {
	b, name := r.book, r.node.index
	b.Figures.Deliveries++
	number, ok := parse(body)
	if !ok || number >= len(b.messages) || len(body) != len(Body(number)) {
		b.Figures.Altered++
		b.breach(1, "n%d delivered %+v altered: %.60q", name, place, body)
		return
	}
	m := b.messages[number]
	b.locate(m, place)
	if r.got.has(number) {
		b.Figures.Repeated++
		b.breach(1, "n%d delivered %v twice", name, m)
		return
	}
	by := author{m.lane, place.From}
	switch {
	case late:
		b.Figures.Late++
	case number < r.highest[by]:
		b.Figures.OutOfOrder++
		b.breach(1, "n%d delivered %v after message %d, and it is not marked late", name, m, r.highest[by])
	}
	r.highest[by] = max(r.highest[by], number)
	r.advance(place.Stream, place.Seq, place.Seq)

	r.judgeClaimsBefore(m.submitted)
	r.got.add(number)
	if !m.submitted.After(r.began) {
		r.ahead--
	}
	r.node.holds.add(m, b.now())
	if m.submitted.After(r.newest) {
		r.newest = m.submitted
	}
}

// advance checks that the messages and gaps of a stream leave no hole.
func (r *Reader) advance(stream Stream, first, last uint64) {
	b, through := r.book, r.through[stream]
	switch {
	case first <= through:
		b.breach(1, "n%d went back to seq %d of %+v after %d", r.node.index, first, stream, through)
	case first > through+1 && r.vagueAt.IsZero():
		b.Figures.Lost += int(first - through - 1)
		b.breach(1, "n%d went from seq %d of %+v to %d with no gap", r.node.index, through, stream, first)
	}
	r.through[stream] = max(through, last)
}

// accountsFor reports whether the reader has got a message, or been told that it will not.
func (r *Reader) accountsFor(m *message) bool {
	if r.got.has(m.number) || m.submitted.Before(r.vagueAt) {
		return true
	}
	return slices.ContainsFunc(r.gaps, func(g Gap) bool { return g.covers(m.place) })
}

// Resumed notes that the node has accepted the reader's cursor.
func (r *Reader) Resumed() {
	r.book.Figures.Resumes++
	if r.pastTheLog {
		r.book.Figures.ResumesPastTheLog++
	}
	r.pastTheLog = false
}

// Refused notes that the node has refused the reader's cursor, and returns the reader
// that takes its place.
func (r *Reader) Refused(why string) *Reader {
	b, n := r.book, r.node
	b.Figures.RefusedCursors++
	// Damage excuses a refusal only until the reader has moved on past it.
	excused := n.flipped || !n.firstFlip.IsZero() && !r.newest.After(n.harmedAt)
	if !excused {
		b.breach(1, "n%d refused a cursor, and its files were not damaged: %s", n.index, why)
	}
	next := b.newReader(n)
	if n.reader == r {
		n.reader = next
	}
	return next
}
