package muster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func (n *node) member(other *node) muster.Member {
	members := n.Members()
	if i := slices.IndexFunc(members, func(m muster.Member) bool { return m.ID == other.id() }); i >= 0 {
		return members[i]
	}
	return muster.Member{}
}

func describe(m muster.Member) string { return fmt.Sprint(m.State, " ", m.Tags, m.Services, m.Topics) }

// lists waits until a member is as described.
func (n *node) lists(other *node, want string) {
	n.t.Helper()
	Eventually(n.t, func() error {
		got := describe(n.member(other))
		return Expect(got == want, "%s lists %s as %q, not %q", n.cfg.Name, other.cfg.Name, got, want)
	})
}

const unlisted = " map[] [] []"

func names(members []muster.Member) string {
	var all []string
	for _, m := range members {
		all = append(all, m.Name)
	}
	return strings.Join(all, " ")
}

func TestAMemberIsAnnouncedWithAllThatItWasGiven(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	b := plan(t, "b", a.address()).with(func(c *muster.Config) {
		c.Tags, c.Topics = map[string]string{"role": "api"}, []string{"t"}
		c.Handlers = map[string]muster.Handler{"price": answer("10")}
	}).start()
	events := a.Events(Context(t))
	seen := 0
	// next returns the next event about b.
	next := func() string {
		count := 0
		for e := range events {
			if e.Type == muster.EventMember && e.Peer == b.id() {
				count++
			}
			if count > seen {
				seen++
				return describe(*e.Member)
			}
		}
		return "no event"
	}
	Equal(t, next(), "alive map[role:api] [price] [t]")

	Check(t, b.SetTag("role", "db"))
	Equal(t, describe(b.member(b)), "alive map[role:db] [price] [t]")
	Equal(t, next(), "alive map[role:db] [price] [t]")
	Equal(t, names(a.Members(muster.WithTag("role", "db"), muster.WithService("price"))), "b")
	Equal(t, names(a.Members(muster.WithTag("role", "api"))), "")
	Equal(t, names(a.Members(muster.WithTag("role", ""))), "")

	Check(t, b.DeleteTag("role"))
	Equal(t, next(), "alive map[] [price] [t]")
	b.Handle("price", nil)
	Equal(t, next(), "alive map[] [] [t]")
	Check(t, b.Unfollow("t"))
	Equal(t, next(), "alive map[] [] []")
	b.stop()
	Equal(t, next(), "left map[] [] []")
	Check(t, a.RemoveMember(b.id()))
	Equal(t, next(), "removed map[] [] []")
}

func TestTagsThatAreRefused(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	for _, tag := range [][2]string{{"", "x"}, {"a=b", "x"}, {"k", "two\nlines"}, {"k", "\xff"}, {"k", strings.Repeat("x", 1025)}} {
		Is(t, a.SetTag(tag[0], tag[1]), muster.ErrInvalid)
		cfg := a.cfg
		cfg.Tags = map[string]string{tag[0]: tag[1]}
		Contains(t, cfg.Validate().Error(), "Config.Tags")
	}
	for i := range 64 {
		Check(t, a.SetTag(fmt.Sprint(i), "x"))
	}
	Is(t, a.SetTag("more", "x"), muster.ErrInvalid)
	Equal(t, len(a.member(a).Tags), 64)
	Is(t, a.stop().SetTag("0", "y"), muster.ErrClosed)
}

func TestAMemberIsRemovedEverywhereAndCanReturn(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 4)
	a, b, away, gone := nodes[0], nodes[1], nodes[2], nodes[3]
	Is(t, a.RemoveMember(gone.id()), muster.ErrMemberAlive)
	Is(t, a.RemoveMember(a.id()), muster.ErrMemberAlive)
	Is(t, a.RemoveMember(ID("nobody")), muster.ErrUnknownPeer)

	away.stop()
	gone.stop()
	a.sees(gone, "left")
	Check(t, a.RemoveMember(gone.id()))
	away.start()
	for _, n := range []*node{a, b, away} {
		n.lists(gone, unlisted)
		n.sees(gone, "")
	}
	gone.start()
	b.lists(gone, "alive map[] [] []")
}

func TestAPatternFollowsTopicsAsTheyAppear(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(following("jobs.*", "*/done")).start()
	b := plan(t, "b", a.address()).start()
	whole(t, a, b)
	for _, topic := range []string{"other", "jobs", "jobs.1/x", "x/y/done", "_own/done"} {
		b.publish(topic, "to "+topic)
	}
	a.lists(a, "alive map[] [] [jobs.1/x x/y/done]")
	Eventually(t, func() error {
		topics := a.Topics()
		return Expect(len(topics) == 5 && len(topics[2].Followers) == 2 && fmt.Sprint(topics[3]) == fmt.Sprint("{other [", b.id(), "]}"), "%v", topics)
	})

	t.Log("a node that publishes and stops at once hands its message over")
	job := plan(t, "job", a.address()).start()
	Check(t, job.WaitReady(Context(t)))
	job.publish("jobs.2", "result")
	job.stop()
	a.read("jobs.2").expect("result")

	t.Log("a topic that was dropped stays so")
	Check(t, a.Unfollow("jobs.1/x"))
	b.publish("jobs.3", "x")
	a.lists(a, "alive map[] [] [jobs.2 jobs.3 x/y/done]")

	cfg := a.cfg
	cfg.Topics = []string{"jobs.[0-9]*"}
	Contains(t, cfg.Validate().Error(), "pattern")
}

func TestANewcomerWaitsForAKeeperThatOnlyTheMemberListTellsOf(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(shortLived).start()
	keeper := plan(t, "keeper", a.address()).with(following("t")).start()
	whole(t, a, keeper)
	Must(a.PublishBatch(Context(t), "t", batchOf(numbered(1, 3, 0)), muster.Acks(1)))
	a.trimmedTo(0)
	keeper.stop()

	newcomer := plan(t, "newcomer", a.address()).with(following("t"))
	newcomer.cfg.GapAfter = time.Hour
	newcomer.start().warns("topic-stalled", "an absent one")
	keeper.start()
	newcomer.read("t").expect("1", "2", "3")
}

func TestTwoFollowersThatCannotConnectAreWarnedOf(t *testing.T) {
	t.Parallel()
	between := plan(t, "between").with(open).start()
	// Each admits only the node in between.
	follower := func(name string) *node {
		return plan(t, name, between.address()).with(func(c *muster.Config) {
			c.Secrets, c.Topics = nil, []string{"t"}
			c.Allow = append(c.Allow, between.id())
		}).start()
	}
	a, c := follower("a"), follower("c")
	a.publish("t", "hello")
	Equal(t, a.warns("topic-cut-off", "topic t", `"c"`).Fault, true)
	c.warns("topic-cut-off", "topic t", `"a"`)

	between.read("t")
	c.read("t").expect("hello")
	Eventually(t, func() error {
		warnings := fmt.Sprint(a.Status().Warnings)
		return Expect(!strings.Contains(warnings, "topic-cut-off"), "%s", warnings)
	})
}
