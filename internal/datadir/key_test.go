package datadir

import (
	"encoding/base64"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/muster/muster/internal/testkit"
)

var raw = testkit.Must(crypto.MarshalPrivateKey(testkit.KeyOf("a")))

func TestAKeyReadsAsItWasSavedOrNotAtAll(t *testing.T) {
	text := base64.StdEncoding.EncodeToString(raw)
	wide := "\xff\xfe"
	for _, c := range text + "\r\n" {
		wide += string(c) + "\x00"
	}
	for _, file := range []string{string(raw), text, "\ufeff \r\n" + text[:64] + "\r\n" + text[64:] + " \r\n\r\n", wide} {
		key, ok := ParseKey([]byte(file))
		testkit.Equal(t, ok && key.Equals(testkit.KeyOf("a")), true)
	}
	for i := range raw {
		damaged := append([]byte{}, raw...)
		damaged[i] ^= 1
		_, ok := ParseKey(damaged)
		testkit.Equal(t, ok, false)
	}
}

func FuzzParseKey(f *testing.F) {
	f.Add(raw)
	f.Add(base64.StdEncoding.AppendEncode(nil, raw))
	f.Fuzz(func(t *testing.T, file []byte) {
		if key, ok := ParseKey(file); ok && key.Type() == crypto.Ed25519 {
			testkit.Equal(t, testkit.Must(key.GetPublic().Verify(nil, testkit.Must(key.Sign(nil)))), true)
		}
	})
}
