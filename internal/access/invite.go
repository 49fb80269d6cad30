package access

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/wire"
)

const (
	// InvitePrefix starts every invite, so that one can be told, and masked, wherever it turns up.
	InvitePrefix = "muster-invite-1-"
	// maxText bounds the text of an invite or an order.
	maxText = 32 << 10
)

// Terms is what an authority decides about an invite.
type Terms struct {
	Cluster         string
	Seeds           []string
	Issued, Expires time.Time
	Rights
}

// Invite is a secret. No error of this package quotes one.
type Invite struct {
	Cluster string
	Seeds   []string
	Grant

	key crypto.PrivKey
}

// NewInvite returns the text of an invite. keySeed is random, and becomes the invite's key.
func NewInvite(authority crypto.PrivKey, terms Terms, keySeed [ed25519.SeedSize]byte) (string, error) {
	if err := CheckKey(authority); err != nil {
		return "", err
	}
	_, id, err := inviteKey(keySeed[:])
	if err := errors.Join(err, terms.check()); err != nil {
		return "", err
	}
	grant, err := sign(authority, forGrant, terms.Cluster, &wire.Grant{
		Invite: []byte(id), Issued: terms.Issued.UnixNano(), Expires: terms.Expires.UnixNano(), Publish: terms.Publish, Read: terms.Read,
	})
	if err != nil {
		return "", err
	}
	signed, err := sign(authority, forInvite, terms.Cluster, &wire.Invite{Cluster: terms.Cluster, Seeds: terms.Seeds, Grant: grant, Key: keySeed[:]})
	if err != nil {
		return "", err
	}
	return toText(InvitePrefix, signed)
}

// CheckKey refuses a key that would make a pass too large, since its ID does not contain it.
func CheckKey(key crypto.PrivKey) error {
	if publicKey, err := wire.PublicKey(key); err != nil || publicKey != nil {
		return fmt.Errorf("invites do not work with a key of type %s; `muster keygen` makes an Ed25519 key", key.Type())
	}
	return nil
}

func inviteKey(seed []byte) (crypto.PrivKey, peer.ID, error) {
	if len(seed) != ed25519.SeedSize {
		return nil, "", errors.New("its key has the wrong size")
	}
	key, err := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(seed))
	if err != nil {
		return nil, "", err
	}
	id, err := peer.IDFromPrivateKey(key)
	return key, id, err
}

var errDamagedInvite = errors.New("the invite is cut short or damaged; copy the whole line again")

// ParseInvite reads an invite, and checks that it is whole.
func ParseInvite(text string) (*Invite, error) {
	signed, err := fromText(InvitePrefix, text)
	if errors.Is(err, errPrefix) {
		return nil, fmt.Errorf("it is not an invite, which starts with %s; `muster invite` prints one", InvitePrefix)
	}
	var m wire.Invite
	_, openErr := open(signed, &m)
	grant, grantErr := parseGrant(m.GetGrant())
	key, id, keyErr := inviteKey(m.GetKey())
	if errors.Join(err, openErr, grantErr, keyErr) != nil || id != grant.Invite || peer.ID(signed.GetSigner()) != grant.Authority {
		return nil, errDamagedInvite
	}
	if errors.Join(verify(signed, forInvite, m.GetCluster()), verify(grant.signed, forGrant, m.GetCluster())) != nil {
		return nil, errDamagedInvite
	}
	return &Invite{Cluster: m.GetCluster(), Seeds: m.GetSeeds(), Grant: grant, key: key}, nil
}

func toText(prefix string, signed *wire.Statement) (string, error) {
	raw, err := proto.Marshal(signed)
	text := prefix + base64.RawURLEncoding.EncodeToString(raw)
	if err == nil && len(text) > maxText {
		err = fmt.Errorf("it would have %d bytes, and the limit is %d; give fewer seeds", len(text), maxText)
	}
	return text, err
}

var errPrefix = errors.New("it does not start as it should")

// fromText ignores white space, which mail and terminals put in a long line.
func fromText(prefix, text string) (*wire.Statement, error) {
	encoded, hasPrefix := strings.CutPrefix(strings.Join(strings.Fields(text), ""), prefix)
	switch {
	case !hasPrefix:
		return nil, errPrefix
	case len(encoded) > maxText:
		return nil, errors.New("it is too long")
	}
	raw, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil {
		return nil, err
	}
	signed := new(wire.Statement)
	return signed, proto.Unmarshal(raw, signed)
}
