package addrbook

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	. "github.com/muster/muster/internal/testkit"
)

var now = time.Unix(1e9, 0).UTC()

func randomAddr(r *rand.Rand) addr.Addr {
	host := []string{"10.0.0.%d", "203.0.113.%d", "host%d.test"}[r.IntN(3)]
	return Must(addr.ParseLoose(fmt.Sprintf(host, 1+r.IntN(30)), 4001))[r.IntN(2)]
}

func working(p *Peer) []Record {
	return slices.DeleteFunc(slices.Clone(p.Records), func(r Record) bool { return !r.Worked() })
}

func TestThePolicyHoldsUnderAnyHistory(t *testing.T) {
	id := ID("a")
	for seed := range uint64(200) {
		r, b := rand.New(rand.NewPCG(seed, 0)), new(Book)
		b.Describe(id, "a", "1")
		p, lastWorked := b.Get(id), map[addr.Scope]addr.Addr{}
		for range 100 {
			aged := false
			switch a := randomAddr(r); r.IntN(4) {
			case 0:
				b.Succeed(id, a, FromObserved, now)
				lastWorked[a.Scope()] = a
			case 1:
				before, claims := working(p), []addr.Addr{a}
				for range r.IntN(20) {
					claims = append(claims, randomAddr(r))
				}
				b.Claim(id, FromPeer, claims)
				Equal(t, slices.Equal(working(p), before), true)
				Equal(t, p.index(a) >= 0, true) // there is always room for the newest claim
			case 2:
				b.Fail(a, now)
			default:
				b.Age(time.Duration(r.IntN(40))*time.Hour, 72*time.Hour, func(peer.ID) Standing { return Standing{Alive: true} })
				aged = true
			}
			Equal(t, len(p.Records) <= MaxRecords, true)
			for _, a := range lastWorked {
				Equal(t, p.index(a) >= 0, true)
			}
			for i, record := range p.Records {
				Equal(t, p.index(record.Addr), i)
				Equal(t, !aged || record.Idle < 72*time.Hour || lastWorked[record.Addr.Scope()] == record.Addr, true)
			}
		}
		Equal(t, fmt.Sprint(*Must(Decode(Must(b.Encode()))).Get(id)), fmt.Sprint(*p))
	}
}

func TestAnIPAddressMovesAndANameIsShared(t *testing.T) {
	b, ip, name := new(Book), Must(addr.ParseLoose("10.0.0.1", 1)), Must(addr.ParseLoose("peers", 1))[0]
	for _, a := range []addr.Addr{ip[0], ip[1], name} {
		b.Succeed(ID("old"), a, FromSeed, now)
	}
	Equal(t, len(b.Succeed(ID("new"), name, FromSeed, now)), 0)
	Equal(t, b.Succeed(ID("new"), ip[0], FromSeed, now)[0].ID, ID("old"))
	Equal(t, len(b.Get(ID("old")).Records), 1)
}

func TestWhoIsDropped(t *testing.T) {
	b := new(Book)
	for _, name := range []string{"alive", "pinned", "gone"} {
		b.Describe(ID(name), name, "")
	}
	dropped := b.Age(time.Hour, time.Hour, func(id peer.ID) Standing { return Standing{Alive: id == ID("alive"), Pinned: id == ID("pinned")} })
	Equal(t, len(dropped) == 1 && dropped[0].Name == "gone", true)

	// A flood of hearsay pushes out only hearsay.
	b.Succeed(ID("alive"), Must(addr.ParseLoose("10.0.0.1", 1))[0], FromSeed, now)
	for i := range 2 * MaxPeers {
		b.Describe(peer.ID(fmt.Sprint(i)), "", "")
	}
	b.Shrink(func(id peer.ID) bool { return id == ID("pinned") })
	Equal(t, len(b.Peers()), MaxPeers)
	Equal(t, b.Get(ID("alive")) != nil && b.Get(ID("pinned")) != nil, true)
}

func TestANewerFileIsRefusedUntouched(t *testing.T) {
	path := File(t, `{"version": 2, "peers": "in another shape"}`)
	_, _, err := Load(path)
	Is(t, err, ErrNewer)
	Contains(t, string(Must(os.ReadFile(path))), "another shape")
}

func FuzzDecode(f *testing.F) {
	b := new(Book)
	b.Succeed(ID("a"), randomAddr(rand.New(rand.NewPCG(1, 1))), FromSeed, now)
	f.Add(Must(b.Encode()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if b, err := Decode(data); err == nil {
			for _, p := range b.Peers() {
				Equal(t, len(p.Records) <= MaxRecords, true)
			}
		}
	})
}
