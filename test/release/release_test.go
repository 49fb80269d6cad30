//go:build release && unix

// Package release runs this checkout beside the last release, which it builds
// from git history. It holds the promise that upgrades go one node at a time and
// can be rolled back.
package release

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/demo/traffic"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

// lastRelease is the commit that users run today.
const lastRelease = "dd2c0c8"

func TestMain(m *testing.M) { Main(m.Run, "./cmd/muster") }

// released returns the path of the last release's binary, which it builds once.
func released(t *testing.T) string {
	t.Helper()
	binary := Binary("muster-" + lastRelease)
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	source := t.TempDir()
	archive := filepath.Join(t.TempDir(), "source.tar")
	if _, err := Cmd("git", "-C", Root(), "archive", "--output", archive, lastRelease).Try(t); err != nil {
		t.Fatalf("%v\nThis test needs the history; in a shallow clone, run git fetch --unshallow", err)
	}
	Cmd("tar", "-xf", archive, "-C", source).Run(t)
	build := Cmd("go", "build", "-C", source, "-o", binary, "./cmd/muster")
	build.Env = []string{"CGO_ENABLED=0"}
	build.Run(t)
	return binary
}

// replace drains a node, and starts another binary on its folder.
func replace(t *testing.T, n *rig.Node, binary string) {
	t.Helper()
	Check(t, n.Stop())
	n.Command[0] = binary
	n.Up()
}

// firstLines reads some lines of the topic, after a cursor.
func firstLines(t *testing.T, n *rig.Node, after string, count int) []client.Line {
	t.Helper()
	out := n.Do("sub", "t", "--json", "--after", after, "-n", fmt.Sprint(count)).Run(t)
	var lines []client.Line
	for raw := range strings.Lines(out) {
		lines = append(lines, Must(client.Decode[client.Line]([]byte(raw), nil)))
	}
	return lines
}

// bookmark is a cursor that one binary handed out, and the message after it.
type bookmark struct {
	node         *rig.Node
	cursor, next string
}

func newBookmark(t *testing.T, n *rig.Node) bookmark {
	t.Helper()
	lines := firstLines(t, n, "", 50)
	return bookmark{node: n, cursor: lines[48].Cursor, next: string(lines[49].Data)}
}

func (b bookmark) check(t *testing.T) {
	t.Helper()
	Equal(t, string(firstLines(t, b.node, b.cursor, 1)[0].Data), b.next)
}

func TestAnUpgradeAndARollbackLoseNothing(t *testing.T) {
	old, current := released(t), Binary("muster")
	nodes := rig.ClusterOf(t, old, 4, "--topic", "t")
	flow := traffic.Start("t", 2*time.Millisecond, rig.APIs(nodes))
	t.Cleanup(flow.Stop)
	more := func() {
		t.Helper()
		before := flow.Tally().Sent
		Eventually(t, func() error { return Expect(flow.Tally().Sent > before+200, "the traffic stands still") })
	}

	// Each reader of the traffic resumes by its cursor at every step. The
	// bookmarks add cursors that have lain unused since an earlier step.
	var bookmarks []bookmark
	for round, binary := range []string{current, old, current} {
		for i, n := range nodes {
			more()
			bookmarks = append(bookmarks, newBookmark(t, n))
			if (round+i)%2 == 0 {
				replace(t, n, binary)
			} else {
				// A task that fails its health check is killed, not drained.
				n.Kill()
				n.Command[0] = binary
				n.Up()
			}
			rig.Whole(t, nodes...)
			n.Do("pub", "t", "confirmed by both releases", "--acks", "3").Run(t)
		}
		for _, b := range bookmarks {
			b.check(t)
		}
	}

	tally, err := flow.Finish(Context(t))
	Check(t, err)
	t.Log(tally)
	for _, n := range nodes {
		Lacks(t, n.Log(), "level=ERROR", "protocol-error", "log-damaged", "forged-message")
	}
}

// Retention writes files that a young log does not have.
func TestEachReleaseOpensALogThatTheOtherHasTrimmed(t *testing.T) {
	old, current := released(t), Binary("muster")
	n := rig.ClusterOf(t, old, 1, "--topic", "t", "--retain-bytes", "32KiB", "--min-peers", "0")[0]
	published := 0
	publish := func(count int) {
		for range count {
			published++
			body := fmt.Sprintf("%-500d", published)
			Must(n.API.Publish(t.Context(), client.Publication{Topic: "t", Body: []byte(body)}))
		}
	}
	publish(1)
	cursor := firstLines(t, n, "", 1)[0].Cursor

	for _, binary := range []string{current, old, current, old} {
		publish(100)
		Eventually(t, func() error { return Expect(n.Status().Topics[0].LogBytes <= 32<<10, "it is not trimmed yet") })
		replace(t, n, binary)

		// The old cursor accounts for every message since, as itself or in a gap.
		retained := int(n.Status().Topics[0].Retained)
		accounted := 1
		for _, line := range firstLines(t, n, cursor, retained) {
			if line.Type == "gap" {
				accounted += int(line.Last - line.First + 1)
				continue
			}
			accounted++
			Equal(t, strings.TrimSpace(string(line.Data)), fmt.Sprint(accounted))
		}
		Equal(t, accounted, published)
		Lacks(t, fmt.Sprint(n.Status().Warnings), "damaged")
	}
}

