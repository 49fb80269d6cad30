package muster

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/p2p"
	"github.com/muster/muster/internal/mesh/seed"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/topics/topic"
	"github.com/muster/muster/internal/wire"
)

const (
	minSecret      = 16
	maxLabel       = 128
	maxSeeds       = 1024
	minRetainBytes = 4 << 10
)

// settings is a Config with its defaults filled in and its text parsed.
type settings struct {
	Config
	listen    []addr.Addr
	advertise p2p.Advertise
	seeds     []seed.Seed
	now       func() time.Time
	fs        disk.FS
}

func (c Config) settle() (s settings, err error) {
	s = settings{Config: c.withDefaults(), now: time.Now, fs: disk.OS{}}
	for _, step := range []func() error{s.checkLabels, s.parseListen, s.parseAdvertise, s.parseSeeds, s.parseDNSServer, s.checkLimits, s.checkTopics, s.checkAdmission} {
		if err := step(); err != nil {
			return s, err
		}
	}
	return s, nil
}

func (c Config) withDefaults() Config {
	if c.Name == "" {
		c.Name, _ = os.Hostname() // a label may be empty
		c.Name = text.Clip(c.Name, maxLabel)
	}
	c.Cluster = cmp.Or(c.Cluster, "muster")
	if len(c.Listen) == 0 {
		c.Listen = []string{":4001"}
	}
	if c.MinPeers == 0 && len(c.Seeds) > 0 {
		c.MinPeers = 1
	}
	c.MinPeers = max(c.MinPeers, 0)
	c.ForgetAfter = cmp.Or(c.ForgetAfter, 72*time.Hour)
	c.RetainFor = cmp.Or(c.RetainFor, time.Hour)
	c.RetainBytes = cmp.Or(c.RetainBytes, 256<<20)
	c.GapAfter = cmp.Or(c.GapAfter, 15*time.Second)
	c.MaxMessageBytes = cmp.Or(c.MaxMessageBytes, 1<<20)
	c.PlainMaxMessageBytes = cmp.Or(c.PlainMaxMessageBytes, c.MaxMessageBytes)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	// The caller may wipe or reuse its own copies.
	c.Secrets, c.Allow, c.Trust = slices.Clone(c.Secrets), slices.Clone(c.Allow), slices.Clone(c.Trust)
	for i, secret := range c.Secrets {
		c.Secrets[i] = slices.Clone(secret)
	}
	c.PlainTopics = slices.Clone(c.PlainTopics)
	return c
}

func bad(field, value, format string, args ...any) error {
	return &ConfigError{Field: field, Value: value, Err: fmt.Errorf(format, args...)}
}

func (s *settings) checkLabels() error {
	switch {
	case s.DataDir == "":
		return bad("DataDir", "", "it is not set; give a folder for the node's key and messages")
	case len(s.Name) > maxLabel || !utf8.ValidString(s.Name):
		return bad("Name", s.Name, "use at most %d bytes of UTF-8", maxLabel)
	case len(s.Cluster) > maxLabel || !utf8.ValidString(s.Cluster):
		return bad("Cluster", s.Cluster, "use at most %d bytes of UTF-8", maxLabel)
	}
	return nil
}

