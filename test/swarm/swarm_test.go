//go:build swarm && linux

package swarm

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/daemon/swarm"
	"github.com/muster/muster/internal/demo/traffic"
	. "github.com/muster/muster/internal/testkit"
)

const (
	base  = "muster:base"
	tag   = "muster:app" // every upgrade rebuilds this one tag
	token = "the-token-of-the-test"
)

func TestSwarm(t *testing.T) {
	engines := startEngines(t, 3)
	nowhere := &engine{env: []string{"DOCKER_HOST=unix://" + t.TempDir() + "/none"}}
	nowhere.muster("deploy", "x", "--image", base).Fails(t, 1, "no Docker engine answers")
	engines[0].muster("deploy", "x", "--image", base).Fails(t, 1, "docker swarm init")

	c := formSwarm(t, engines)
	c.run(filepath.Join(Root(), "deploy/image.sh"), base).Run(t)
	t.Run("refusals", c.testRefusals)
	c.spread(t, base)
	t.Run("upgrade", c.testUpgrade)
	t.Run("rotation", c.testRotation)
	t.Run("recovery", c.testRecovery)
	t.Run("stack file", c.testStackFile)
	t.Run("global", c.testGlobal)
	t.Run("own image", c.testOwnImage)
	t.Run("compose", c.testCompose)
}

func (c cluster) testRefusals(t *testing.T) {
	before := c.objects(t)
	c.engines[1].muster("deploy", "x", "--image", base).Fails(t, 1, "is a worker")
	c.muster("deploy", "x", "--image", "muster:none").Fails(t, 1, "not on this manager")
	c.muster("deploy", "x", "--image", base).Fails(t, 1, "missing on host2, host3")
	c.muster("deploy", "x", "--image", base, "--constraint", "node.labels.no==such").Fails(t, 1, "no host")
	c.muster("deploy", "x", "--image", base, "--env", "MUSTER_RETAIN_FOR=soon").Fails(t, 2, "MUSTER_RETAIN_FOR")
	here := c.muster("deploy", "x", "--image", base, "--nodes", "2", "--constraint", "node.role==manager")
	here.With("--network", "none-such").Fails(t, 1, "no network")
	here.With("--secret", "none-such").Fails(t, 1, "no secret")
	here.With("--env", "MUSTER_SECRET_FILE=/nothing").Fails(t, 1, "| muster: --secret-file", "removed again")
	c.muster("upgrade", "x", "--image", base).Fails(t, 1, "no Muster node")
	Contains(t, c.muster("deploy", "x", "--image", base, "--print").Run(t), "/dns4/x_node3/udp/4001/quic-v1", "node.id==")
	Eventually(t, func() error { left := c.objects(t); return Expect(left == before, "%s", left) })

	// A context is as good as DOCKER_HOST.
	c.docker("context", "create", "test", "--docker", "host="+strings.TrimPrefix(c.env[0], "DOCKER_HOST=")).Run(t)
	byContext := &engine{env: []string{"DOCKER_HOST=", c.env[1], "DOCKER_CONTEXT=test"}}
	byContext.muster("status", "x").Fails(t, 1, "no Muster node")
}

// release builds the tag anew, and returns the image's ID.
func (c cluster) release(t *testing.T, change string) string {
	c.derive(t, tag, "FROM "+base+"\n"+change+"\n")
	return c.spread(t, tag)
}

// apis returns a client for each node that finds its current task, by its
// address on its host's own bridge.
func (c cluster) apis(t *testing.T, nodes []swarm.Node) (apis []*client.Client) {
	for _, n := range nodes {
		e, _ := c.container(t, n)
		api := client.New(n.Service+":4080", token)
		api.Transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
			ip, err := e.bridgeAddress(ctx, n.Service)
			if err != nil {
				time.Sleep(100 * time.Millisecond)
				return nil, err
			}
			ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
			defer cancel()
			return e.Dial(ctx, network, ip+":4080")
		}
		apis = append(apis, api)
	}
	return apis
}

