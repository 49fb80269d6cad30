package muster_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func TestABanPutsANodeOutUntilItIsLifted(t *testing.T) {
	t.Parallel()
	nodes := invitedCluster(t, 3, following("t"))
	a, b, bad := nodes[0], nodes[1], nodes[2]
	Must(bad.Publish(Context(t), "t", []byte("before"), muster.Acks(2)))
	Check(t, bad.SetValue(Context(t), "before", nil))
	Eventually(t, func() error { _, err := b.Value(t.Context(), "before"); return err })

	t.Log("only the authority can ban")
	Is(t, bad.Ban(Context(t), a.id()), muster.ErrForbidden)
	Is(t, bad.Ban(Context(t), a.id(), muster.Signed(Must(muster.Order{Peer: a.id()}.Sign(bad.cfg.Key)))), muster.ErrForbidden)
	Is(t, a.Ban(Context(t), b.id(), muster.Signed(Must(muster.Order{Peer: b.id(), Cluster: "other"}.Sign(authority)))), muster.ErrInvalid)

	order := muster.Signed(Must(muster.Order{Peer: bad.id()}.Sign(authority)))
	Is(t, a.Ban(Context(t), b.id(), order), muster.ErrInvalid)
	Check(t, a.Ban(Context(t), bad.id(), order))
	whole(t, a, b)
	Eventually(t, func() error {
		return Expect(bad.warns("banned").Fault, "the ban is no fault yet, so the node still counts a peer")
	})
	bad.publish("t", "while banned")
	b.getsOnly(a, "t", "before")
	Equal(t, len(b.Members()), 2)
	Equal(t, len(b.Status().Warnings), 0)

	t.Log("it survives restarts, and a new key with the old invite")
	a.stop()
	b.stop().start()
	Equal(t, b.Bans()[0].Name+" "+b.Bans()[0].Signer.String(), "c "+ID("authority").String())
	plan(t, "disguised", b.address()).with(byInvite(bad.cfg.Invite)).start().warns("invite-refused", "already used")
	d := invited(t, "d", b).start()
	whole(t, a.start(), b, d)
	Must(d.Value(Context(t), "before"))

	t.Log("an unban undoes it, and the old order cannot be played again")
	b.unban(bad)
	whole(t, a, b, bad, d)
	d.read("t").skipMarks().expect("before", "while banned")
	Is(t, a.Ban(Context(t), bad.id(), order), muster.ErrForbidden)
	var history string
	for _, e := range d.Audit() {
		history += e.Type + " "
	}
	Equal(t, history, "join join join ban join unban ")
}

func TestANodeThatWasAwayTakesNothingFromOneThatWasBannedMeanwhile(t *testing.T) {
	t.Parallel()
	nodes := invitedCluster(t, 3, following("t"))
	a, away, bad := nodes[0], nodes[1], nodes[2]
	away.stop()
	a.ban(bad, false)
	bad.warns("banned")
	bad.publish("t", "smuggled")
	Check(t, bad.SetValue(Context(t), "smuggled", nil))

	away.with(func(c *muster.Config) { c.Seeds = []string{bad.address()} }).start()
	whole(t, a, away)
	away.getsOnly(a, "t")
	Lacks(t, fmt.Sprint(away.Members()), bad.id().String())
	_, err := away.Value(Context(t), "smuggled")
	Is(t, err, muster.ErrNoValue)
}

func TestANodeThatReturnsGivesTheOthersTimeToTellOfBans(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3, following("t"))
	a, away := nodes[0], nodes[1]
	away.stop()
	nodes[2].stop()
	a.publish("t", "held back")

	began := time.Now()
	away.start().read("t").expect("held back")
	Equal(t, time.Since(began) >= 2*time.Second, true)
}

func TestAPurgeHidesABannedNodesMessages(t *testing.T) {
	t.Parallel()
	nodes := invitedCluster(t, 2, following("t"))
	a, bad := nodes[0], nodes[1]
	Must(bad.PublishBatch(Context(t), "t", [][]byte{[]byte("spam 1"), []byte("spam 2")}, muster.Acks(1)))
	a.publish("t", "ham")
	begun := a.read("t")
	begun.expect("spam 1")

	a.ban(bad, true)
	begun.expect("ham")
	a.read("t").expect("ham")
	a.unban(bad)
	a.read("t").expect("spam 1", "spam 2", "ham")
}

func TestAnInviteCanBeBannedBeforeItIsUsed(t *testing.T) {
	t.Parallel()
	a := invited(t, "a").start()
	text, id, err := muster.Invitation{Seeds: []string{a.address()}}.Sign(authority)
	Check(t, err)
	Check(t, a.Ban(Context(t), id, muster.Signed(Must(muster.Order{Peer: id}.Sign(authority)))))
	plan(t, "thief").with(byInvite(text)).start().warns("banned")
}

func TestWithNoAuthorityAnyMemberCanBan(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3)
	a, b, bad := nodes[0], nodes[1], nodes[2]
	Is(t, a.Ban(Context(t), a.id()), muster.ErrInvalid)
	Check(t, b.Ban(Context(t), bad.id()))
	whole(t, a, b)
	Equal(t, a.Bans()[0].Name+" "+a.Bans()[0].Signer.String(), "c "+b.id().String())

	t.Log("what it orders while it is banned never counts")
	bad.warns("banned")
	_ = bad.Ban(Context(t), b.id()) // it is refused only if the node has heard of its own ban
	Check(t, a.Unban(Context(t), bad.id()))
	whole(t, a, b, bad)
	Equal(t, len(a.Bans()), 0)

	t.Log("a ban outlasts the coming of an authority, with a warning")
	Check(t, a.Ban(Context(t), bad.id()))
	whole(t, a, b)
	a.reload(func(c *muster.Config) { c.Authorities = []peer.ID{ID("authority")} })
	a.warns("ban-lapsed", bad.id().String())
	Equal(t, len(a.Bans()), 1)
}
