package membership

import (
	"time"

	"github.com/muster/muster/internal/atomicfile"
)

// The time between two saves of the address book grows with its size, and stays
// under a second.
const minSavePause, maxSavePause, savePauseForAByte = 250 * time.Millisecond, 800 * time.Millisecond, 10 * time.Microsecond

func (a *Actor) saveLoop() {
	for {
		select {
		case <-a.dirty:
		case <-a.ctx.Done():
			return
		}
		var data []byte
		a.Ask(func(*Machine) { data = a.encode() })
		pause := min(minSavePause+time.Duration(len(data))*savePauseForAByte, maxSavePause)
		if err := a.save(data); err != nil {
			pause = urgentCap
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
