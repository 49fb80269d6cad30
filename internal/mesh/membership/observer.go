package membership

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
)

// These methods are how the network talks to an Actor.

// Vet is Machine.Vet.
func (a *Actor) Vet(id peer.ID, dialed addr.Addr) error {
	err := errors.New("this node is stopping")
	a.Ask(func(m *Machine) { err = m.Vet(id, dialed) })
	return err
}

// Linked sends the event of that name.
func (a *Actor) Linked(info link.Info) { a.Send(Linked{info}) }

// Unlinked sends the event of that name.
func (a *Actor) Unlinked(id peer.ID, end link.End) { a.Send(Unlinked{id, end}) }

// Sees sends the event of that name.
func (a *Actor) Sees(from peer.ID, members []link.Member) { a.Send(Sees{from, members}) }

// Discovered sends the event of that name.
func (a *Actor) Discovered(addrs []addr.Addr) { a.Send(Discovered{addrs}) }

// Listening sends the event of that name.
func (a *Actor) Listening(addrs []addr.Addr) { a.Send(Listening{addrs}) }
