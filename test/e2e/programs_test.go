//go:build unix

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

func TestAStockProgramSharesAPlainTopic(t *testing.T) {
	n := rig.New(t, "a", "--open", "--plain-topic", "news", "--plain-message-id", "sha256", "--kademlia-protocol", "/stock/kad/1.0.0",
		"--identify-protocol-version", "/stock/7").Up()
	Cmd(Binary("stock"), n.Status().Addresses[0]+"/p2p/"+n.Status().ID.String()).Start(t).Out.Await(t, "protocol version is /stock/7\n", "joined as")
	sub := n.Do("sub", "news").Start(t)
	// GossipSub drops what comes before its mesh has formed.
	tries := 0
	Eventually(t, func() error {
		tries++
		n.Do("pub", "news", fmt.Sprint("hello ", tries)).Run(t)
		return Expect(strings.Contains(sub.Out.String(), "heard hello") && n.Status().RoutingTable == 1, "%s", &sub.Out)
	})
	Contains(t, n.Do("peers").Run(t), "plain")
}

func TestTheChatExample(t *testing.T) {
	listen := rig.FreeAddress()
	chat := func(line string, args ...string) *Process {
		c := Cmd(Binary("chat")).With(args...).Fed(line)
		c.Env = []string{"CHAT_SECRET=" + rig.Secret, "TMPDIR=" + t.TempDir()}
		return c.Start(t)
	}
	one, two := chat("hello\n", "-name", "one", "-listen", listen), chat("\x1bhi\n", "-name", "two", "-seed", listen)
	two.Out.Await(t, "one: hello")
	one.Out.Await(t, `two: \x1bhi`)
}

func TestTheActorExample(t *testing.T) {
	n := rig.New(t, "a").Up()
	c := Cmd(Binary("actor"))
	c.Env = append(n.Env, "MUSTER_NAME=actor", "MUSTER_DATA_DIR="+t.TempDir(), "MUSTER_LISTEN=127.0.0.1:0", "MUSTER_SEEDS="+n.Listen)
	actor := c.Start(t)
	actor.Out.Await(t, `joined "a"`)
	n.Do("pub", "ticks").Fed(strings.Repeat("\n", 1000)).Run(t)
	Eventually(t, func() error {
		reply, err := n.Do("request", "actor", "count", "").Try(t)
		count, _ := strconv.Atoi(reply)
		return Expect(count >= 1000, "%q, %v", reply, err)
	})
	Check(t, actor.Process.Signal(syscall.SIGTERM))
	actor.Exits(t, 0)
}

func TestTheLibp2pExample(t *testing.T) {
	Contains(t, Cmd(Binary("libp2p")).Run(t), "found through Kademlia")
}

func TestThePythonExample(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("python3 is not installed")
	}
	token := File(t, "the-token\n")
	n := rig.New(t, "a", "--api-token-file", token).Up()
	do := func(args ...string) Command { return n.Do(args...).With("--api-token-file", token) }
	worker := Cmd("python3", filepath.Join(Root(), "examples/python/worker.py"), filepath.Join(t.TempDir(), "cursor"))
	worker.Env = []string{"MUSTER_API=" + n.API.Address, "MUSTER_API_TOKEN_FILE=" + token}
	worker.Start(t)
	do("pub", "jobs", "one").Run(t)
	Equal(t, do("sub", "results", "-n", "1").Run(t), "ONE")
	n.Kill()
	n.Up()
	do("pub", "jobs", "two").Run(t)
	Equal(t, do("sub", "results", "-n", "2").Run(t), "ONE\nTWO")
}

func TestTheDemoLeavesNothingAfterCtrlC(t *testing.T) {
	for _, until := range []string{"node1  drained", "node5  pid"} {
		t.Run(until, func(t *testing.T) {
			t.Parallel()
			c, tmp := rig.Muster("demo", "--keep"), t.TempDir()
			c.Env = []string{"TMPDIR=" + tmp}
			demo := c.Start(t)
			demo.Out.Await(t, until)
			Contains(t, Cmd("ps", "-A", "-ww", "-o", "args").Run(t), tmp)
			Check(t, demo.Process.Signal(os.Interrupt))
			if until == "node5  pid" {
				Contains(t, demo.Exits(t, 0), " 0 lost", "http://127.0.0.1:")
			} else {
				Contains(t, demo.Exits(t, 1), "interrupted")
			}
			Lacks(t, Cmd("ps", "-A", "-ww", "-o", "args").Run(t), tmp)
			Equal(t, len(Must(os.ReadDir(tmp))), 0)
		})
	}
}

func TestTheLibraryLinksNoCommandPageOrDockerClient(t *testing.T) {
	list := Cmd("go", "list", "-deps", ".")
	list.Dir = Root()
	deps := list.Run(t) + "\n"
	Contains(t, deps, "internal/mesh/membership")
	Lacks(t, deps, "github.com/moby/", "github.com/docker/", "spf13", "internal/daemon/cli\n", "internal/daemon/httpapi", "internal/daemon/dashboard", "internal/daemon/swarm", "internal/testkit")
}
