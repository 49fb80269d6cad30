package batch

import (
	"slices"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/stream"
)

// link returns the single message of a publisher's that follows the batch before, which may be nil.
func link(publisher, signer string, before []byte) []byte {
	h := Header{Topic: "t", Stream: stream.ID{Publisher: ID(publisher), Epoch: 7}, Range: stream.Range{First: 1}}
	if before != nil {
		b := Must(Decode(before))
		h.First, h.Previous, h.PreviousSeal = b.Last+1, b.Hash(), FingerprintOf(b.Raw)
	}
	encoded, _, err := Encode(nil, h, [][]byte{[]byte("message")}, KeyOf(signer))
	return Must(encoded, err)
}

// accepted takes batches in as a session does, and returns how many pass, and in how many runs.
func accepted(all ...[]byte) (passed, runs int) {
	var run Run
	end := func() {
		for _, b := range run.Batches {
			if run.Verify(b) == nil {
				passed++
			}
		}
		run = Run{}
		runs++
	}
	for _, encoded := range all {
		b, err := Decode(encoded)
		for err == nil && !run.Extend(b) {
			end()
		}
	}
	end()
	return passed, runs
}

func TestOneSignatureProvesARun(t *testing.T) {
	// Only the last has a good signature, so no other can have been looked at.
	first := link("a", "b", nil)
	second := link("a", "b", first)
	passed, runs := accepted(first, second, link("a", "a", second))
	Equal(t, [2]int{passed, runs}, [2]int{3, 1})

	chain := [][]byte{first}
	for len(chain) <= maxRunBatches {
		chain = append(chain, link("a", "a", chain[len(chain)-1]))
	}
	_, runs = accepted(chain...)
	Equal(t, runs, 2)
}

func TestNoChangeToARunGoesUnnoticed(t *testing.T) {
	chain := [][]byte{link("a", "a", nil)}
	for range 2 {
		chain = append(chain, link("a", "a", chain[len(chain)-1]))
	}
	for which := range chain {
		for i := range chain[which] {
			changed := slices.Clone(chain)
			changed[which] = slices.Clone(chain[which])
			changed[which][i] ^= 1
			if passed, _ := accepted(changed...); passed != 2 {
				t.Errorf("with byte %d of batch %d changed, %d of 3 pass", i, which, passed)
			}
		}
	}
}

func TestAPublisherCannotVouchForAnother(t *testing.T) {
	forged := link("victim", "a", nil)
	passed, _ := accepted(forged, link("a", "a", forged))
	Equal(t, passed, 1)
}
