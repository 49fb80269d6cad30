package addr

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// DefaultPort is the port of a host that is given without one.
const DefaultPort = 4001

// ParseLoose reads a multiaddr, or host, host:port or :port. The last three
// stand for both QUIC and TCP. A missing host leaves IP and Host empty, and a
// missing port becomes port.
func ParseLoose(s string, port uint16) ([]Addr, error) {
	if strings.HasPrefix(s, "/") {
		a, err := Parse(s)
		if err == nil && a.Transport == Circuit {
			err = errors.New("a relay needs no address of its own; give the relaying member's address")
		}
		if err != nil {
			return nil, err
		}
		return []Addr{a}, nil
	}
	if scheme, rest, ok := strings.Cut(s, "://"); ok {
		return nil, fmt.Errorf("%s:// is not used here; write %s", scheme, strings.TrimSuffix(rest, "/"))
	}
	host := s
	if h, p, err := net.SplitHostPort(s); err == nil {
		n, err := strconv.ParseUint(p, 10, 16)
		if err != nil {
			return nil, fmt.Errorf("%q is not a port; write a number up to 65535", p)
		}
		host, port = h, uint16(n)
	} else if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		host = s[1 : len(s)-1]
	}
	a := Addr{Port: port}
	if ip, err := netip.ParseAddr(host); err == nil {
		if ip.Zone() != "" {
			return nil, errors.New("libp2p cannot use a link-local address; give a routable one")
		}
		return Both(a.At(ip)), nil
	}
	if a.Host = strings.ToLower(host); host != "" {
		if err := CheckHost(a.Host); err != nil {
			return nil, err
		}
	}
	return Both(a), nil
}
