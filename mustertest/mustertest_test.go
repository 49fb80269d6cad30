package mustertest_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/mustertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

func following(_ int, cfg *muster.Config) { cfg.Topics = []string{"t"} }

func retained(node *muster.Node) uint64 { return node.Status().Topics[0].Retained }

func TestANewClusterIsWholeAndHasNoWarnings(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 5} {
		cluster := mustertest.Start(t, size)
		for i := range size {
			Equal(t, len(Must(cluster.Node(i).CallAll(Context(t), "ping", nil))), size)
			Check(t, Expect(len(cluster.Node(i).Status().Warnings) == 0, "%v", cluster.Node(i).Status().Warnings))
		}
	}
}

func TestASplitPassesNothingUntilItHeals(t *testing.T) {
	t.Parallel()
	cluster := mustertest.Start(t, 4, following)
	cluster.Split(2, 3)
	for _, i := range []int{0, 2} {
		Must(cluster.Node(i).Publish(Context(t), "t", nil, muster.Acks(1)))
	}
	cluster.Restart(3)
	_, err := cluster.Node(0).Request(Context(t), cluster.Node(3).ID(), "ping", nil)
	Is(t, err, muster.ErrUnreachable)
	for i := range 4 {
		Equal(t, retained(cluster.Node(i)), 1)
	}
	cluster.Heal()
	for i := range 4 {
		Equal(t, retained(cluster.Node(i)), 2)
	}
}

func TestARestartedNodeIsItselfAndHasCaughtUp(t *testing.T) {
	t.Parallel()
	cluster := mustertest.Start(t, 2, following)
	id := cluster.Node(1).ID()
	cluster.Stop(1)
	_, err := cluster.Node(1).Publish(Context(t), "t", nil)
	Is(t, err, muster.ErrClosed)
	Must(cluster.Node(0).PublishBatch(Context(t), "t", make([][]byte, 1000)))
	cluster.Restart(1)
	Equal(t, cluster.Node(1).ID(), id)
	Equal(t, retained(cluster.Node(1)), 1000)

	cluster.Stop(0)
	cluster.Restart(1)
	cluster.Restart(0)
	Equal(t, retained(cluster.Node(0)), 1000)
}
