package membership

import (
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
)

// Vet says why a node must be refused before admission, or returns nil. dialed
// is where it answered, and is zero if it called us.
func (m *Machine) Vet(id peer.ID, dialed addr.Addr) error {
	// Whoever is in the book was admitted before, or vouched for by one who was.
	if id == m.cfg.Self || m.book.Get(id) != nil {
		return nil
	}
	if err := m.checkSeedID(id, dialed); err != nil {
		return err
	}
	if len(m.cfg.Trust) == 0 || slices.Contains(m.cfg.Trust, id) {
		return nil
	}
	if !dialed.IsZero() {
		return fmt.Errorf("%s is not on the trust list", id)
	}
	return m.vetCaller(id)
}

// checkSeedID refuses a node that answered where the seeds name only other nodes.
// Several seeds may lead to one address. It is enough that one of them names this
// node, or names none.
func (m *Machine) checkSeedID(id peer.ID, dialed addr.Addr) error {
	var expected peer.ID
	for _, n := range m.seeds {
		for _, t := range n.targets {
			if t.Addr != dialed {
				continue
			}
			if t.ID == "" || t.ID == id {
				return nil
			}
			if expected == "" {
				expected = t.ID
			}
		}
	}
	if expected != "" {
		return fmt.Errorf("the seed names %s, but %s answered", expected, id)
	}
	return nil
}

// vetCaller judges a node that called us, and is neither in the book nor on the
// trust list.
func (m *Machine) vetCaller(id peer.ID) error {
	// A node that was refused at a seed's address must not get in by calling back.
	for _, ep := range m.endpoints {
		if ep.outcome.Peer == id && ep.outcome.Cause == link.UnexpectedID {
			return fmt.Errorf("%s posed as a seed, and no member vouches for it", id)
		}
	}
	// A trusted seed is how others enter, so it takes calls from the start.
	if slices.Contains(m.cfg.Trust, m.cfg.Self) {
		return nil
	}
	if len(m.linked) == 0 {
		return errors.New("this node has not yet entered through a trusted seed")
	}
	return nil
}
