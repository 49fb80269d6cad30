// Package chunks cuts a document into chunks that can each be checked alone. It is pure,
// and imports nothing else of Muster's.
//
// A document is named by the SHA-256 of its bytes. SHA-256 carries a state of 32 bytes from
// each block to the next, and a document's manifest lists that state at the start of each
// chunk. A chunk is right if it leads from its own state to the next one, and the last must
// lead to the document's hash. So one pass over the bytes checks both the chunks and the whole,
// and the chunks can be checked in any order.
package chunks

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// Size is the size of each chunk but the last. Whatever else a connection carries may have
	// to wait behind two chunks, which take 26 ms at 10 MB/s.
	Size = 128 << 10
	// MaxDocument keeps a manifest within 8 MiB.
	MaxDocument = 32 << 30
)

// Hash is a SHA-256.
type Hash [sha256.Size]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// ParseHash reads a hash in hexadecimal.
func ParseHash(text string) (Hash, error) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != sha256.Size {
		return Hash{}, errors.New("give a SHA-256, which is 64 hexadecimal digits")
	}
	return Hash(raw), nil
}

// Identity is what a member signs when it puts a document. A hash has only one true identity,
// since the rest follows from the bytes.
type Identity struct {
	Hash     Hash
	Manifest Hash
	Size     int64
}

// NewIdentity checks an identity that a peer has sent.
func NewIdentity(hash, manifest []byte, size int64) (Identity, error) {
	if len(hash) != sha256.Size || len(manifest) != sha256.Size || size < 0 || size > MaxDocument {
		return Identity{}, errors.New("the document's hashes or size are malformed")
	}
	return Identity{Hash: Hash(hash), Manifest: Hash(manifest), Size: size}, nil
}

// Count returns the number of chunks. An empty document has one, which is empty.
func (id Identity) Count() int { return max(int((id.Size+Size-1)/Size), 1) }

// Length returns the size of one chunk.
func (id Identity) Length(index int) int { return int(min(id.Size-Offset(index), Size)) }

// ManifestLength returns the size of the manifest.
func (id Identity) ManifestLength() int { return id.Count() * sha256.Size }

// Offset returns where a chunk starts.
func Offset(index int) int64 { return int64(index) * Size }

// Manifest has 32 bytes for each chunk: the state at its start. The first chunk's is
// a constant of SHA-256, so the document's key takes that place.
type Manifest []byte

// HasManifest reports whether m is the manifest that the identity names.
func (id Identity) HasManifest(m Manifest) bool {
	return len(m) == id.ManifestLength() && sha256.Sum256(m) == id.Manifest
}

func (m Manifest) entry(index int) []byte { return m[index*sha256.Size:][:sha256.Size] }

// Key is a secret of those who have a document, or may get it. Every member knows its hash.
type Key [sha256.Size]byte

// keySuffix follows the content in the hash that gives the key. It does not start as SHA-256's
// padding does, so the key cannot be had by extending the document's own hash.
const keySuffix = "muster document key 1\n"

// Key returns the document's key.
func (m Manifest) Key() Key { return Key(m.entry(0)) }

// Proof shows that a member has the key. It is of no use to any other member.
func (k Key) Proof(member peer.ID) Hash {
	mac := hmac.New(sha256.New, k[:])
	mac.Write([]byte(member))
	return Hash(mac.Sum(nil))
}

// HasChunk reports whether data is the chunk at an index, by the identity's own manifest.
func (id Identity) HasChunk(m Manifest, index int, data []byte) bool {
	if len(data) != id.Length(index) {
		return false
	}
	digest := sha256.New()
	if index > 0 {
		resume(digest, m.entry(index), Offset(index))
	}
	digest.Write(data)
	if index+1 < id.Count() {
		return bytes.Equal(stateOf(digest), m.entry(index+1))
	}
	sum, key := finish(digest)
	return sum == id.Hash && key == m.Key()
}

// Package sha256 encodes a digest as this prefix, the state, a block of unhashed bytes and
// the length so far. Package hash promises that later releases of Go will still read that.
const digestPrefix = "sha\x03"

func stateOf(digest hash.Hash) []byte {
	encoded, _ := digest.(encoding.BinaryMarshaler).MarshalBinary() // it never fails
	return encoded[len(digestPrefix):][:sha256.Size]
}

func resume(digest hash.Hash, state []byte, offset int64) {
	encoded := slices.Concat([]byte(digestPrefix), state, make([]byte, sha256.BlockSize))
	encoded = binary.BigEndian.AppendUint64(encoded, uint64(offset))
	_ = digest.(encoding.BinaryUnmarshaler).UnmarshalBinary(encoded) // only the prefix and the length can be wrong
}

func finish(digest hash.Hash) (Hash, Key) {
	sum := Hash(digest.Sum(nil))
	digest.Write([]byte(keySuffix))
	return sum, Key(digest.Sum(nil))
}

// Hasher works out the identity and the manifest of what is written to it.
type Hasher struct {
	digest   hash.Hash
	size     int64
	manifest Manifest
}

// NewHasher returns a Hasher that has had no bytes.
func NewHasher() *Hasher {
	return &Hasher{digest: sha256.New(), manifest: make(Manifest, sha256.Size)}
}

// Write never fails.
func (h *Hasher) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		within := int(h.size % Size)
		if within == 0 && h.size > 0 {
			h.manifest = append(h.manifest, stateOf(h.digest)...)
		}
		n := min(len(rest), Size-within)
		h.digest.Write(rest[:n])
		h.size += int64(n)
		rest = rest[n:]
	}
	return len(data), nil
}

// Finish ends the document. The Hasher cannot be used afterwards.
func (h *Hasher) Finish() (Identity, Manifest) {
	sum, key := finish(h.digest)
	copy(h.manifest, key[:])
	return Identity{Hash: sum, Manifest: sha256.Sum256(h.manifest), Size: h.size}, h.manifest
}
