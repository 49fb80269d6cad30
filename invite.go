package muster

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/datadir"
	"github.com/muster/muster/internal/mesh/seed"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/topics/topic"
)

// maxInviteLife keeps an invite's end within the times that can be written.
const maxInviteLife = 100 * 365 * 24 * time.Hour

// Invitation is the terms of an invite.
type Invitation struct {
	// Cluster defaults to "muster".
	Cluster string
	// Seeds are added to the node's own [Config.Seeds].
	Seeds []string
	// Expires is for how long the invite can be used. It defaults to 24 hours. A node that has
	// joined by then stays a member.
	Expires time.Duration
	// Publish and Read are the topics, or patterns, that the node may publish to and read.
	// With neither, it may do everything. With either, it also may not write values, remove
	// members, offer services or use plain topics.
	Publish, Read []string
}

// Sign returns an invite for [Config.Invite], which admits one node. It is one line, and a
// secret. id is no secret: it names the invite in [Node.Audit], and can be banned.
// Signing needs no running node, so the authority's key can stay offline.
func (i Invitation) Sign(authority crypto.PrivKey) (invite string, id peer.ID, err error) {
	if err := i.check(); err != nil {
		return "", "", err
	}
	if authority == nil {
		return "", "", fmt.Errorf("%w key: give the authority's", ErrInvalid)
	}
	now := time.Now()
	terms := access.Terms{
		Cluster: cmp.Or(i.Cluster, defaultCluster), Seeds: i.Seeds, Issued: now, Expires: now.Add(cmp.Or(i.Expires, 24*time.Hour)),
		Rights: access.Rights{Publish: i.Publish, Read: i.Read},
	}
	var keySeed [ed25519.SeedSize]byte
	rand.Read(keySeed[:])
	invite, err = access.NewInvite(authority, terms, keySeed)
	if err != nil {
		return "", "", fmt.Errorf("%w invite: %w", ErrInvalid, err)
	}
	parsed, err := access.ParseInvite(invite)
	if err != nil {
		return "", "", err
	}
	return invite, parsed.Invite, nil
}

// check refuses here what the node would refuse later, when the authority is out of reach.
func (i Invitation) check() error {
	switch {
	case !isLabel(i.Cluster):
		return fmt.Errorf("%w cluster name; use at most %d bytes of UTF-8", ErrInvalid, maxLabel)
	case i.Expires < 0 || i.Expires > maxInviteLife:
		return fmt.Errorf("%w time to expire %s; give one above zero, and under 100 years", ErrInvalid, i.Expires)
	}
	for _, each := range i.Seeds {
		if text.HasCredentials(each) {
			return fmt.Errorf("%w seed %q: %w", ErrInvalid, text.Redact(each), text.ErrCredentials)
		}
		if _, err := seed.Parse(each); err != nil {
			return fmt.Errorf("%w seed %q: %w", ErrInvalid, each, err)
		}
	}
	for _, each := range slices.Concat(i.Publish, i.Read) {
		if err := topic.CheckPattern(each); err != nil {
			return err
		}
	}
	return nil
}

// keptPass returns the pass that an earlier start has left in the data folder, if that is to
// be used. It is not if the settings say that the node has gone back to a secret.
func (c Config) keptPass() (*datadir.Pass, error) {
	admitsOtherwise := len(c.Secrets)+len(c.Allow) > 0 || c.Open
	if c.Invite != "" || admitsOtherwise && len(c.Authorities) == 0 {
		return nil, nil
	}
	return datadir.ReadPass(c.DataDir)
}

// readInvite fills in what the invite brings, or else the kept pass, which may be nil.
func (s *settings) readInvite(kept *datadir.Pass) error {
	var grant access.Grant
	switch {
	case s.Invite != "":
		invite, err := access.ParseInvite(s.Invite)
		if err != nil {
			return bad("Invite", "", "%w", err)
		}
		s.invite, grant = invite, invite.Grant
		s.brought = datadir.Pass{Cluster: invite.Cluster, Seeds: invite.Seeds}
	case kept != nil:
		pass, err := access.ParsePass(kept.Pass)
		if err != nil || pass.Verify(kept.Cluster) != nil {
			return bad("Invite", "", "what the data folder has kept of it is damaged; give the invite again, or a new one")
		}
		s.pass, grant = pass, pass.Grant
		s.brought = *kept
	default:
		return nil
	}

	if s.Cluster != "" && s.Cluster != s.brought.Cluster {
		return bad("Invite", "", "it is for the cluster %q, and this node is set to %q; leave the cluster's name out, or get an invite for that one", s.brought.Cluster, s.Cluster)
	}
	s.Cluster = s.brought.Cluster
	s.Seeds = slices.Concat(s.Seeds, s.brought.Seeds)
	if !slices.Contains(s.Authorities, grant.Authority) {
		s.Authorities = append(slices.Clip(s.Authorities), grant.Authority)
	}
	return nil
}

// makePass makes the invite out to the node, whose key is known by now.
func (s *settings) makePass(id peer.ID) (err error) {
	if slices.Contains(s.Authorities, id) {
		return bad("Key", "", "it is an authority's key, which must stay off the nodes; leave the setting out, and the node makes its own")
	}
	if s.invite != nil {
		s.pass, err = s.invite.Use(s.Key, s.Name)
	}
	if err == nil && s.pass != nil && s.pass.Node != id {
		err = errors.New("the data folder's invite was used by another key than this node has now; give it that key, or a new invite")
	}
	if err != nil {
		return bad("Invite", "", "%w", err)
	}
	return nil
}

// keepPass lets the node start again without its invite. One that is of no use replaces nothing.
func (n *Node) keepPass(s *settings) error {
	if s.invite == nil || n.directory.WhyUnusable(s.pass) != "" {
		return nil
	}
	kept := s.brought
	kept.Pass = s.pass.Raw
	return n.dir.KeepPass(kept)
}

func (s *settings) trust() access.Trust {
	return access.Trust{Authorities: s.Authorities, Allow: s.Allow, Strangers: len(s.Secrets) > 0 || s.Open}
}