func (s *settings) parseListen() error {
	for _, each := range s.Listen {
		if each != "" && strings.Trim(each, "0123456789") == "" {
			return bad("Listen", each, "a port needs a colon; write :%s", each)
		}
		addrs, err := addr.ParseLoose(each, addr.DefaultPort)
		if err != nil {
			return bad("Listen", each, "%w", err)
		}
		for _, a := range addrs {
			if a.Host == "localhost" {
				a = a.At(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
			} else if a.Host != "" {
				return bad("Listen", each, "a node listens on an IP address; write :%d for all of them, and advertise the name", a.Port)
			}
			if !slices.Contains(s.listen, a) {
				s.listen = append(s.listen, a)
			}
		}
	}
	return nil
}

func (s *settings) parseAdvertise() error {
	for _, each := range s.Advertise {
		if prefix, err := netip.ParsePrefix(each); err == nil {
			s.advertise.Networks = append(s.advertise.Networks, prefix.Masked())
			continue
		}
		if _, err := net.InterfaceByName(each); err == nil {
			s.advertise.Interfaces = append(s.advertise.Interfaces, each)
			continue
		}
		addrs, err := addr.ParseLoose(each, 0)
		if err != nil {
			return bad("Advertise", each, "%w", err)
		}
		if a := addrs[0]; a.Host == "" && !a.IP.IsGlobalUnicast() && !a.IP.IsLoopback() {
			return bad("Advertise", each, "others cannot dial that; give a name, an address, an interface or a CIDR")
		}
		s.advertise.Extra = append(s.advertise.Extra, addrs...)
	}
	return nil
}

func (s *settings) parseSeeds() error {
	if len(s.Seeds) > maxSeeds {
		return bad("Seeds", "", "there are more than %d; a few are enough, and one name can stand for many nodes", maxSeeds)
	}
	for i, each := range s.Seeds {
		parsed, err := seed.Parse(each)
		if err != nil {
			return bad("Seeds", each, "%w", err)
		}
		if !slices.Contains(s.Seeds[:i], each) {
			s.seeds = append(s.seeds, parsed)
		}
	}
	return nil
}

func (s *settings) parseDNSServer() error {
	if s.DNSServer == "" {
		return nil
	}
	addrs, err := addr.ParseLoose(s.DNSServer, 53)
	if err != nil || strings.HasPrefix(s.DNSServer, "/") || addrs[0].Port == 0 || addrs[0].Host == "" && !addrs[0].IP.IsValid() {
		return bad("DNSServer", s.DNSServer, "write HOST:PORT, such as 10.0.0.2:53")
	}
	s.DNSServer = net.JoinHostPort(cmp.Or(addrs[0].Host, addrs[0].IP.String()), fmt.Sprint(addrs[0].Port))
	return nil
}

func (s *settings) checkLimits() error {
	switch {
	case s.ForgetAfter < 0:
		return bad("ForgetAfter", s.ForgetAfter.String(), "give a time above zero, such as 72h")
	case s.RetainFor < 0:
		return bad("RetainFor", s.RetainFor.String(), "give a time above zero, such as 1h")
	case s.RetainBytes < minRetainBytes:
		return bad("RetainBytes", fmt.Sprint(s.RetainBytes), "give at least 4KiB")
	case s.GapAfter < 0:
		return bad("GapAfter", s.GapAfter.String(), "give a time above zero, such as 15s")
	case s.MaxMessageBytes < 0 || s.MaxMessageBytes > wire.MaxMessage:
		return bad("MaxMessageBytes", fmt.Sprint(s.MaxMessageBytes), "give a size up to 16MiB")
	case s.PlainMaxMessageBytes < 0 || s.PlainMaxMessageBytes > s.MaxMessageBytes:
		return bad("PlainMaxMessageBytes", fmt.Sprint(s.PlainMaxMessageBytes), "give a size up to the limit on all messages, which is %d bytes", s.MaxMessageBytes)
	}
	return nil
}

func (s *settings) checkTopics() error {
	for _, name := range s.PlainTopics {
		if err := topic.CheckPlainName(name); err != nil {
			return bad("PlainTopics", "", "%w", err)
		}
		if slices.Contains(s.Topics, name) {
			return bad("PlainTopics", name, "it is also listed as an ordinary topic; a topic is one or the other")
		}
	}
	for _, name := range s.Topics {
		if err := topic.CheckName(name); err != nil {
			return bad("Topics", "", "%w", err)
		}
	}
	if len(s.Topics)+len(s.PlainTopics) > topic.MaxTopics {
		return bad("Topics", "", "%w", topic.ErrTooMany)
	}
	return nil
}

func (s *settings) checkAdmission() error {
	invalid := func(id peer.ID) bool {
		_, err := peer.IDFromBytes([]byte(id))
		return err != nil
	}
	switch short := slices.IndexFunc(s.Secrets, func(secret []byte) bool { return len(secret) < minSecret }); {
	case len(s.Secrets)+len(s.Allow) == 0 && !s.Open:
		return bad("Secrets", "", "nobody would be admitted; set Secrets, Allow or Open")
	case short >= 0:
		return bad("Secrets", "", "secret %d is too short to resist guessing; use at least %d bytes, as `muster secret` prints", short+1, minSecret)
	case len(s.Secrets) > p2p.MaxSecrets:
		return bad("Secrets", "", "there are more than %d; remove those that are no longer in use", p2p.MaxSecrets)
	case slices.ContainsFunc(s.Allow, invalid):
		return bad("Allow", "", "one is not a node ID; read text with peer.Decode")
	case slices.ContainsFunc(s.Trust, invalid):
		return bad("Trust", "", "one is not a node ID; read text with peer.Decode")
	}
	return nil
}
