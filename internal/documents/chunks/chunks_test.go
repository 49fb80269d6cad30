package chunks

import (
	"crypto/sha256"
	"math/rand/v2"
	"slices"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

// hashed returns a document that was written in pieces of any size.
func hashed(size int) ([]byte, Identity, Manifest) {
	random := rand.NewChaCha8([32]byte{byte(size)})
	data := make([]byte, size)
	Must(random.Read(data))
	h := NewHasher()
	for rest := data; len(rest) > 0; {
		rest = rest[Must(h.Write(rest[:min(len(rest), rand.New(random).IntN(2*Size))])):]
	}
	id, m := h.Finish()
	return data, id, m
}

func TestEachChunkIsCheckedAlone(t *testing.T) {
	for _, size := range []int{0, 1, 63, 64, Size - 1, Size, Size + 1, 3 * Size, 3*Size + 55} {
		data, id, m := hashed(size)
		Equal(t, id.Hash, sha256.Sum256(data))
		Equal(t, id.HasManifest(m), true)
		for i := range id.Count() {
			chunk := slices.Clone(data[Offset(i):][:id.Length(i)])
			Equal(t, id.HasChunk(m, i, chunk), true)
			Equal(t, id.HasChunk(m, i, append(chunk, 0)), false)
			if size > 0 {
				chunk[len(chunk)/2] ^= 1
				Equal(t, id.HasChunk(m, i, chunk), false)
			}
		}
	}
}

func TestAFalseManifestFailsSomeChunk(t *testing.T) {
	data, id, m := hashed(3 * Size)
	for entry := range id.Count() {
		forged := slices.Clone(m)
		forged[entry*sha256.Size] ^= 1
		Equal(t, id.HasManifest(forged), false)
		passes := true
		for i := range id.Count() {
			passes = passes && id.HasChunk(forged, i, data[Offset(i):][:Size])
		}
		Equal(t, passes, false)
	}
}

// Manifests are stored, and nodes of different releases exchange them.
func TestTheManifestOfADocumentNeverChanges(t *testing.T) {
	h := NewHasher()
	Must(h.Write(make([]byte, 2*Size+1)))
	id, m := h.Finish()
	Equal(t, id.Manifest.String(), "ebdf927872c5b3dcdeb569feb5d916c2bffc51ac0c987fbc93a5930d4336e347")
	Equal(t, m.Key().Proof(ID("a")).String(), "0850aeffbda5b5ec9ed3a7485e0213a8e0e926d133e07067e19b51d16bd94c6c")
}