func (c cluster) testUpgrade(t *testing.T) {
	c.release(t, "LABEL release=1")
	c.docker("secret", "create", "app_token", "-").Fed(token).Run(t)
	deploy := c.muster("deploy", "app", "--image", tag, "--nodes", "5", "--topic", "t")
	start := time.Now()
	deploy.Run(t)
	t.Logf("deployed five nodes in %s", time.Since(start).Round(time.Second))
	defer c.remove(t, "app")
	first := c.status(t, "app")
	for _, n := range first {
		Equal(t, n.Ready && n.Connected == 4, true)
	}
	Equal(t, first[0].Host+first[1].Host+first[2].Host, "host1host2host3")
	deploy.Run(t)
	Equal(t, fmt.Sprint(c.status(t, "app")), fmt.Sprint(first))
	c.exec(t, first[1], "pub", "hello", "from host2").Run(t)
	Equal(t, c.exec(t, first[2], "sub", "hello", "-n", "1").Run(t), "from host2")

	logs := c.muster("logs", "app", "--follow").Start(t)
	apis := c.apis(t, first)
	flow := traffic.Start("t", 20*time.Millisecond, apis)
	defer flow.Stop()
	mostDown := watchDown(t, apis)
	upgrade := c.muster("upgrade", "app", "--image", tag, "--timeout", "20s")
	runs := func(image string) {
		t.Helper()
		for i, n := range c.awaitWhole(t, "app", 5) {
			Equal(t, n.ID+n.Host+n.Image, first[i].ID+first[i].Host+image)
		}
	}

	t.Log("a good image, interrupted and carried on")
	good := c.release(t, "LABEL release=2")
	start = time.Now()
	interrupted := upgrade.Start(t)
	interrupted.Err.Await(t, "app_node1: replacing")
	upgrade.Fails(t, 1, "another deploy or upgrade")
	interrupted.Err.Await(t, "app_node3: replacing")
	time.Sleep(time.Second) // so that the node is down just then
	Check(t, interrupted.Process.Signal(os.Interrupt))
	Contains(t, interrupted.Exits(t, 1), "carry on")
	upgrade.Run(t)
	t.Logf("upgraded five nodes in %s", time.Since(start).Round(time.Second))
	runs(good)
	for _, n := range first {
		started := regexp.MustCompile(`(?m)^` + n.Service + ` \| .*"node started" id=` + n.ID)
		Eventually(t, func() error {
			return Expect(len(started.FindAllString(logs.Out.String(), -1)) == 2, "%s did not start just twice in:\n%s", n.Service, &logs.Out)
		})
	}
	Equal(t, strings.Count(c.muster("logs", "app").Run(t), `"node started"`), 5)
	Contains(t, upgrade.Start(t).Exits(t, 0), "already runs")

	t.Log("an image that crashes")
	c.release(t, `CMD ["run", "--no-such-flag"]`)
	upgrade.Fails(t, 1, "app_node1: the new task ended", "| muster: unknown flag", "rolled back")
	runs(good)

	t.Log("an image that runs and never joins")
	c.derive(t, tag, "FROM "+base+"\n"+`CMD ["run", "--cluster", "another"]`)
	upgrade.Fails(t, 1, "missing on host2, host3")
	c.spread(t, tag)
	c.muster("upgrade", "app", "--image", tag, "--timeout", "10s").Fails(t, 1, "not whole within 10s", "another cluster", "rolled back")
	runs(good)

	ctx, cancel := context.WithTimeout(t.Context(), slow)
	defer cancel()
	tally, err := flow.Finish(ctx)
	Check(t, err)
	t.Log(tally)
	Equal(t, mostDown(), 1)

	t.Log("a cluster that is not whole")
	e, id := c.container(t, c.status(t, "app")[4])
	e.docker("pause", id).Run(t)
	Eventually(t, func() error { return Expect(c.status(t, "app")[0].Connected == 3, "the paused node is not missed") })
	c.release(t, "LABEL release=3")
	upgrade.Fails(t, 1, "not whole")
	_, _ = e.docker("unpause", id).Try(t) // Swarm may have replaced it by now
	for _, n := range c.status(t, "app") {
		Equal(t, n.Image, good)
	}
}

// watchDown returns a function that ends the watch, and gives the most nodes
// that were ever unready at once.
func watchDown(t *testing.T, apis []*client.Client) func() int {
	ctx, stop := context.WithCancel(t.Context())
	result := make(chan int, 1)
	go func() {
		most := 0
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			down := make(chan int)
			for _, api := range apis {
				go func() {
					try, cancel := context.WithTimeout(t.Context(), 2*time.Second)
					defer cancel()
					if _, err := api.Get(try, "/readyz"); err != nil {
						down <- 1
					} else {
						down <- 0
					}
				}()
			}
			sum := 0
			for range apis {
				sum += <-down
			}
			most = max(most, sum)
		}
		result <- most
	}()
	return func() int {
		stop()
		return <-result
	}
}

