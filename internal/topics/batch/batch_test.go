package batch

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/stream"
)

var messages = [][]byte{[]byte("one"), {}, bytes.Repeat([]byte("x"), 200)}

func sample(signer string) []byte {
	h := Header{Topic: "t", Stream: stream.ID{Publisher: ID("a"), Epoch: 7}, Range: stream.Range{First: 4}, Time: time.Unix(1, 0)}
	encoded, _, err := Encode(nil, h, messages, KeyOf(signer))
	return Must(encoded, err)
}

func TestRoundTripWithAnUnknownField(t *testing.T) {
	b := Must(Decode(append(sample("a"), 0x78, 0x01)))
	Check(t, b.Verify())
	Equal(t, b.Range, stream.Range{First: 4, Last: 6})
	for seq, data := range b.Messages() {
		Equal(t, string(data), string(messages[seq-4]))
	}
}

func TestNoChangeGoesUnnoticed(t *testing.T) {
	Is(t, Must(Decode(sample("b"))).Verify(), ErrForged)
	for i := range sample("a") {
		changed := sample("a")
		changed[i] ^= 1
		if b, err := Decode(changed); err == nil && b.Verify() == nil {
			t.Errorf("byte %d can be changed", i)
		}
	}
}

func TestARelayCannotPadABatch(t *testing.T) {
	pad := func(message []byte) []byte {
		return protowire.AppendBytes(append(slices.Clone(message), 0x7a), make([]byte, 100))
	}
	Is(t, Must(Decode(pad(sample("a")))).Verify(), ErrForged)
	Is(t, Must(DecodeSeal(pad(Must(Decode(sample("a"))).Raw))).Verify(), ErrForged)
}

func FuzzDecode(f *testing.F) {
	f.Add(sample("a"))
	f.Fuzz(func(t *testing.T, data []byte) {
		b, err := Decode(data)
		if err != nil {
			return
		}
		var got [][]byte
		for _, m := range b.Messages() {
			got = append(got, m)
		}
		Equal(t, len(got), b.Count())
		if b.Verify() == nil {
			Equal(t, slices.EqualFunc(got, messages, bytes.Equal), true)
		}
	})
}
