package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/wire"
)

// The bounds of a member's record. Peers refuse one that is past them.
const (
	MaxLabel    = 128 // a name, a version, a tag's key, a service, a topic or a pattern
	MaxTags     = 64
	MaxTagValue = 1024
	MaxServices = 1024
	MaxTopics   = 1024
	MaxPatterns = 64
	MaxAddrs    = 12
	MaxLinks    = 1024
	maxAddr     = 320
)

// Profile is what a node says of itself. Its lists but Addrs are sorted.
type Profile struct {
	Name, Version string
	Tags          map[string]string
	Services      []string
	Topics        []string
	Patterns      []string
	Addrs         []string
	RetainFor     time.Duration
	RetainBytes   int64
}

// Member is the content of a member's record.
//
// Only the member itself may write a whole profile. Any other may write that it is
// removed, or give just the name and the version of one that has no directory. A member
// that finds such a record about itself writes its own again.
type Member struct {
	Profile
	Joined  int64 // when its ID first joined, in Unix nanoseconds
	Left    bool
	Removed bool
	// Forget is set on a removal that an operator asked for. It empties address books too.
	Forget bool
}

// Kind implements Content.
func (*Member) Kind() Kind { return KindMember }

func (m *Member) message() proto.Message {
	content := &wire.MemberContent{
		Name: m.Name, Version: m.Version, Services: m.Services, Topics: m.Topics, Patterns: m.Patterns, Addresses: m.Addrs,
		RetainFor: int64(m.RetainFor), RetainBytes: m.RetainBytes, Joined: m.Joined, Left: m.Left, Removed: m.Removed, Forget: m.Forget,
	}
	for _, key := range slices.Sorted(maps.Keys(m.Tags)) {
		content.Tags = append(content.Tags, &wire.Tag{Key: key, Value: m.Tags[key]})
	}
	return content
}

func parseMember(r *Record, raw []byte) (Content, error) {
	var c wire.MemberContent
	_, idErr := wire.ParseID([]byte(r.Key))
	if err := errors.Join(idErr, proto.Unmarshal(raw, &c)); err != nil {
		return nil, err
	}
	m := &Member{Joined: c.GetJoined(), Left: c.GetLeft(), Removed: c.GetRemoved(), Forget: c.GetForget()}
	m.Profile = Profile{
		Name: c.GetName(), Version: c.GetVersion(), Tags: map[string]string{},
		Services: c.GetServices(), Topics: c.GetTopics(), Patterns: c.GetPatterns(), Addrs: c.GetAddresses(),
		RetainFor: time.Duration(c.GetRetainFor()), RetainBytes: c.GetRetainBytes(),
	}
	for _, tag := range c.GetTags() {
		m.Tags[tag.GetKey()] = tag.GetValue()
	}
	speaksFor := len(m.Tags)+len(m.Services)+len(m.Topics)+len(m.Patterns)+len(m.Addrs) > 0
	if speaksFor && !r.ByItsMember() {
		return nil, errors.New("only a member itself may write its profile")
	}
	if r.Generation == math.MaxUint32 && !r.ByItsMember() {
		return nil, errors.New("another has given the member's record a version that the member could not beat")
	}
	return m, m.check()
}

// ByItsMember reports whether a record was written by the member that is its key.
func (r *Record) ByItsMember() bool { return r.Writer == peer.ID(r.Key) }

func (p Profile) check() error {
	if len(p.Tags) > MaxTags {
		return fmt.Errorf("a node has at most %d tags; remove one first", MaxTags)
	}
	for key, value := range p.Tags {
		if len(key) > MaxLabel || len(value) > MaxTagValue {
			return errors.New("a tag is too long")
		}
	}
	within := func(list []string, count, size int) bool {
		return len(list) <= count && !slices.ContainsFunc(list, func(s string) bool { return len(s) > size })
	}
	fits := within([]string{p.Name, p.Version}, 2, MaxLabel) && within(p.Addrs, MaxAddrs, maxAddr) &&
		within(p.Services, MaxServices, MaxLabel) && within(p.Topics, MaxTopics, MaxLabel) && within(p.Patterns, MaxPatterns, MaxLabel)
	sorted := slices.IsSorted(p.Services) && slices.IsSorted(p.Topics)
	if !fits || !sorted {
		return errors.New("a list in the member's record is too long, or out of order")
	}
	return nil
}

// CheckTag says why a key and a value cannot be a tag, or returns nil.
func CheckTag(key, value string) error {
	odd := func(r rune) bool {
		return r >= utf8.RuneSelf || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-:/", r)
	}
	if key == "" || len(key) > MaxLabel || strings.ContainsFunc(key, odd) {
		return fmt.Errorf("tag key %.140q; use up to %d letters, digits and . _ - : /", key, MaxLabel)
	}
	if len(value) > MaxTagValue || !printable(value) {
		return fmt.Errorf("value of the tag %s; use up to %d bytes of UTF-8 on one line", key, MaxTagValue)
	}
	return nil
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

// ShortID stands for a member in the links of others.
type ShortID uint64

// Shorten returns a member's short ID.
func Shorten(id peer.ID) ShortID { return SlotOf(KindMember, string(id)).ShortID() }

// ShortID returns the short ID of the member whose record or links the slot holds.
func (s Slot) ShortID() ShortID { return ShortID(binary.BigEndian.Uint64(s[1:])) }

// Links is the members that a node is connected to, sorted. Only that node may write it.
type Links []ShortID

// Kind implements Content.
func (Links) Kind() Kind { return KindLinks }

// Has reports whether a member is among the links.
func (l Links) Has(id ShortID) bool {
	_, found := slices.BinarySearch(l, id)
	return found
}

func (l Links) message() proto.Message {
	content := new(wire.LinksContent)
	for _, id := range l {
		content.Members = append(content.Members, uint64(id))
	}
	return content
}

func parseLinks(r *Record, raw []byte) (Content, error) {
	var c wire.LinksContent
	if err := proto.Unmarshal(raw, &c); err != nil {
		return nil, err
	}
	if !r.ByItsMember() || len(c.GetMembers()) > MaxLinks || !slices.IsSorted(c.GetMembers()) {
		return nil, errors.New("the links are another's, too many, or out of order")
	}
	links := make(Links, len(c.GetMembers()))
	for i, id := range c.GetMembers() {
		links[i] = ShortID(id)
	}
	return links, nil
}
