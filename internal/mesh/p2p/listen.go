package p2p

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/muster/muster/internal/mesh/addr"
)

// Advertise says at which addresses a node tells others to reach it.
type Advertise struct {
	// Extra comes before what it listens on. A port of 0 is the one it listens on.
	Extra []addr.Addr
	// Interfaces and Networks, if there are any, narrow what it listens on.
	Interfaces []string
	Networks   []netip.Prefix
}

// ownAddrs is replaced, never changed.
type ownAddrs struct {
	nics       []nic
	listening  []addr.Addr
	announced  []addr.Addr
	advertised []addr.Addr
}

// nic is one address of a network interface.
type nic struct {
	name   string
	prefix netip.Prefix
	mtu    int
}

// listen binds each address. QUIC and TCP on port 0 of one host get one port.
func (h *Host) listen() error {
	for i := 0; i < len(h.cfg.Listen); i++ {
		group := h.cfg.Listen[i : i+1]
		if i+1 < len(h.cfg.Listen) && h.cfg.Listen[i+1] == group[0].Twin() {
			group = h.cfg.Listen[i : i+2]
			i++
		}
		a := group[0]
		if a.IP.IsValid() {
			if _, err := h.bind(group, a.IP, a.Port); err != nil {
				return err
			}
			continue
		}
		port, err := h.bind(group, netip.IPv4Unspecified(), a.Port)
		if err != nil {
			return err
		}
		// Many hosts have no IPv6, and ":4001" must work there too.
		if _, err := h.bind(group, netip.IPv6Unspecified(), port); err != nil {
			h.log.Debug("not listening on IPv6", "reason", err)
		}
	}
	return nil
}

func (h *Host) bind(group []addr.Addr, ip netip.Addr, port uint16) (uint16, error) {
	for tries := 0; ; tries++ {
		before := h.swarm.ListenAddresses()
		at := group[0].At(ip)
		at.Port = port
		err := h.swarm.AddListenAddr(at.Multiaddr())
		if err == nil {
			bound := slices.DeleteFunc(h.swarm.ListenAddresses(), func(m ma.Multiaddr) bool { return ma.Contains(before, m) })
			if len(bound) != 1 {
				return 0, fmt.Errorf("cannot listen on %s twice", at)
			}
			at, _ = addr.From(bound[0])
			if len(group) == 1 {
				return at.Port, nil
			}
			at = at.Twin()
			if err = h.swarm.AddListenAddr(at.Multiaddr()); err == nil {
				return at.Port, nil
			}
			h.swarm.ListenClose(bound[0])
		}
		switch inUse := errors.Is(err, syscall.EADDRINUSE); {
		case inUse && port == 0 && tries < 16:
		case inUse:
			return 0, fmt.Errorf("cannot listen on %s: the port is in use; stop what holds it, or listen on another", at)
		default:
			return 0, fmt.Errorf("cannot listen on %s: %w", at, err)
		}
	}
}

func (h *Host) watchInterfaces() {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			h.refreshAddrs()
		case <-h.ctx.Done():
			return
		}
	}
}

func (h *Host) refreshAddrs() {
	var bound []addr.Addr
	for _, m := range h.swarm.ListenAddresses() {
		if a, err := addr.From(m); err == nil {
			bound = append(bound, a)
		}
	}
	slices.SortFunc(bound, func(a, b addr.Addr) int { return strings.Compare(b.String(), a.String()) })
	own := h.cfg.Advertise.apply(bound, interfaces())
	if old := h.own.Swap(own); slices.Equal(old.listening, own.listening) {
		return
	}
	h.observer.Listening(own.listening)
	for _, l := range h.links() {
		l.post(func(o *outbox) { o.profile = true })
	}
}

// apply works out a node's addresses from its sockets and its interfaces.
func (adv Advertise) apply(bound []addr.Addr, nics []nic) *ownAddrs {
	own := &ownAddrs{nics: nics}
	for _, b := range bound {
		own.listening = append(own.listening, b)
		for _, n := range nics {
			if ip := n.prefix.Addr(); b.IP.IsUnspecified() && ip.Is4() == b.IP.Is4() {
				own.listening = append(own.listening, b.At(ip))
			}
		}
	}
	for _, a := range adv.Extra {
		i := slices.IndexFunc(bound, func(b addr.Addr) bool { return b.Transport == a.Transport })
		if i < 0 {
			continue
		}
		if a.Port == 0 {
			a.Port = bound[i].Port
		}
		own.advertised = append(own.advertised, a)
	}
	for _, a := range own.listening {
		if (a.IP.IsGlobalUnicast() || a.IP.IsLoopback()) && adv.selects(a.IP, nics) && !slices.Contains(own.advertised, a) {
			own.announced = append(own.announced, a)
		}
	}
	// Peers keep only the first few, so the most useful go first.
	rank := func(a addr.Addr) int {
		switch {
		case a.IP.IsLoopback():
			return 2
		case a.IP.Is6():
			return 1
		}
		return 0
	}
	slices.SortStableFunc(own.announced, func(a, b addr.Addr) int { return rank(a) - rank(b) })
	own.announced = slices.Concat(own.advertised, own.announced)
	return own
}

func (adv Advertise) selects(ip netip.Addr, nics []nic) bool {
	return len(adv.Interfaces)+len(adv.Networks) == 0 ||
		slices.ContainsFunc(adv.Networks, func(p netip.Prefix) bool { return p.Contains(ip) }) ||
		slices.ContainsFunc(nics, func(n nic) bool { return n.prefix.Addr() == ip && slices.Contains(adv.Interfaces, n.name) })
}

func interfaces() []nic {
	all, err := net.Interfaces()
	if err != nil {
		return []nic{{prefix: netip.MustParsePrefix("127.0.0.1/8")}}
	}
	var nics []nic
	for _, iface := range all {
		if iface.Flags&net.FlagUp == 0 {
			continue
		}
		addrs, _ := iface.Addrs()
		for _, a := range addrs {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil {
				nics = append(nics, nic{iface.Name, prefix, iface.MTU})
			}
		}
	}
	return nics
}

// mtuTowards returns the MTU of the interface on ip's network or, for a routed
// address, the largest that could apply.
func (own *ownAddrs) mtuTowards(ip netip.Addr) (mtu int) {
	for _, n := range own.nics {
		if n.prefix.Contains(ip) {
			return n.mtu
		}
		if n.prefix.Addr().IsGlobalUnicast() {
			mtu = max(mtu, n.mtu)
		}
	}
	return mtu
}

// Addrs returns the addresses that this node announces.
func (h *Host) Addrs() []addr.Addr { return h.own.Load().announced }

// identifyAddrs is what identify and Kademlia say of this node. They tell every
// peer the same, so loopback is left out if there is anything else.
func (h *Host) identifyAddrs(found []ma.Multiaddr) []ma.Multiaddr {
	var out []ma.Multiaddr
	for _, a := range h.Addrs() {
		out = append(out, a.Multiaddr())
	}
	for _, m := range found {
		if _, err := addr.From(m); err != nil {
			out = append(out, m) // on a transport of the application's
		}
	}
	return h.shareable(out)
}

func (h *Host) shareable(addrs []ma.Multiaddr) []ma.Multiaddr {
	if !slices.ContainsFunc(h.Addrs(), func(a addr.Addr) bool { return a.Scope() != addr.Loopback }) {
		return addrs
	}
	return slices.DeleteFunc(slices.Clone(addrs), func(m ma.Multiaddr) bool {
		a, err := addr.From(m)
		return err == nil && !a.Portable()
	})
}
