package membership

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/mesh/addr"
)

// discovery is an address that mDNS found. Anyone on the network can announce
// one, so there is a limit on how many are kept, and for how long.
type discovery struct {
	addr  addr.Addr
	until time.Time
}

const (
	maxDiscovered = 256
	discoveryTTL  = time.Minute
)

func (e Discovered) apply(m *Machine) {
	for _, a := range e.Addrs {
		known := slices.ContainsFunc(m.discovered, func(d discovery) bool { return d.addr == a })
		if !known && len(m.discovered) < maxDiscovered {
			m.discovered = append(m.discovered, discovery{addr: a, until: m.now.Add(discoveryTTL)})
		}
	}
}

// planDiscovered drops the addresses that have expired, and dials the others
// unless a connected peer is there.
func (m *Machine) planDiscovered() {
	m.discovered = slices.DeleteFunc(m.discovered, func(d discovery) bool { return d.until.Before(m.now) })
	for _, d := range m.discovered {
		if m.occupant(d.addr) == nil {
			m.dial(d.addr, time.Time{}, urgentLimit)
		}
	}
}