// testRotation takes the steps in docs/swarm.md, and adds a node with the last.
func (c cluster) testRotation(t *testing.T) {
	Long(t)
	deploy := c.muster("deploy", "turn", "--image", base, "--nodes", "2")
	deploy.Run(t)
	defer c.remove(t, "turn")
	before := c.status(t, "turn")
	c.exec(t, before[0], "pub", "t", "from before").Run(t)
	c.docker("secret", "create", "turn_secret2", "-").Fed(Cmd(Binary("muster"), "secret").Run(t)).Run(t)
	allow := "--env=MUSTER_ALLOW=" + before[0].ID + "," + before[1].ID
	deploy.With(allow).Run(t)
	deploy.With(allow, "--secret", "turn_secret2").Run(t)
	deploy.With("--secret", "turn_secret2", "--nodes", "3").Run(t)
	c.docker("secret", "rm", "turn_secret").Run(t) // fails while a service has it
	after := c.awaitWhole(t, "turn", 3)
	Equal(t, after[0].ID+after[1].ID, before[0].ID+before[1].ID)
	Equal(t, c.exec(t, after[2], "sub", "t", "-n", "1").Run(t), "from before")
}

func (c cluster) testRecovery(t *testing.T) {
	Long(t)
	good := c.release(t, "LABEL release=3b")
	deploy := c.muster("deploy", "late", "--image", tag, "--nodes", "2")
	defer c.remove(t, "late")

	t.Log("a deploy that was interrupted, and would never have been whole, is mended by the next")
	broken := deploy.With("--env", "MUSTER_MIN_PEERS=9").Start(t)
	broken.Err.Await(t, "waiting for the nodes")
	Check(t, broken.Process.Signal(os.Interrupt))
	broken.Exits(t, 1)
	deploy.Run(t)

	t.Log("a node that dies after its turn, in a resumed upgrade, rolls all back")
	c.release(t, "LABEL release=3c")
	upgrade := c.muster("upgrade", "late", "--image", tag)
	first := upgrade.Start(t)
	first.Err.Await(t, "late_node2: replacing")
	Check(t, first.Process.Signal(os.Interrupt))
	first.Exits(t, 1)
	e, id := c.container(t, c.status(t, "late")[0])
	second := upgrade.Start(t)
	second.Err.Await(t, "(2 of 2)")
	e.docker("kill", id).Run(t)
	Contains(t, second.Exits(t, 1), "late_node1: the new task ended", "rolled back")
	for _, n := range c.awaitWhole(t, "late", 2) {
		Equal(t, n.Image, good)
	}
}

func (c cluster) stackDeploy(file, stack string, env ...string) Command {
	cmd := c.docker("stack", "deploy", "--resolve-image", "never", "--compose-file", file, stack)
	cmd.Env = append(append(env, "MUSTER_IMAGE="+tag), cmd.Env...)
	return cmd
}

// testStackFile also shows the trouble that docs/swarm.md explains.
func (c cluster) testStackFile(t *testing.T) {
	c.release(t, "LABEL release=4")
	for _, name := range []string{"muster-secret", "muster-token"} {
		c.docker("secret", "create", name, "-").Fed(Cmd(Binary("muster"), "secret").Run(t)).Run(t)
	}
	deploy := c.stackDeploy(filepath.Join(Root(), "deploy/stack.yml"), "plain", "NODE2_AT=node.hostname==host2", "NODE3_AT=node.hostname==host3")
	deploy.Run(t)
	defer c.remove(t, "plain")
	nodes := c.awaitWhole(t, "plain", 3)
	c.exec(t, nodes[2], "pub", "events", "for the application").Run(t)
	c.docker("service", "logs", "--follow", "plain_reader").Start(t).Out.Await(t, "for the application")

	t.Log("after a rebuild under the same tag, docker stack deploy replaces nothing")
	old := c.docker("image", "inspect", "--format", "{{.Id}}", tag).Run(t)
	c.release(t, `CMD ["run", "--no-such-flag"]`)
	Contains(t, deploy.Run(t), "Updating service plain_node1")
	time.Sleep(3 * time.Second)
	for i, n := range c.status(t, "plain") {
		Equal(t, n.Task, nodes[i].Task)
	}

	c.muster("upgrade", "plain", "--image", tag, "--rollback-image", "sha256:"+strings.Repeat("0", 64)).Fails(t, 1, "a rollback would fail")

	t.Log("a rollback goes to the image that ran, and not to the tag")
	c.muster("upgrade", "plain", "--image", tag, "--service", "node2").Fails(t, 1, "rolled back")
	Equal(t, c.awaitWhole(t, "plain", 3)[1].Image, old)

	t.Log("docker service logs shows the tasks that are gone")
	Contains(t, c.docker("service", "logs", "plain_node2").Start(t).Exits(t, 0), "node stopped", "unknown flag")
	Lacks(t, c.muster("logs", "plain").Run(t), "node stopped", "unknown flag")

	current := c.docker("service", "ps", "-q", "-f", "desired-state=running", "plain_node2").Run(t)
	Lacks(t, c.docker("service", "logs", current).Start(t).Exits(t, 0), "node stopped", "unknown flag")

	t.Log("docker service logs --follow misses a service that is removed and made again")
	theirs, ours := c.docker("service", "logs", "--follow", "plain_node3").Start(t), c.muster("logs", "plain", "--follow").Start(t)
	theirs.Err.Await(t, "node started")
	ours.Out.Await(t, "node started")
	c.docker("service", "rm", "plain_node3").Run(t)
	c.release(t, "LABEL release=4b")
	deploy.Run(t)
	c.awaitWhole(t, "plain", 3)
	Eventually(t, func() error { return Expect(strings.Count(ours.Out.String(), "node started") >= 4, "%s", &ours.Out) })
	Equal(t, strings.Count(theirs.Err.String(), "node started"), 1)

	t.Log("an update that names the image's ID replaces the task")
	id := c.docker("image", "inspect", "--format", "{{.Id}}", tag).Run(t)
	c.docker("service", "update", "--detach", "--no-resolve-image", "--image", id, "plain_node1").Run(t)
	Within(t, slow, func() error { n := c.status(t, "plain")[0]; return Expect(n.Ready && n.Image == id, "%+v", n) })
}

