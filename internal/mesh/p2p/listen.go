package p2p

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/muster/muster/internal/mesh/addr"
)

// maxBindRetries bounds the search for a port that is free for both QUIC and TCP.
const maxBindRetries = 16

// listen binds each address. An address that is followed by its twin (the same host
// and port on the other transport) is bound together with it, so that the two get
// the same port even if the system chooses it.
func (h *Host) listen() error {
	rest := h.cfg.Listen
	for len(rest) > 0 {
		a := rest[0]
		rest = rest[1:]
		withTwin := len(rest) > 0 && rest[0] == a.Twin()
		if withTwin {
			rest = rest[1:]
		}
		if err := h.listenAt(a, withTwin); err != nil {
			return err
		}
	}
	return nil
}

// listenAt binds a. If a has no IP, as in ":4001", it binds every interface.
func (h *Host) listenAt(a addr.Addr, withTwin bool) error {
	if a.IP.IsValid() {
		_, err := h.bind(a.At(a.IP), withTwin)
		return err
	}
	port, err := h.bind(a.At(netip.IPv4Unspecified()), withTwin)
	if err != nil {
		return err
	}
	// Many hosts have no IPv6, and ":4001" must work there too.
	ipv6 := a.At(netip.IPv6Unspecified())
	ipv6.Port = port
	if _, err := h.bind(ipv6, withTwin); err != nil {
		h.log.Debug("not listening on IPv6", "reason", err)
	}
	return nil
}

// bind listens at want, and at its twin if asked to. It returns the port.
func (h *Host) bind(want addr.Addr, withTwin bool) (uint16, error) {
	for retries := 0; ; retries++ {
		before := h.swarm.ListenAddresses()
		at := want
		err := h.swarm.AddListenAddr(at.Multiaddr())
		if err == nil {
			// The swarm does not say which port it got, so look for what is new.
			added := slices.DeleteFunc(h.swarm.ListenAddresses(), func(m ma.Multiaddr) bool { return ma.Contains(before, m) })
			if len(added) != 1 {
				return 0, fmt.Errorf("cannot listen on %s twice", at)
			}
			at, _ = addr.From(added[0])
			if !withTwin {
				return at.Port, nil
			}
			at = at.Twin()
			err = h.swarm.AddListenAddr(at.Multiaddr())
			if err == nil {
				return at.Port, nil
			}
			h.swarm.ListenClose(added[0])
		}

		if !errors.Is(err, syscall.EADDRINUSE) {
			return 0, fmt.Errorf("cannot listen on %s: %w", at, err)
		}
		// A port that the system chose for one transport may be taken on the other.
		// Another try gets another port.
		mayRetry := want.Port == 0 && retries < maxBindRetries
		if !mayRetry {
			return 0, fmt.Errorf("cannot listen on %s: the port is in use; stop what holds it, or listen on another", at)
		}
	}
}
