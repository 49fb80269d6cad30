package membership

import (
	"time"

	"github.com/muster/muster/internal/atomicfile"
)

// savePause is the least time between two saves of the address book.
const savePause = 250 * time.Millisecond

func (a *Actor) saveLoop() {
	for {
		select {
		case <-a.dirty:
		case <-a.ctx.Done():
			return
		}
		var data []byte
		a.Ask(func(*Machine) { data = a.encode() })
		pause := savePause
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
