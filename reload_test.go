package muster_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func TestASecretRotatesWithNoRestart(t *testing.T) {
	t.Parallel()
	const newSecret = "the next secret of the cluster"
	nodes := cluster(t, 4)
	stays, left := nodes[:3], nodes[3]
	for _, n := range stays {
		changed := n.reload(func(c *muster.Config) { c.Secrets = append(c.Secrets, []byte(newSecret)) }).Changed
		Equal(t, fmt.Sprint(changed), "[Secrets]")
	}
	for _, n := range stays {
		n.reload(func(c *muster.Config) { c.Secrets = [][]byte{[]byte(newSecret)} })
	}
	whole(t, stays...)
	left.warns("wrong-secret")
	for _, n := range stays {
		for _, other := range stays {
			Lacks(t, n.log.String(), `"peer lost" peer=`+other.id().String())
		}
	}
}

func TestANodeThatIsTakenOffTheAllowListIsCutOff(t *testing.T) {
	t.Parallel()
	allow := func(names ...string) func(*muster.Config) {
		return func(c *muster.Config) {
			c.Secrets, c.Allow = nil, nil
			for _, name := range names {
				c.Allow = append(c.Allow, ID(name))
			}
		}
	}
	nodes := cluster(t, 2, allow("a", "b"))
	nodes[0].reload(allow("a"))
	nodes[1].warns("not-allowed")
	Equal(t, nodes[0].Status().Connected, 0)
	nodes[0].reload(allow("b"))
	whole(t, nodes...)
}

func TestAReloadAppliesAllOrNothing(t *testing.T) {
	t.Parallel()
	says := func(reply string) muster.Handler {
		return func(context.Context, peer.ID, []byte) ([]byte, error) { return []byte(reply), nil }
	}
	a := plan(t, "a").start()
	b := plan(t, "b").with(func(c *muster.Config) {
		c.Tags = map[string]string{"gone": "1", "role": "old"}
		c.Handlers = map[string]muster.Handler{"gone": says(""), "price": says("old")}
	}).start()
	Check(t, b.SetTag("by-hand", "1"))
	a.publish("jobs.1", "x")
	change := func(c *muster.Config) {
		c.Seeds, c.Topics, c.RetainFor = []string{a.address()}, []string{"t", "jobs.*"}, time.Minute
		c.Tags, c.Handlers = map[string]string{"role": "new"}, map[string]muster.Handler{"price": says("new")}
	}

	for want, spoil := range map[string]func(*muster.Config){
		"Secrets":    func(c *muster.Config) { c.Secrets = [][]byte{[]byte("short")} },
		"TopicRules": ruled("a b", muster.TopicRule{}),
		"expired":    func(c *muster.Config) { c.Invite = invite(muster.Invitation{Expires: time.Nanosecond}) },
		`"other"`:    func(c *muster.Config) { c.Invite = invite(muster.Invitation{Cluster: "other"}) },
	} {
		spoilt := b.cfg
		change(&spoilt)
		spoil(&spoilt)
		_, err := b.Reload(spoilt)
		Contains(t, fmt.Sprint(err), want)
	}
	Equal(t, fmt.Sprint(b.Members()[0].Tags, b.Status().Seeds, b.Status().Topics), "map[by-hand:1 gone:1 role:old] [] []")

	result := b.reload(func(c *muster.Config) {
		change(c)
		c.Name, c.Relay = "renamed", true
	})
	Equal(t, fmt.Sprint(result), "{[Handlers RetainFor Seeds Tags Topics] [Name Relay]}")
	b.warns("restart-needed", "Name, Relay")
	whole(t, a, b)
	Eventually(t, func() error {
		m := a.Members()[len(a.Members())-1]
		got := fmt.Sprint(m.Name, m.Tags, m.Services, m.Topics)
		return Expect(got == "bmap[by-hand:1 role:new] [price] [jobs.1 t]", "%s", got)
	})
	Equal(t, string(Must(a.CallAny(Context(t), "price", nil)).Data), "new")

	_, err := b.stop().Reload(b.cfg)
	Is(t, err, muster.ErrClosed)
}
