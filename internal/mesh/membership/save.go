package membership

import (
	"time"

	"github.com/muster/muster/internal/atomicfile"
)

// The pause between two saves of the address book grows with its size, and stays
// under a second.
const (
	minSavePause     = 250 * time.Millisecond
	maxSavePause     = 800 * time.Millisecond
	savePausePerByte = 10 * time.Microsecond
)

// requestSave wakes saveLoop if the address book has changed. It never blocks.
func (a *Actor) requestSave() {
	if a.machine.book.Revision() == a.saved {
		return
	}
	select {
	case a.dirty <- struct{}{}:
	default:
	}
}

// saveLoop writes the address book in a goroutine of its own, so that a slow disk
// does not hold up the machine.
func (a *Actor) saveLoop() {
	for {
		select {
		case <-a.dirty:
		case <-a.ctx.Done():
			return
		}
		var data []byte
		a.Ask(func(*Machine) { data = a.encode() })
		pause := min(minSavePause+time.Duration(len(data))*savePausePerByte, maxSavePause)
		if err := a.save(data); err != nil {
			pause = urgentLimit
			// Mark the book as unsaved, so that the write is tried again after the pause.
			a.Ask(func(*Machine) { a.saved = 0 })
		}
		select {
		case <-time.After(pause):
		case <-a.ctx.Done():
			return
		}
	}
}

// encode returns the address book, or nil if it has not changed.
func (a *Actor) encode() []byte {
	book := a.machine.book
	if book.Revision() == a.saved {
		return nil
	}
	a.saved = book.Revision()
	data, err := book.Encode()
	if err != nil {
		a.saveErr.Store(&err)
	}
	return data
}

func (a *Actor) save(data []byte) error {
	if data == nil {
		return nil
	}
	err := atomicfile.Write(a.env.BookPath, data)
	a.saveErr.Store(&err)
	return err
}
