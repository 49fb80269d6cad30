package muster

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/datadir"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/documents/keeper"
	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/p2p"
	"github.com/muster/muster/internal/mesh/seed"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/topics/topic"
	"github.com/muster/muster/internal/wire"
)

const (
	defaultCluster = "muster"
	minSecret      = 16
	maxLabel       = 128
	maxSeeds       = 1024
	maxAuthorities = 16
)

// settings is a Config with its defaults filled in and its text parsed.
type settings struct {
	Config
	listen    []addr.Addr
	transport addr.Transport
	advertise p2p.Advertise
	seeds     []seed.Seed
	// Topics, taken apart.
	topics, patterns []string
	ruled            []string // the keys of TopicRules, the widest first

	invite  *access.Invite
	pass    *access.Pass // is set once the node's key is known
	brought datadir.Pass // by the invite

	// These are for telling what a reload has changed.
	keyIsFolders, defaultMinPeers bool
	needsRestart                  []string

	now            func() time.Time
	fs             disk.FS
	documentTiming keeper.Timing
}

// settleInFolder is settle, with any pass that the data folder has kept.
func (c Config) settleInFolder() (settings, error) {
	kept, err := c.keptPass()
	if err != nil {
		return settings{}, err
	}
	return c.settle(kept)
}

func (c Config) settle(kept *datadir.Pass) (s settings, err error) {
	s = settings{Config: c, keyIsFolders: c.Key == nil, defaultMinPeers: c.MinPeers == 0, now: time.Now, fs: disk.OS{}, documentTiming: keeper.DefaultTiming}
	if err := s.readInvite(kept); err != nil {
		return s, err
	}
	s.Config = s.withDefaults()
	for _, step := range []func() error{
		s.checkLabels, s.parseListen, s.parseTransport, s.parseAdvertise, s.parseSeeds, s.parseDNSServer,
		s.checkLimits, s.checkTopics, s.checkRules, s.checkProfile, s.checkAdmission,
	} {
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
	c.Cluster = cmp.Or(c.Cluster, defaultCluster)
	c.Transport = cmp.Or(c.Transport, "auto")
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
	c.DocumentQuota = cmp.Or(c.DocumentQuota, MaxDocumentBytes)
	c.MaxMessageBytes = cmp.Or(c.MaxMessageBytes, 1<<20)
	c.PlainMaxMessageBytes = cmp.Or(c.PlainMaxMessageBytes, c.MaxMessageBytes)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	// The caller may wipe or reuse its own copies.
	c.Secrets, c.Allow, c.Trust = slices.Clone(c.Secrets), slices.Clone(c.Allow), slices.Clone(c.Trust)
	for i, secret := range c.Secrets {
		c.Secrets[i] = slices.Clone(secret)
	}
	c.Topics, c.PlainTopics = slices.Clone(c.Topics), slices.Clone(c.PlainTopics)
	c.Seeds, c.Advertise, c.Authorities = slices.Clone(c.Seeds), slices.Clone(c.Advertise), slices.Clone(c.Authorities)
	c.Handlers, c.TopicRules = maps.Clone(c.Handlers), maps.Clone(c.TopicRules)
	tags := map[string]string{}
	maps.Copy(tags, c.Tags)
	c.Tags = tags
	return c
}

func bad(field, value, format string, args ...any) error {
	if text.HasCredentials(value) {
		return &ConfigError{Field: field, Value: text.Redact(value), Err: text.ErrCredentials}
	}
	return &ConfigError{Field: field, Value: value, Err: fmt.Errorf(format, args...)}
}

func isLabel(s string) bool { return len(s) <= maxLabel && utf8.ValidString(s) }

func (s *settings) checkLabels() error {
	switch {
	case s.DataDir == "":
		return bad("DataDir", "", "it is not set; give a folder for the node's key and messages")
	case !isLabel(s.Name):
		return bad("Name", s.Name, "use at most %d bytes of UTF-8", maxLabel)
	case !isLabel(s.Cluster):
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

func (s *settings) parseTransport() error {
	listensOn := func(t addr.Transport) bool {
		return slices.ContainsFunc(s.listen, func(a addr.Addr) bool { return a.Transport == t })
	}
	switch {
	case s.Transport == "quic":
		s.transport = addr.QUIC
	case s.Transport == "tcp":
		s.transport = addr.TCP
	case s.Transport != "auto":
		return bad("Transport", s.Transport, "write auto, quic or tcp")
	case !listensOn(addr.QUIC):
		s.transport = addr.TCP
	case !listensOn(addr.TCP), s.Relay:
		// To punch a hole, a node must learn from a relay where its QUIC socket is seen.
		s.transport = addr.QUIC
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
	case s.RetainBytes < topic.MinLogBytes:
		return bad("RetainBytes", fmt.Sprint(s.RetainBytes), "give at least 4KiB")
	case s.GapAfter < 0:
		return bad("GapAfter", s.GapAfter.String(), "give a time above zero, such as 15s")
	case s.MaxDiskBytes != 0 && s.MaxDiskBytes < minDiskBytes:
		return bad("MaxDiskBytes", fmt.Sprint(s.MaxDiskBytes), "give at least 1MiB")
	case s.DocumentQuota < 0:
		return bad("DocumentQuota", fmt.Sprint(s.DocumentQuota), "give a size above zero, such as 32GiB")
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
		check, list := topic.CheckName, &s.topics
		if topic.IsPattern(name) {
			check, list = topic.CheckPattern, &s.patterns
		}
		if err := check(name); err != nil {
			return bad("Topics", "", "%w", err)
		}
		*list = append(*list, name)
	}
	switch {
	case len(s.topics)+len(s.PlainTopics) > topic.MaxTopics:
		return bad("Topics", "", "%w", topic.ErrTooMany)
	case len(s.patterns) > record.MaxPatterns:
		return bad("Topics", "", "there are more than %d patterns; use fewer and wider ones", record.MaxPatterns)
	}
	return nil
}

func (s *settings) checkProfile() error {
	if len(s.Tags) > record.MaxTags {
		return bad("Tags", "", "there are more than %d; use fewer, or a shared value", record.MaxTags)
	}
	for _, key := range slices.Sorted(maps.Keys(s.Tags)) {
		if err := record.CheckTag(key, s.Tags[key]); err != nil {
			return bad("Tags", "", "%w %w", ErrInvalid, err)
		}
	}
	for _, service := range slices.Sorted(maps.Keys(s.Handlers)) {
		if !isLabel(service) {
			return bad("Handlers", text.Clip(service, maxLabel), "use at most %d bytes of UTF-8 for a service's name", maxLabel)
		}
	}
	return nil
}

func isInvalidID(id peer.ID) bool {
	_, err := peer.IDFromBytes([]byte(id))
	return err != nil
}

func (s *settings) checkAdmission() error {
	admitsNobody := len(s.Secrets)+len(s.Allow) == 0 && !s.Open && s.invite == nil && s.pass == nil
	switch short := slices.IndexFunc(s.Secrets, func(secret []byte) bool { return len(secret) < minSecret }); {
	case admitsNobody && len(s.Authorities) > 0:
		return bad("Authorities", "", "no other node would admit this one, since it has no invite; every node needs its own, the first too")
	case admitsNobody:
		return bad("Secrets", "", "nobody would be admitted; set Secrets, Allow, Open or Invite")
	case len(s.Authorities) > maxAuthorities:
		return bad("Authorities", "", "there are more than %d; remove those that are no longer in use", maxAuthorities)
	case slices.ContainsFunc(s.Authorities, isInvalidID):
		return bad("Authorities", "", "one is not a key's ID; read text with peer.Decode")
	case short >= 0:
		return bad("Secrets", "", "secret %d is too short to resist guessing; use at least %d bytes, as `muster secret` prints", short+1, minSecret)
	case len(s.Secrets) > p2p.MaxSecrets:
		return bad("Secrets", "", "there are more than %d; remove those that are no longer in use", p2p.MaxSecrets)
	case slices.ContainsFunc(s.Allow, isInvalidID):
		return bad("Allow", "", "one is not a node ID; read text with peer.Decode")
	case slices.ContainsFunc(s.Trust, isInvalidID):
		return bad("Trust", "", "one is not a node ID; read text with peer.Decode")
	}
	return nil
}

func (s *settings) admission() p2p.Admission {
	return p2p.Admission{Cluster: s.Cluster, Secrets: s.Secrets, Allow: s.Allow, Open: s.Open, Plain: len(s.PlainTopics) > 0}
}
