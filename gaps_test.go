package muster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func shortLived(c *muster.Config) {
	c.Topics, c.RetainFor, c.GapAfter = []string{"t"}, 200*time.Millisecond, 100*time.Millisecond
}

func TestAGapIsPassedOnByANodeThatNeverHadTheMessages(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3, shortLived)
	a, p, c := nodes[0], nodes[1], nodes[2]
	r := c.read("t")
	p.publish("t", "1")
	cursor := r.expect("1")
	c.stop()
	Must(p.PublishBatch(Context(t), "t", batchOf(numbered(2, 4, 0)), muster.Acks(1)))
	p.stop()
	a.trimmedTo(0)

	d := plan(t, "d", a.address()).with(shortLived).start()
	Eventually(t, func() error { return Expect(d.topic("t").Missed == 4, "%+v", d.topic("t")) })
	a.stop()
	c.cfg.Seeds = []string{d.stop().start().address()}
	gap := c.start().read("t", muster.After(cursor)).next()
	Equal(t, fmt.Sprint(gap.From, gap.Gap), fmt.Sprint(p.id(), &muster.Gap{First: 2, Last: 4}))
}

func TestANewcomerWaitsForAnAbsentMemberThatMayHoldMore(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(shortLived).start()
	keeper := plan(t, "keeper", a.address()).with(following("t")).start()
	whole(t, a, keeper)
	Must(a.PublishBatch(Context(t), "t", batchOf(numbered(1, 3, 0)), muster.Acks(1)))
	a.trimmedTo(0)
	keeper.stop()

	newcomer := plan(t, "newcomer", a.address(), keeper.address()).with(following("t"))
	newcomer.cfg.GapAfter = time.Hour
	newcomer.start().warns("topic-stalled", "an absent one")
	Equal(t, newcomer.Ready(), false)
	keeper.start()
	newcomer.read("t").expect("1", "2", "3")
}

func TestDamageToTheStateRepeatsNothingThatAPeerStillHolds(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(shortLived).start()
	keeper := plan(t, "keeper", a.address()).with(following("t")).start()
	r := a.read("t")
	keeper.publish("t", "1", "2")
	cursor := r.expect("1", "2")
	a.trimmedTo(0)

	path := Must(filepath.Glob(filepath.Join(a.stop().cfg.DataDir, "topics/*/state")))[0]
	state := Must(os.ReadFile(path))
	state[len(state)/2] ^= 1
	Check(t, os.WriteFile(path, state, 0o600))
	whole(t, a.start(), keeper)
	a.warns("log-damaged", "state")
	r = a.read("t", muster.After(cursor))
	keeper.publish("t", "3")
	r.expect("3")
}