// A newcomer of either release catches up from a holder of the other, on the
// messages of a publisher that has restarted and then left.
func TestEachReleaseCatchesUpFromTheOther(t *testing.T) {
	binaries := []string{released(t), Binary("muster")}
	for range binaries {
		nodes := rig.ClusterOf(t, binaries[0], 2, "--topic", "t")
		holder, publisher := nodes[0], nodes[1]
		var want []string
		for run := range 4 {
			want = append(want, fmt.Sprint("run ", run))
			publisher.Do("pub", "t", want[run], "--acks", "1").Run(t)
			replace(t, publisher, binaries[run%2])
		}
		Check(t, publisher.Stop())

		newcomer := rig.New(t, "newcomer", "--seed", holder.Listen, "--topic", "t")
		newcomer.Command[0] = binaries[1]
		Equal(t, newcomer.Up().Do("sub", "t", "-n", "4").Run(t), strings.Join(want, "\n"))
		slices.Reverse(binaries)
	}
}

// The last release knows neither pings nor flushes, and sends one batch for a fetch.
func TestWhatIsNewWorksBesideTheLastRelease(t *testing.T) {
	nodes := rig.ClusterOf(t, released(t), 2, "--topic", "t")
	old, current := nodes[0], nodes[1]
	replace(t, current, Binary("muster"))
	for run := range 2 {
		rig.Whole(t, nodes...)
		for i := range 3 {
			old.Do("pub", "t", fmt.Sprint(run, "-", i), "--acks", "1").Run(t)
		}
		replace(t, old, released(t))
	}

	// Its whole log is repaired, also the epoch whose claim it had retired.
	Check(t, current.Stop())
	Check(t, os.Remove(Must(filepath.Glob(current.Dir + "/topics/*/*.log"))[0]))
	Equal(t, current.Up().Do("sub", "t", "-n", "6").Run(t), "0-0\n0-1\n0-2\n1-0\n1-1\n1-2")

	rig.Whole(t, nodes...)
	current.Do("pub", "t", "synced", "--sync").Run(t)
	current.Do("pub", "t", "x", "--sync", "--acks", "1", "--timeout", "200ms").Fails(t, 1, "1 run a release that cannot confirm a flush")
}

func TestAGapIsEnteredOnTheLastReleasesWord(t *testing.T) {
	old := rig.ClusterOf(t, released(t), 1, "--topic", "t", "--retain-bytes", "32KiB", "--min-peers", "0")[0]
	for range 100 {
		Must(old.API.Publish(t.Context(), client.Publication{Topic: "t", Body: make([]byte, 1000)}))
	}
	Eventually(t, func() error { return Expect(old.Status().Topics[0].LogBytes <= 32<<10, "it is not trimmed yet") })
	lines := firstLines(t, rig.New(t, "newcomer", "--seed", old.Listen).Up(), "", 1)
	Equal(t, lines[0].Type, "gap")
	Equal(t, lines[0].First, 1)
	Equal(t, lines[1].Seq, lines[0].Last+1)
}

func TestTheLastReleaseReadsASegmentThatWasFetchedAgainWhole(t *testing.T) {
	nodes := rig.Cluster(t, 2, "--topic", "t")
	a, b := nodes[0], nodes[1]
	a.Do("pub", "t", "--acks", "1").Fed("1\n2\n").Run(t)
	Check(t, b.Stop())
	for _, path := range Must(filepath.Glob(b.Dir + "/topics/*/0*")) {
		Check(t, os.Truncate(path, 0))
	}
	cursor := firstLines(t, b.Up(), "", 2)[0].Cursor
	a.Do("pub", "t", "3", "--acks", "1").Run(t)
	Eventually(t, func() error {
		return Expect(len(Must(filepath.Glob(b.Dir+"/topics/*/*.patch"))) == 0, "the patch is not folded yet")
	})

	replace(t, b, released(t))
	Equal(t, b.Do("sub", "t", "-n", "3").Run(t), "1\n2\n3")
	Equal(t, b.Do("sub", "t", "-n", "2", "--after", cursor).Run(t), "2\n3")
}
