package muster_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func TestANodeCanPublishToATopicThatItMayNotRead(t *testing.T) {
	t.Parallel()
	boss := invited(t, "boss").with(following("results", "jobs.*")).start()
	terms := muster.Invitation{Publish: []string{"results"}, Read: []string{"jobs.*"}}
	one, two := invitedBy(t, "one", terms, boss).start(), invitedBy(t, "two", terms, boss).start()
	whole(t, boss, one, two)

	for _, n := range []*node{one, two} {
		Must(n.Publish(Context(t), "results", []byte("from "+n.cfg.Name), muster.Acks(1)))
	}
	boss.read("results").expect("from one", "from two")
	boss.publish("jobs.1", "work")
	one.read("jobs.1").expect("work")

	_, err := one.NewReader(Context(t), "results")
	Is(t, err, muster.ErrForbidden)
	_, err = one.Publish(Context(t), "jobs.1", nil)
	Is(t, err, muster.ErrForbidden)
	Contains(t, err.Error(), `["results"]`)
	Equal(t, fmt.Sprint(one.topic("results").Retained, one.topic("results").Lag), "1 0")
	Equal(t, fmt.Sprint(one.topic("results").Followers), fmt.Sprint([]peer.ID{boss.id()}))
	Equal(t, fmt.Sprint(*boss.Members()[1].Rights), "{[results] [jobs.*]}")
	for _, n := range []*node{boss, one, two} {
		Equal(t, fmt.Sprint(n.Ready(), n.Status().Warnings), "true []")
	}

	t.Log("a new invite widens its rights, with no restart")
	one.reload(byInvite(invite(muster.Invitation{})))
	one.getsOnly(boss, "results", "from one", "from two")
}

func TestWhatARestrictedMemberMayDoBesideTopics(t *testing.T) {
	t.Parallel()
	echo := func(_ context.Context, _ peer.ID, request []byte) ([]byte, error) { return request, nil }
	serves := func(name string) func(*muster.Config) {
		return func(c *muster.Config) { c.Handlers = map[string]muster.Handler{name: echo} }
	}
	boss := invited(t, "boss").with(serves("price")).start()
	worker := invitedBy(t, "worker", muster.Invitation{Read: []string{"*"}}, boss).with(serves("bait")).start()
	whole(t, boss, worker)

	Check(t, boss.SetValue(Context(t), "k", []byte("v")))
	Eventually(t, func() error { _, err := worker.Value(t.Context(), "k"); return err })
	Is(t, worker.SetValue(Context(t), "k", nil), muster.ErrForbidden)
	Is(t, worker.DeleteValue(Context(t), "k"), muster.ErrForbidden)
	Is(t, worker.RemoveMember(boss.id()), muster.ErrForbidden)

	Must(worker.CallAny(Context(t), "price", nil))
	_, err := boss.CallAny(Context(t), "bait", nil)
	Is(t, err, muster.ErrUnknownService)
	worker.warns("not-permitted", "the service bait")
}

func TestARestrictedMemberGetsNoPlainTopic(t *testing.T) {
	t.Parallel()
	plain := func(c *muster.Config) { c.PlainTopics = []string{"p"} }
	a := invited(t, "a").with(plain).start()
	b := invited(t, "b", a).with(plain).start()
	restricted := invitedBy(t, "restricted", muster.Invitation{Read: []string{"*"}}, a).with(plain).start()
	whole(t, a, b, restricted)
	Eventually(t, func() error {
		a.publish("p", "hello")
		return Expect(b.topic("p").Received > 5, "b has got too few")
	})
	Equal(t, restricted.topic("p").Received, 0)
	_, err := restricted.Publish(Context(t), "p", nil)
	Is(t, err, muster.ErrForbidden)
}

func TestANewInviteNarrowsAMember(t *testing.T) {
	t.Parallel()
	nodes := invitedCluster(t, 2, following("t"))
	a, b := nodes[0], nodes[1]
	Must(b.Publish(Context(t), "t", []byte("lawful"), muster.Acks(1)))
	Check(t, b.SetValue(Context(t), "k", nil))
	Eventually(t, func() error { _, err := a.Value(t.Context(), "k"); return err })
	waiting := make(chan error)
	reader := b.read("t", muster.FromNow())
	go func() {
		_, err := reader.Next(Context(t))
		waiting <- err
	}()
	wide := b.cfg.Invite
	b.reload(byInvite(invite(muster.Invitation{Publish: []string{"other"}})))
	Is(t, <-waiting, muster.ErrForbidden)

	t.Log("a new node gets what it published before from another, and blames nobody")
	Eventually(t, func() error { return Expect(len(a.Audit()) == 3, "%v", a.Audit()) })
	a.stop()
	fresh := invited(t, "fresh", b).with(following("t")).start()
	fresh.warns("rights-withdrawn", `"b"`)
	whole(t, a.start(), b, fresh)
	fresh.read("t").expect("lawful")
	Lacks(t, fresh.log.String(), "overstepped-rights")

	t.Log("the older invite does not count again")
	_, err := b.Reload(b.with(byInvite(wide)).cfg)
	Contains(t, fmt.Sprint(err), "only the newest counts")
	b.stop().start().warns("invite-refused", "only the newest counts")
	_, err = b.Publish(Context(t), "t", nil)
	Is(t, err, muster.ErrForbidden)
	b.stop().with(byInvite("")).start()
	Lacks(t, fmt.Sprint(b.Status().Warnings), "invite-refused")
}
