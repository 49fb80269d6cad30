package p2p

import (
	"net"
	"net/netip"
	"slices"
	"strings"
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

// ownAddrs holds this node's addresses. It is read without a lock, so it is
// replaced as a whole and never changed.
type ownAddrs struct {
	nics       []nic
	listening  []addr.Addr // everywhere that its sockets answer
	advertised []addr.Addr // those that the operator gave
	announced  []addr.Addr // what peers are told: advertised, and then part of listening
}

// nic is one address of a network interface.
type nic struct {
	name   string
	prefix netip.Prefix
	mtu    int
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

// refreshAddrs works this node's addresses out again. If they have changed, it tells
// the observer and every peer.
func (h *Host) refreshAddrs() {
	var bound []addr.Addr
	for _, m := range h.swarm.ListenAddresses() {
		if a, err := addr.From(m); err == nil {
			bound = append(bound, a)
		}
	}
	// The swarm lists them in no fixed order. Backwards by text, QUIC comes before TCP.
	slices.SortFunc(bound, func(a, b addr.Addr) int { return strings.Compare(b.String(), a.String()) })
	own := h.cfg.Advertise.apply(bound, interfaces())
	old := h.own.Swap(own)
	if slices.Equal(old.listening, own.listening) {
		return
	}
	h.observer.Listening(own.listening)
	for _, l := range h.links() {
		l.post(func(o *outbox) { o.profile = true })
	}
}

// apply works out a node's addresses from its sockets and its interfaces.
func (adv Advertise) apply(bound []addr.Addr, nics []nic) *ownAddrs {
	own := &ownAddrs{
		nics:       nics,
		listening:  expandWildcards(bound, nics),
		advertised: adv.extraFor(bound),
	}
	var selected []addr.Addr
	for _, a := range own.listening {
		dialable := a.IP.IsGlobalUnicast() || a.IP.IsLoopback()
		if dialable && adv.selects(a.IP, nics) && !slices.Contains(own.advertised, a) {
			selected = append(selected, a)
		}
	}
	// Peers keep only the first few, so the most useful go first.
	slices.SortStableFunc(selected, func(a, b addr.Addr) int { return announceRank(a) - announceRank(b) })
	own.announced = slices.Concat(own.advertised, selected)
	return own
}

// expandWildcards returns the bound addresses, with each 0.0.0.0 or :: followed by
// the addresses of the interfaces that it covers.
func expandWildcards(bound []addr.Addr, nics []nic) []addr.Addr {
	var addrs []addr.Addr
	for _, b := range bound {
		addrs = append(addrs, b)
		if !b.IP.IsUnspecified() {
			continue
		}
		for _, n := range nics {
			if ip := n.prefix.Addr(); ip.Is4() == b.IP.Is4() {
				addrs = append(addrs, b.At(ip))
			}
		}
	}
	return addrs
}

// extraFor returns the extra addresses on whose transport the node listens, with
// their ports filled in.
func (adv Advertise) extraFor(bound []addr.Addr) []addr.Addr {
	var addrs []addr.Addr
	for _, a := range adv.Extra {
		i := slices.IndexFunc(bound, func(b addr.Addr) bool { return b.Transport == a.Transport })
		if i < 0 {
			continue
		}
		if a.Port == 0 {
			a.Port = bound[i].Port
		}
		addrs = append(addrs, a)
	}
	return addrs
}

// announceRank puts IPv4 first, then IPv6, and loopback last.
func announceRank(a addr.Addr) int {
	switch {
	case a.IP.IsLoopback():
		return 2
	case a.IP.Is6():
		return 1
	}
	return 0
}

// selects reports whether Interfaces and Networks let ip be announced.
func (adv Advertise) selects(ip netip.Addr, nics []nic) bool {
	if len(adv.Interfaces) == 0 && len(adv.Networks) == 0 {
		return true
	}
	inNetwork := slices.ContainsFunc(adv.Networks, func(p netip.Prefix) bool { return p.Contains(ip) })
	onInterface := slices.ContainsFunc(nics, func(n nic) bool {
		return n.prefix.Addr() == ip && slices.Contains(adv.Interfaces, n.name)
	})
	return inNetwork || onInterface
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

// shareable drops the addresses that mean nothing on another host. It keeps them if
// this node has only loopback, because then the whole cluster is on one host.
func (h *Host) shareable(addrs []ma.Multiaddr) []ma.Multiaddr {
	onNetwork := slices.ContainsFunc(h.Addrs(), func(a addr.Addr) bool { return a.Scope() != addr.Loopback })
	if !onNetwork {
		return addrs
	}
	return slices.DeleteFunc(slices.Clone(addrs), func(m ma.Multiaddr) bool {
		a, err := addr.From(m)
		return err == nil && !a.Portable()
	})
}
