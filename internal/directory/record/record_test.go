package record

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/ranges"
	. "github.com/muster/muster/internal/testkit"
)

func signer(name string) Signer { return Signer{Cluster: "c", ID: ID(name), Key: KeyOf(name)} }

func samples() []*Record {
	a := signer("a")
	profile := Profile{Name: "a", Tags: map[string]string{"role": "api"}, Services: []string{"price"}, Topics: []string{"t"}}
	return []*Record{
		Must(a.Sign(string(a.ID), Version{Time: 1}, &Member{Profile: profile})),
		Must(a.Sign(string(a.ID), Version{Time: 1}, Links{1, 2})),
		Must(a.Sign("k", Version{Time: 1}, &Value{Data: []byte("v"), Run: 1, Serial: 1})),
		Must(a.Sign("page", Version{Time: 1}, &Graves{Dead: ranges.Ranges{{First: 1, Last: 3}, {First: 5, Last: pageSize}}})),
		Must(a.Sign(DocumentKey(chunks.Hash{}, a.ID), Version{Time: 1}, &Document{Put: &Put{Expires: 2, For: []peer.ID{ID("b")}}, PutUntil: 2, Copy: Copy{State: Held}})),
	}
}

func TestASignatureCoversEveryBitAndOneCluster(t *testing.T) {
	for _, r := range samples() {
		Equal(t, Must(Verify("c", r.Raw)).Says(r.Content), true)
		_, err := Verify("d", r.Raw)
		Is(t, err, ErrForged)
		for bit := range 8 * len(r.Raw) {
			altered := slices.Clone(r.Raw)
			altered[bit/8] ^= 1 << (bit % 8)
			if _, err := Verify("c", altered); err == nil {
				t.Fatalf("a record of kind %d passes with bit %d flipped", r.Slot.Kind(), bit)
			}
		}
	}
}

func TestAKeyThatItsIDDoesNotContain(t *testing.T) {
	key, _, err := crypto.GenerateKeyPair(crypto.ECDSA, 0)
	Check(t, err)
	s := Signer{Cluster: "c", ID: Must(peer.IDFromPrivateKey(key)), Key: key}
	Must(Verify("c", Must(s.Sign("k", Version{}, &Value{})).Raw))

	s.Key, _, _ = crypto.GenerateKeyPair(crypto.ECDSA, 0)
	_, err = Verify("c", Must(s.Sign("k", Version{}, &Value{})).Raw)
	Is(t, err, ErrForged)
}

func TestOnlyAMemberSpeaksForItself(t *testing.T) {
	other, key := signer("b"), string(ID("a"))
	Must(other.Sign(key, Version{}, &Member{Removed: true}))
	Must(other.Sign(key, Version{}, &Member{Profile: Profile{Name: "a", Version: "old"}}))
	for _, content := range []Content{
		&Member{Profile: Profile{Tags: map[string]string{"role": "api"}}},
		&Member{Profile: Profile{Services: []string{"price"}}},
		&Member{Profile: Profile{Addrs: []string{"/ip4/127.0.0.1/tcp/1"}}},
		Links{1},
	} {
		_, err := other.Sign(key, Version{}, content)
		Equal(t, err != nil, true)
	}
	_, err := other.Sign(DocumentKey(chunks.Hash{}, ID("a")), Version{}, &Document{})
	Is(t, err, errMalformedDocument)
}

func TestTheNextVersionWinsAndKeepsToTheClock(t *testing.T) {
	now := time.Unix(1e9, 0)
	at := func(d time.Duration) int64 { return now.Add(d).UnixNano() }
	Equal(t, Must(Version{Time: at(-time.Hour)}.Next(now)), Version{Time: at(0)})
	Equal(t, Must(Version{Time: at(time.Second)}.Next(now)), Version{Time: at(time.Second) + 1})
	Equal(t, Must(Version{Time: at(365 * 24 * time.Hour)}.Next(now)), Version{Generation: 1, Time: at(0)})
	_, err := Version{Generation: math.MaxUint32, Time: at(time.Hour)}.Next(now)
	Equal(t, err != nil, true)
}

func FuzzParse(f *testing.F) {
	for _, r := range samples() {
		f.Add(r.Raw)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		if r, err := Parse(raw); err == nil {
			Equal(t, r.Content.Kind(), r.Slot.Kind())
			Check(t, EachStamp(r.Append(nil), func(s Stamp) { Equal(t, s, r.Stamp) }))
		}
	})
}
