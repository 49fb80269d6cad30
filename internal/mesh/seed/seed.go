// Package seed parses the spellings of a seed, and resolves them to addresses.
// Of Muster's packages it imports only addr.
package seed

import (
	"errors"
	"fmt"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
)

// Seed is a place to look for the cluster. Exactly one of Addrs, DNSAddr and
// SRV is set.
type Seed struct {
	Text    string      // as the user wrote it
	ID      peer.ID     // the node that must answer, if the seed names one
	Addrs   []addr.Addr // one host, on one transport or both
	DNSAddr string
	SRV     string
}

// Of returns the seed for one address.
func Of(a addr.Addr) Seed { return Seed{Text: a.String(), Addrs: []addr.Addr{a}} }

// Literal reports whether s needs no look-up.
func (s Seed) Literal() bool { return len(s.Addrs) > 0 && s.Addrs[0].Host == "" }

// Parse reads any spelling of a seed. Its error gives the cause and the fix.
func Parse(text string) (Seed, error) {
	s := Seed{Text: text}
	rest, err := s.cutID(strings.TrimSpace(text))
	if err != nil {
		return Seed{}, err
	}
	if name, ok := strings.CutPrefix(strings.ToLower(rest), "srv://"); ok {
		s.SRV = name
		return s, addr.CheckHost(name)
	}
	if name, ok := strings.CutPrefix(rest, "/dnsaddr/"); ok {
		s.DNSAddr = strings.ToLower(name)
		return s, addr.CheckHost(s.DNSAddr)
	}
	if _, err := peer.Decode(rest); err == nil {
		return Seed{}, fmt.Errorf("an ID alone does not say where the node is; write %s@HOST:PORT", rest)
	}
	if s.Addrs, err = addr.ParseLoose(rest, addr.DefaultPort); err != nil {
		return Seed{}, err
	}
	switch a := s.Addrs[0]; {
	case a.Host == "" && (!a.IP.IsValid() || a.IP.IsUnspecified() || a.IP.IsMulticast()):
		return Seed{}, errors.New("it names no host; write HOST:PORT with a name or address of a node")
	case a.Port == 0:
		return Seed{}, errors.New("port 0 cannot be dialled; write the port that the node listens on")
	}
	return s, nil
}

// cutID takes the ID out of ID@host or …/p2p/ID.
func (s *Seed) cutID(text string) (rest string, err error) {
	id, rest, found := strings.Cut(text, "@")
	if i := strings.LastIndex(text, "/p2p/"); !found && i > 0 {
		id, rest, found = text[i+len("/p2p/"):], text[:i], true
	}
	if !found {
		return text, nil
	}
	if s.ID, err = peer.Decode(id); err != nil {
		return "", fmt.Errorf("%q is not a node ID; `muster id` on that node prints it", id)
	}
	return rest, nil
}
