package directory

import (
	"crypto/sha256"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory/record"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/wire"
)

var byAuthority = access.Trust{Authorities: []peer.ID{ID("authority")}}

func passOf(name, label string, rights access.Rights) *access.Pass {
	terms := access.Terms{Cluster: "c", Issued: time.Unix(1, 0), Expires: time.Unix(1<<32, 0), Rights: rights}
	invite := Must(access.NewInvite(KeyOf("authority"), terms, sha256.Sum256([]byte(name))))
	return Must(Must(access.ParseInvite(invite)).Use(KeyOf(name), label))
}

func (n *node) ban(name string) {
	Check(n.t, n.Decide(n.t.Context(), access.Decision{Peer: ID(name)}))
}

func TestANodeThatWasAwayHearsOfABanBeforeItTakesValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, away, bad := plan(t, "a").start(), plan(t, "away").start(), plan(t, "bad").start()
		connect(a, away)
		connect(a, bad)
		a.set("k", "good")
		time.Sleep(time.Second)
		a.peers[away]()
		a.peers[bad]()
		a.ban("bad")
		time.Sleep(time.Second)
		bad.set("k", "bad")

		away.SetAbsent(true, false)
		connect(away, bad)
		time.Sleep(clearWithin - time.Millisecond)
		connect(away, a)
		time.Sleep(time.Hour)
		Equal(t, away.get("k")+" "+a.get("k"), "good good")
		Equal(t, away.Digests(), a.Digests())
	})
}

func TestWhatABannedNodeWroteStandsUpToItsBan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, cutOff, bad := plan(t, "a").start(), plan(t, "cut off").start(), plan(t, "bad").start()
		connect(cutOff, bad)
		bad.set("before", "1")
		time.Sleep(time.Second)
		a.ban("bad")
		time.Sleep(time.Second)
		bad.set("after", "1")
		time.Sleep(time.Second)
		Equal(t, cutOff.get("after"), "1")

		connect(a, cutOff)
		time.Sleep(time.Second)
		cutOff.stop()
		for _, n := range []*node{a, cutOff.start()} {
			Equal(t, n.get("before")+" "+n.get("after"), "1 none")
			Equal(t, n.state("bad"), "")
		}
	})
}

func TestABanBringsBackWhatACutOffNodeHadLetTheBannedOneReplace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, cutOff, bad := plan(t, "a").start(), plan(t, "cut off").start(), plan(t, "bad").start()
		connect(a, cutOff)
		connect(cutOff, bad)
		a.set("k", "good")
		time.Sleep(time.Second)
		a.peers[cutOff]()
		a.ban("bad")
		time.Sleep(time.Second)
		bad.set("k", "bad")
		time.Sleep(time.Second)
		Equal(t, cutOff.get("k"), "bad")

		cutOff.peers[bad]()
		connect(a, cutOff)
		for _, pause := range []time.Duration{time.Second, time.Hour} {
			time.Sleep(pause)
			Equal(t, cutOff.get("k")+" "+a.get("k"), "good good")
		}
	})
}

func TestABanCountsFromWhenItIsIssuedAndNotSigned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, bad := plan(t, "a").start(), plan(t, "bad").start()
		trust := access.Trust{Authorities: byAuthority.Authorities, Strangers: true}
		a.SetTrust(trust, nil)
		connect(a, bad)
		order := Must(access.Decision{Peer: ID("bad"), Time: time.Now()}.Sign(KeyOf("authority"), "c"))
		time.Sleep(time.Hour)
		bad.set("k", "kept")
		time.Sleep(time.Second)
		Check(t, a.Issue(t.Context(), order))
		Equal(t, a.get("k"), "kept")
	})
}

func TestARefusedRecordIsNotFetchedAgainAndAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		strict, lax := plan(t, "strict").start(), plan(t, "lax").start()
		lax.set("large", strings.Repeat("x", 60<<10))
		strict.SetTrust(byAuthority, nil)
		connect(strict, lax)
		time.Sleep(10 * summaryEvery)
		Equal(t, strict.get("large"), "none")
		Equal(t, lax.sent.Load() < 2*60<<10, true)

		t.Log("but is once the policy lets it in")
		strict.SetTrust(access.Trust{}, nil)
		time.Sleep(time.Second)
		Equal(t, len(strict.get("large")), 60<<10)
	})
}

func TestOneMemberCannotUseUpTheRoomForOrders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := plan(t, "a"), plan(t, "b")
		a.limits.MemberOrders, b.limits.MemberOrders = 2, 2
		connect(a.start(), b.start())
		a.ban("x")
		a.ban("y")
		Is(t, a.Decide(t.Context(), access.Decision{Peer: ID("z")}), ErrDenied)
		b.ban("a")
	})
}

func TestTheLargestHelloFitsWhatEveryReleaseAccepts(t *testing.T) {
	rights, label := access.Rights{Read: slices.Repeat([]string{strings.Repeat("x", 125)}, 8)}, strings.Repeat("n", 128)
	join := &record.Join{Join: access.Join{Pass: passOf("a", label, rights), Witness: passOf("b", label, rights), Time: time.Now()}}
	key, version := join.Place()
	r := Must(record.Signer{Cluster: "c", ID: ID("b"), Key: KeyOf("b")}.Sign(key, version, join))
	hello := &wire.Hello{Cluster: label, Proofs: slices.Repeat([][]byte{make([]byte, sha256.Size)}, 8), Nonce: 1, Join: r.Raw}
	Equal(t, proto.Size(hello) <= 4<<10, true)
}

func FuzzJudge(f *testing.F) {
	n, invited := plan(f, "judge").start(), plan(f, "a").start()
	n.SetTrust(byAuthority, passOf("judge", "", access.Rights{}))
	pass := passOf("a", "a", access.Rights{Read: []string{"t"}})
	invited.SetTrust(byAuthority, pass)
	_, join := invited.Credentials()
	f.Add(pass.Raw, []byte{})
	f.Add([]byte{}, join)
	f.Fuzz(func(t *testing.T, pass, join []byte) {
		hello := &wire.Hello{Pass: pass, Join: join}
		verdict, _ := n.Judge(ID("stranger"), hello, true)
		Equal(t, verdict, wire.Verdict_VERDICT_NO_INVITE)
		if verdict, _ := n.Judge(ID("a"), hello, true); verdict == wire.Verdict_VERDICT_ACCEPTED {
			Equal(t, n.Policy().RightsOf(ID("a")).Restricted(), true)
		}
	})
}
