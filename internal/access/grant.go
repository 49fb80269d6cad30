package access

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/pattern"
	"github.com/muster/muster/internal/wire"
)

// MaxPatternBytes bounds the patterns of one grant, each counted with 3 bytes more. A hello
// with two grants in it then fits the 4 KiB that every release accepts.
const MaxPatternBytes = 1024

// Rights is what a member may do with topics. With no patterns at all, that is everything.
type Rights struct{ Publish, Read []string }

// Restricted reports whether there is anything that the member may not do.
func (r Rights) Restricted() bool { return len(r.Publish)+len(r.Read) > 0 }

// MayPublish reports whether the member may publish to a topic.
func (r Rights) MayPublish(topic string) bool {
	return !r.Restricted() || pattern.MatchesAny(r.Publish, topic)
}

// MayRead reports whether the member may read a topic.
func (r Rights) MayRead(topic string) bool {
	return !r.Restricted() || pattern.MatchesAny(r.Read, topic)
}

func (r Rights) check() error {
	size := 0
	for _, each := range slices.Concat(r.Publish, r.Read) {
		size += len(each) + 3
	}
	if size > MaxPatternBytes {
		return fmt.Errorf("the patterns take %d bytes, and the limit is %d; use fewer and wider ones", size, MaxPatternBytes)
	}
	return nil
}

// Grant is what an authority has signed about one invite.
type Grant struct {
	Authority peer.ID
	// Invite is the ID of the invite's key.
	Invite          peer.ID
	Issued, Expires time.Time
	Rights

	signed *wire.Statement
}

func parseGrant(signed *wire.Statement) (Grant, error) {
	var m wire.Grant
	authority, openErr := open(signed, &m)
	invite, idErr := wire.ParseID(m.GetInvite())
	g := Grant{
		Authority: authority, Invite: invite, Issued: time.Unix(0, m.GetIssued()), Expires: time.Unix(0, m.GetExpires()),
		Rights: Rights{Publish: m.GetPublish(), Read: m.GetRead()}, signed: signed,
	}
	return g, errors.Join(openErr, idErr, g.check())
}

// ExpiredAt reports whether it is too late to join with the invite.
func (g Grant) ExpiredAt(now time.Time) bool { return !now.Before(g.Expires) }

// Replaces reports whether g is the one that counts for a node that has used both.
func (g Grant) Replaces(other Grant) bool {
	return cmp.Or(g.Issued.Compare(other.Issued), cmp.Compare(g.Invite, other.Invite)) > 0
}
