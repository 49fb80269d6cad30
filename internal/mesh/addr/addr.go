// Package addr is the one form in which Muster holds a network address: a
// comparable value for the multiaddrs that it can dial. It imports nothing
// else of Muster's.
package addr

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

// Transport is how an address is dialled.
type Transport uint8

// The transports.
const (
	QUIC Transport = iota + 1
	TCP
	Circuit
)

func (t Transport) String() string { return [...]string{"other", "quic", "tcp", "relay"}[t] }

// Scope is from where an address can be reached. Lower is nearer.
type Scope uint8

// The scopes.
const (
	Loopback Scope = iota
	Private
	Public
	Hostname
	Relay
)

func (s Scope) String() string {
	return [...]string{"loopback", "private", "public", "hostname", "relay"}[s]
}

// Addr is an IP address or host name with a port, or a circuit through a
// relay. The zero Addr stands for an address that Muster cannot dial.
type Addr struct {
	IP        netip.Addr
	Host      string
	Family    uint8 // of the records to ask for with Host: 4, 6, or 0 for both
	Transport Transport
	Port      uint16
	Via, To   peer.ID // of a circuit
}

// Both returns a for QUIC and for TCP.
func Both(a Addr) []Addr {
	a.Transport = QUIC
	return []Addr{a, a.Twin()}
}

// Twin returns the same host and port on the other direct transport.
func (a Addr) Twin() Addr {
	switch a.Transport {
	case QUIC:
		a.Transport = TCP
	case TCP:
		a.Transport = QUIC
	}
	return a
}

// At returns a with its host replaced by ip.
func (a Addr) At(ip netip.Addr) Addr {
	return Addr{IP: ip.Unmap(), Port: a.Port, Transport: a.Transport}
}

// IsZero reports whether a is the zero Addr.
func (a Addr) IsZero() bool { return a.Transport == 0 }

var carrierNAT = netip.MustParsePrefix("100.64.0.0/10")

// Scope classifies a.
func (a Addr) Scope() Scope {
	switch {
	case a.Transport == Circuit:
		return Relay
	case a.Host == "localhost", a.IP.IsLoopback():
		return Loopback
	case a.Host != "":
		return Hostname
	case a.IP.IsPrivate(), a.IP.IsLinkLocalUnicast(), carrierNAT.Contains(a.IP):
		return Private
	}
	return Public
}

// Portable reports whether a means anything on another host. Loopback and
// link-local addresses do not.
func (a Addr) Portable() bool {
	return a.Port != 0 && (a.Scope() == Hostname || a.IP.IsGlobalUnicast())
}

// String returns a as a multiaddr.
func (a Addr) String() string {
	var host string
	switch {
	case a.IsZero():
		return ""
	case a.Transport == Circuit:
		return "/p2p/" + a.Via.String() + "/p2p-circuit/p2p/" + a.To.String()
	case a.IP.Is4():
		host = "/ip4/" + a.IP.String()
	case a.IP.Is6():
		host = "/ip6/" + a.IP.String()
	case a.Family == 0:
		host = "/dns/" + a.Host
	default:
		host = "/dns" + strconv.Itoa(int(a.Family)) + "/" + a.Host
	}
	if a.Transport == TCP {
		return host + "/tcp/" + strconv.Itoa(int(a.Port))
	}
	return host + "/udp/" + strconv.Itoa(int(a.Port)) + "/quic-v1"
}

// Multiaddr returns a, which must not be zero, for libp2p.
func (a Addr) Multiaddr() ma.Multiaddr { return ma.StringCast(a.String()) }

// Strings returns each address as a multiaddr.
func Strings(addrs []Addr) []string {
	out := make([]string, len(addrs))
	for i, a := range addrs {
		out[i] = a.String()
	}
	return out
}

// Parse reads what String writes.
func Parse(s string) (Addr, error) {
	m, err := ma.NewMultiaddr(s)
	if err != nil {
		return Addr{}, err
	}
	return From(m)
}

var errShape = errors.New("write /ip4, /ip6, /dns, /dns4 or /dns6 with a host, and then /udp/PORT/quic-v1 or /tcp/PORT")

// From converts a multiaddr, or says why Muster cannot dial it.
func From(m ma.Multiaddr) (Addr, error) {
	if n := len(m); n >= 3 && m[n-3].Code() == ma.P_P2P && m[n-2].Code() == ma.P_CIRCUIT && m[n-1].Code() == ma.P_P2P {
		return Addr{Transport: Circuit, Via: peer.ID(m[n-3].RawValue()), To: peer.ID(m[n-1].RawValue())}, nil
	}
	var a Addr
	switch {
	case len(m) == 2 && m[1].Code() == ma.P_TCP:
		a.Transport = TCP
	case len(m) == 3 && m[1].Code() == ma.P_UDP && m[2].Code() == ma.P_QUIC_V1:
		a.Transport = QUIC
	case len(m) == 3 && m[1].Code() == ma.P_UDP && m[2].Code() == ma.P_QUIC:
		return Addr{}, fmt.Errorf("libp2p no longer speaks draft QUIC; write %s/quic-v1", m[:2])
	default:
		return Addr{}, errShape
	}
	port := m[1].RawValue()
	a.Port = uint16(port[0])<<8 | uint16(port[1])
	switch m[0].Code() {
	case ma.P_IP4, ma.P_IP6:
		ip, _ := netip.AddrFromSlice(m[0].RawValue())
		return a.At(ip), nil
	case ma.P_DNS:
	case ma.P_DNS4:
		a.Family = 4
	case ma.P_DNS6:
		a.Family = 6
	default:
		return Addr{}, errShape
	}
	a.Host = strings.ToLower(m[0].Value())
	if err := CheckHost(a.Host); err != nil {
		return Addr{}, err
	}
	return a, nil
}

// CheckHost says why name cannot be a DNS name, or returns nil.
func CheckHost(name string) error {
	labels := strings.Split(strings.TrimSuffix(name, "."), ".")
	for _, label := range labels {
		odd := strings.ContainsFunc(label, func(r rune) bool {
			return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_'
		})
		if odd || label == "" || len(label) > 63 || len(name) > 254 {
			return fmt.Errorf("%q is not a host name; use letters, digits, - and _, with dots between the parts", name)
		}
	}
	if len(labels) > 1 && strings.Trim(name, "0123456789.") == "" {
		return fmt.Errorf("%q is not an IP address; write four numbers from 0 to 255", name)
	}
	return nil
}
