package wire

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// ParseID reads a node ID that a peer has sent.
func ParseID(raw []byte) (peer.ID, error) {
	id, err := peer.IDFromBytes(raw)
	if err != nil || len(id) > MaxID {
		return "", errors.New("it has something that is no node ID in place of one")
	}
	return id, nil
}

// PublicKey returns what must travel beside a signature for others to check it. That is
// nothing for a key that its ID contains.
func PublicKey(key crypto.PrivKey) ([]byte, error) {
	if key.Type() != crypto.RSA && key.Type() != crypto.ECDSA {
		return nil, nil
	}
	return crypto.MarshalPublicKey(key.GetPublic())
}

// IsSignedBy reports whether a signature is that of an ID. publicKey is what PublicKey returned.
func IsSignedBy(signer peer.ID, publicKey, message, signature []byte) bool {
	key, err := signer.ExtractPublicKey()
	if errors.Is(err, peer.ErrNoPublicKey) {
		key, err = crypto.UnmarshalPublicKey(publicKey)
	}
	if err != nil || !signer.MatchesPublicKey(key) {
		return false
	}
	good, err := key.Verify(message, signature)
	return good && err == nil
}
