package batch

import "crypto/sha256"

// The bounds of a Run.
const (
	maxRunBatches = 256
	maxRunBytes   = 128 << 10
)

// Fingerprint is the start of the SHA-256 of an encoded seal, signature and all.
type Fingerprint [16]byte

// FingerprintOf returns the fingerprint of an encoded seal.
func FingerprintOf(seal []byte) Fingerprint {
	sum := sha256.Sum256(seal)
	return Fingerprint(sum[:])
}

// Run is consecutive batches of one stream, each of which has the fingerprint of the seal before it.
// So the signature of the last proves every byte of the others, their own signatures included.
type Run struct {
	Batches []Batch
	bytes   int

	isChecked, isProven bool
}

// Extend adds a batch, and reports whether it could. An empty run takes any.
func (r *Run) Extend(b Batch) bool {
	if count := len(r.Batches); count > 0 {
		last := &r.Batches[count-1]
		follows := b.Topic == last.Topic && b.Stream == last.Stream && b.First == last.Last+1
		if !follows || count == maxRunBatches || r.bytes+len(b.Encoded) > maxRunBytes || b.PreviousSeal != FingerprintOf(last.Raw) {
			return false
		}
	}
	r.Batches = append(r.Batches, b)
	r.bytes += len(b.Encoded)
	r.isChecked = false
	return true
}

// Verify is [Batch.Verify] for one of the run's batches. It checks one signature for them all,
// unless that is bad.
func (r *Run) Verify(b Batch) error {
	if !r.isChecked {
		r.isChecked = true
		r.isProven = r.Batches[len(r.Batches)-1].Seal.Verify() == nil
	}
	if !r.isProven {
		return b.Verify()
	}
	return b.verifyPayload()
}
