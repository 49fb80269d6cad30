// Package access says who is a member, and what each may do. It has the signed things
// from which that follows, and the Policy that a node works out from them. It is pure.
//
//   - An authority is a key whose word the nodes take. It never has to be on a node.
//   - A grant is an authority's word that whoever holds a certain key may join, until
//     some time and with some rights. An invite is a grant together with that key.
//   - A pass is a grant that the invite's key has made out to one node, and that the node
//     has signed too. It is no secret, since it is of no use to any other node.
//   - A join is the word of a witness, which is another member, that it saw a pass in time.
//   - An order bans a node or an invite, or lifts that ban.
//
// Of Muster's packages it imports pattern and wire.
package access

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/wire"
)

// purpose keeps a signature from passing for one on another kind of thing.
type purpose string

const (
	forGrant  purpose = "grant"
	forInvite purpose = "invite"
	forUse    purpose = "invite use"
	forPass   purpose = "pass"
	forOrder  purpose = "order"
)

// maxLabel bounds a node's name, and a cluster's.
const maxLabel = 128

// ErrForged reports a signature that is wrong, or that is for another cluster.
var ErrForged = errors.New("its signature is wrong, or is for another cluster")

func toSign(what purpose, cluster string, body []byte) []byte {
	text := fmt.Appendf(nil, "muster %s 1\n", what)
	return append(protowire.AppendString(text, cluster), body...)
}

func sign(key crypto.PrivKey, what purpose, cluster string, body proto.Message) (*wire.Statement, error) {
	signer, idErr := peer.IDFromPrivateKey(key)
	publicKey, keyErr := wire.PublicKey(key)
	encoded, bodyErr := proto.Marshal(body)
	if err := errors.Join(idErr, keyErr, bodyErr); err != nil {
		return nil, err
	}
	signature, err := key.Sign(toSign(what, cluster, encoded))
	if err != nil {
		return nil, err
	}
	return &wire.Statement{Body: encoded, Signer: []byte(signer), Signature: signature, PublicKey: publicKey}, nil
}

// open reads a statement's body, and returns who claims to have signed it.
func open(s *wire.Statement, body proto.Message) (signer peer.ID, err error) {
	if err := proto.Unmarshal(s.GetBody(), body); err != nil {
		return "", err
	}
	return wire.ParseID(s.GetSigner())
}

func verify(s *wire.Statement, what purpose, cluster string) error {
	if !wire.IsSignedBy(peer.ID(s.GetSigner()), s.GetPublicKey(), toSign(what, cluster, s.GetBody()), s.GetSignature()) {
		return ErrForged
	}
	return nil
}
