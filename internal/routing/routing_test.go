package routing

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
	. "github.com/muster/muster/internal/testkit"
)

// cluster is followers of one topic, each with a router, and the connections between them.
type cluster struct {
	now     time.Time
	members []roster.Member
	routers map[peer.ID]*Router
	links   map[[2]peer.ID]bool
	blocked func(a, b peer.ID) bool
	topic   Topic
}

func newCluster(size int) *cluster {
	c := &cluster{now: time.Unix(1e9, 0), routers: map[peer.ID]*Router{}, topic: Topic{Name: "t"}, blocked: func(_, _ peer.ID) bool { return false }}
	for i := range size {
		id := ID(fmt.Sprint(i))
		profile := record.Profile{Topics: []string{"t"}, RetainFor: time.Hour}
		c.members = append(c.members, roster.Member{Member: &record.Member{Profile: profile}, ID: id, Short: record.Shorten(id), State: roster.Alive})
		c.routers[id] = New(id)
	}
	slices.SortFunc(c.members, func(a, b roster.Member) int { return cmp.Compare(a.ID, b.ID) })
	return c
}

// step lets a second pass, in which every link that is wanted is made, and every other ends.
func (c *cluster) step() (plans []Plan) {
	c.now = c.now.Add(time.Second)
	neighbours := map[peer.ID][]peer.ID{}
	for i, m := range c.members {
		c.members[i].Links = nil
		for _, other := range c.members {
			if c.links[[2]peer.ID{m.ID, other.ID}] || c.links[[2]peer.ID{other.ID, m.ID}] {
				neighbours[m.ID] = append(neighbours[m.ID], other.ID)
				c.members[i].Links = append(c.members[i].Links, other.Short)
			}
		}
		slices.Sort(c.members[i].Links)
	}
	c.links = map[[2]peer.ID]bool{}
	for _, m := range c.members {
		plan := c.routers[m.ID].Plan(c.now, View{Members: c.members, Neighbours: neighbours[m.ID], Topics: []Topic{c.topic}})
		plans = append(plans, plan)
		for _, to := range plan.Links {
			c.links[[2]peer.ID{m.ID, to.ID}] = !c.blocked(m.ID, to.ID) && m.State == roster.Alive
		}
	}
	return plans
}

func TestFollowersEndJoinedUpWhateverIsBlocked(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := newCluster(2 + random.IntN(40))
		// All but a few are behind NATs, and can reach only those few.
		open := map[peer.ID]bool{}
		for range 1 + random.IntN(3) {
			open[c.members[random.IntN(len(c.members))].ID] = true
		}
		c.blocked = func(a, b peer.ID) bool { return !open[a] && !open[b] }
		for range 60 {
			c.step()
		}
		for range 20 {
			for _, plan := range c.step() {
				Equal(t, plan.Complete["t"] && len(plan.CutOff) == 0, true)
			}
		}
	}
}

func TestWithNothingBlockedEachWantsAFew(t *testing.T) {
	c := newCluster(100)
	Equal(t, c.step()[0].Joining, true)
	for _, plan := range c.step() {
		Equal(t, plan.Complete["t"] && !plan.Joining, true)
		Equal(t, len(plan.Links), 2+shortcuts)
	}
	c.topic.Acks = 45
	Equal(t, len(c.step()[0].Links) >= 45, true)
}

func TestAFollowerOutOfReachIsNamedOnlyOnceItCannotJustHaveDied(t *testing.T) {
	c := newCluster(2)
	c.blocked = func(_, _ peer.ID) bool { return true }
	for range 5 {
		Equal(t, len(c.step()[0].CutOff), 0)
	}
	plan := c.step()[0]
	Equal(t, plan.CutOff[0].Follower.ID, c.members[1].ID)
	Equal(t, plan.Joining || plan.Complete["t"], false)
}

func TestAFollowerThatHasGoneIsWaitedForWhileItMayHoldSomething(t *testing.T) {
	c := newCluster(3)
	c.members[2].State, c.members[2].Since = roster.Failed, c.now
	c.step()
	Equal(t, c.step()[0].Complete["t"], false)
	c.now = c.now.Add(time.Hour)
	Equal(t, c.step()[0].Complete["t"], true)
}

func TestTheFollowerThatRetainsMostIsSoughtBeforeAGap(t *testing.T) {
	c := newCluster(100)
	c.step()
	keeper := slices.IndexFunc(c.members[1:], func(m roster.Member) bool {
		return !c.links[[2]peer.ID{c.members[0].ID, m.ID}] && !c.links[[2]peer.ID{m.ID, c.members[0].ID}]
	}) + 1
	c.members[keeper].RetainFor = 720 * time.Hour
	Equal(t, c.step()[0].Complete["t"], false)

	c.topic.Waiting, c.topic.Behind = true, true
	c.step()
	c.topic.Waiting = false
	for range 3 {
		Equal(t, c.step()[0].Complete["t"], true)
	}
	c.topic.Behind = false
	Equal(t, len(c.step()[0].Links), 2+shortcuts)
}
