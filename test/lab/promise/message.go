package promise

import (
	"bytes"
	"fmt"
	"strconv"
	"time"
)

// Stream is what one publisher sent in one run, as Muster names it.
type Stream struct{ From, Epoch string }

// Place is Muster's name for a message.
type Place struct {
	Stream
	Seq uint64
}

// Lane is one caller at a node. It submits a message only when it is done with the
// one before, so its messages have an order.
type Lane struct{ Node, Caller int }

// Terms is what a publish asks for.
type Terms struct {
	Sync bool
	Acks int
}

type message struct {
	number    int
	lane      Lane
	terms     Terms
	place     Place // zero until a receipt or a reader tells
	submitted time.Time
	confirmed time.Time
}

func (m *message) String() string {
	return fmt.Sprintf("message %d of n%d (seq %d of epoch %s, %+v, sent at %s)",
		m.number, m.lane.Node, m.place.Seq, m.place.Epoch, m.terms, m.submitted.Format("15:04:05.000"))
}

func (m *message) isSynced() bool { return m.terms.Sync && !m.confirmed.IsZero() }

const bodyPrefix = "<lab "

// Body returns the body of a message. Its second half follows from its number, so
// that a flipped bit cannot turn one body into another.
func Body(number int) []byte {
	return fmt.Appendf(nil, "%s%d %016x>", bodyPrefix, number, uint64(number+1)*0x9e3779b97f4a7c15)
}

// parse reads the body with which data begins.
func parse(data []byte) (number int, ok bool) {
	rest := bytes.TrimPrefix(data, []byte(bodyPrefix))
	digits, _, _ := bytes.Cut(rest[:min(len(rest), 12)], []byte(" "))
	number, err := strconv.Atoi(string(digits))
	return number, err == nil && number >= 0 && bytes.HasPrefix(data, Body(number))
}

// Find returns the numbers of the whole bodies in a file, in order. It needs to know
// nothing of the file's format.
func Find(file []byte) []int {
	var numbers []int
	for {
		at := bytes.Index(file, []byte(bodyPrefix))
		if at < 0 {
			return numbers
		}
		number, ok := parse(file[at:])
		if ok {
			numbers = append(numbers, number)
		}
		file = file[at+1:]
	}
}

// Submit returns the number of a message that is about to be published.
func (b *Book) Submit(lane Lane, terms Terms) int {
	m := &message{number: len(b.messages), lane: lane, terms: terms, submitted: b.now()}
	b.messages = append(b.messages, m)
	return m.number
}

// Confirm notes that a publish has succeeded.
func (b *Book) Confirm(number int, place Place) {
	m := b.messages[number]
	m.confirmed = b.now()
	b.locate(m, place)
	b.Figures.Messages++
	if m.terms.Sync {
		b.Figures.Synced++
	}
}

// locate checks that everyone gives a message the same place, and no other message that place.
func (b *Book) locate(m *message, place Place) {
	other := b.byPlace[place]
	if other != nil && other != m {
		b.Figures.Altered++
		b.breach(1, "%v is in the place of %v", m, other)
	}
	if m.place != (Place{}) && m.place != place {
		b.breach(1, "%v was published again, as %+v", m, place)
	}
	m.place = place
	b.byPlace[place] = m
}