func (c cluster) testGlobal(t *testing.T) {
	c.release(t, "LABEL release=5")
	for _, e := range c.engines {
		c.docker("node", "update", "--label-add", "muster=true", e.name).Run(t)
	}
	c.stackDeploy(filepath.Join(Root(), "deploy/stack-global.yml"), "global").Run(t)
	defer c.remove(t, "global")
	ids := func() (all map[string]string) {
		all = map[string]string{}
		for _, n := range c.awaitWhole(t, "global", 3) {
			all[n.Host] = n.ID
		}
		return all
	}
	before := ids()
	c.docker("service", "update", "--detach", "--update-delay", "1s", "global_node").Run(t)
	good := c.release(t, "LABEL release=6")
	c.muster("upgrade", "global", "--image", tag).Run(t)
	c.release(t, `CMD ["run", "--no-such-flag"]`)
	c.muster("upgrade", "global", "--image", tag).Fails(t, 1, "unknown flag", "rolled back")
	Equal(t, fmt.Sprint(ids()), fmt.Sprint(before))
	for _, n := range c.status(t, "global") {
		Equal(t, n.Image, good)
	}
}

// testOwnImage upgrades a program that embeds the library, and has no HTTP API,
// no health check and no muster binary. The stack comes from --print.
func (c cluster) testOwnImage(t *testing.T) {
	build := func(release int) string {
		c.derive(t, tag, fmt.Sprintf("FROM scratch\nCOPY actor /\nLABEL release=%d\nENTRYPOINT [\"/actor\"]\n", release), "actor")
		return c.spread(t, tag)
	}
	build(1)
	for _, name := range []string{"own_secret", "own_token"} {
		c.docker("secret", "create", name, "-").Fed(Cmd(Binary("muster"), "secret").Run(t)).Run(t)
	}
	c.stackDeploy(File(t, c.muster("deploy", "own", "--image", tag, "--nodes", "2", "--print").Run(t)), "own").Run(t)
	defer c.remove(t, "own")
	before := c.awaitWhole(t, "own", 2)
	next := build(2)
	c.muster("upgrade", "own", "--image", tag).Run(t)
	for i, n := range c.status(t, "own") {
		Equal(t, n.ID+n.Image, before[i].ID+next)
	}
}

func (c cluster) testCompose(t *testing.T) {
	secret := File(t, Cmd(Binary("muster"), "secret").Run(t))
	Check(t, os.Chmod(secret, 0o644))
	compose := c.run("docker-compose", "--project-name", "single", "--file", filepath.Join(Root(), "deploy/compose.yml"))
	compose.Env = append([]string{"MUSTER_IMAGE=" + base, "MUSTER_SECRET_PATH=" + secret}, compose.Env...)
	compose.With("up", "--detach").Run(t)
	defer compose.With("down", "--volumes").Run(t)
	Eventually(t, func() error {
		out, err := compose.With("exec", "-T", "node1", "/muster", "status").Try(t)
		return Expect(strings.Contains(out, "2 connected"), "%s %v", out, err)
	})
}
