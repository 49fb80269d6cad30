package p2p

import (
	"slices"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/wire"
)

// ownProfile returns what this node tells the peer about itself.
func (l *Link) ownProfile() *wire.Profile {
	cfg := &l.host.cfg
	own := l.host.own.Load()
	return &wire.Profile{
		Name:       cfg.Name,
		Version:    cfg.Version,
		Relay:      cfg.Relay,
		Addresses:  l.encodeAddrs(own.announced),
		Advertised: l.encodeAddrs(own.advertised),
		Observed:   l.via.String(),
		Mtu:        uint32(l.mtu),
		Directory:  true,
		Transport:  wire.Preference(slices.Index(preferences, cfg.Transport)),
	}
}

// preferences has the transport for each wire.Preference.
var preferences = []addr.Transport{
	wire.Preference_PREFERENCE_QUIC: addr.QUIC,
	wire.Preference_PREFERENCE_TCP:  addr.TCP,
	wire.Preference_PREFERENCE_AUTO: addr.Auto,
}

// setProfile takes in what the peer says about itself. It needs host.mu.
func (l *Link) setProfile(p *wire.Profile) {
	l.info.Nonce = l.nonce
	l.info.Relay = p.GetRelay()
	l.info.Directory = p.GetDirectory()
	l.info.Name = text.Clip(p.GetName(), maxLabel)
	l.info.Version = text.Clip(p.GetVersion(), maxLabel)
	l.info.Addrs = l.decodeAddrs(p.GetAddresses())
	l.info.Advertised = l.decodeAddrs(p.GetAdvertised())
	l.observed, _ = addr.Parse(p.GetObserved())
	l.peerMTU = int(p.GetMtu())
	l.prefers = addr.Auto
	if i := int(p.GetTransport()); i >= 0 && i < len(preferences) {
		l.prefers = preferences[i]
	}
	l.info.Chosen = l.chosen()
	if !l.outbound && l.via.Transport == addr.TCP {
		l.info.Via = l.listeningAt()
	}
}

// listeningAt returns where a peer that called over TCP listens, on the IP address that it called from.
// The call itself came from a passing port, which says nothing to anyone. It needs host.mu.
func (l *Link) listeningAt() addr.Addr {
	for _, a := range l.info.Addrs {
		if a.IP == l.via.IP && a.Transport == addr.TCP && !slices.Contains(l.info.Advertised, a) {
			return a
		}
	}
	return l.via
}

// chosen returns the transport that suits the link's path. It needs host.mu.
func (l *Link) chosen() addr.Transport {
	if l.plain {
		return addr.Auto
	}
	return l.trips.Choose(l.host.cfg.Transport, l.prefers)
}

func (l *Link) encodeAddrs(addrs []addr.Addr) []string {
	var out []string
	for _, a := range addrs {
		if len(out) < maxAddrs && l.carries(a) {
			out = append(out, a.String())
		}
	}
	return out
}

func (l *Link) decodeAddrs(texts []string) []addr.Addr {
	var out []addr.Addr
	for _, s := range texts[:min(len(texts), maxAddrs)] {
		if a, err := addr.Parse(s); err == nil && l.carries(a) {
			out = append(out, a)
		}
	}
	return out
}

// carries reports whether a means the same at both ends of the link. Only such
// addresses are sent or believed.
func (l *Link) carries(a addr.Addr) bool {
	bothLoopback := a.Scope() == addr.Loopback && l.via.Scope() == addr.Loopback
	return a.Portable() || bothLoopback
}
