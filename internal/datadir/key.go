package datadir

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/text"
)

// Key returns the key in a data folder, and whether it had to make one.
func Key(dir string) (key crypto.PrivKey, made bool, err error) {
	if _, err := prepare(dir); err != nil {
		return nil, false, err
	}
	path := filepath.Join(dir, "key")
	if key, err = ReadKey(path); !errors.Is(err, fs.ErrNotExist) {
		return key, false, err
	}
	if key, err = NewKey(path); errors.Is(err, fs.ErrExist) {
		key, err = ReadKey(path)
		return key, false, err
	}
	return key, err == nil, err
}

// NewKey writes a new Ed25519 key to a file that must not exist.
func NewKey(path string) (crypto.PrivKey, error) {
	key, _, err := crypto.GenerateEd25519Key(nil)
	if err != nil {
		return nil, err
	}
	raw, err := crypto.MarshalPrivateKey(key)
	if err != nil {
		return nil, err
	}
	return key, atomicfile.Create(path, []byte(base64.StdEncoding.EncodeToString(raw)+"\n"))
}

// ReadKey reads a key file.
func ReadKey(path string) (crypto.PrivKey, error) {
	raw, err := text.ReadRaw(path)
	if err != nil {
		return nil, err
	}
	key, ok := ParseKey(raw)
	if !ok {
		return nil, fmt.Errorf("%s is damaged, or is not a key; restore it from a backup, or remove it to start under a new ID", path)
	}
	return key, nil
}

// ParseKey reads libp2p's encoding of a private key, in base64 or as it is.
func ParseKey(raw []byte) (crypto.PrivKey, bool) {
	if s, err := text.Decode(raw); err == nil {
		if decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(s), "")); err == nil {
			raw = decoded
		}
	}
	key, err := crypto.UnmarshalPrivateKey(raw)
	if err != nil {
		return nil, false
	}
	// libp2p does not check that the two halves of an Ed25519 key belong together.
	if pair, err := key.Raw(); err != nil || key.Type() == crypto.Ed25519 && !ed25519.NewKeyFromSeed(pair[:ed25519.SeedSize]).Equal(ed25519.PrivateKey(pair)) {
		return nil, false
	}
	return key, true
}

// NewSecret returns 256 random bits as text, for a secret or a token.
func NewSecret() string {
	raw := make([]byte, 32)
	rand.Read(raw)
	return hex.EncodeToString(raw)
}
