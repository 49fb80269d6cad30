//go:build swarm && linux

package swarm

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/demo/traffic"
	. "github.com/muster/muster/internal/testkit"
)

const (
	base  = "muster:base"
	token = "the-token-of-the-test-which-is-its-secret-too"
)

func TestSwarm(t *testing.T) {
	site := newSite(t)
	engines := []*engine{site.startEngine(t, !*installed), site.startEngine(t, !*installed), site.startEngine(t, !*installed)}
	engines[0].withEnv("DOCKER_HOST=unix://"+t.TempDir()+"/none").muster("deploy", "x", "--image", base).Fails(t, 1, "no Docker engine answers")
	engines[0].muster("deploy", "x", "--image", base).Fails(t, 1, "docker swarm init")

	c := formSwarm(t, site, engines)
	t.Log(c.docker("info", "--format", "Docker {{.ServerVersion}}, {{.Driver}} {{.DriverStatus}}").Run(t))
	c.run(filepath.Join(Root(), "deploy/image.sh"), base).Run(t)
	t.Run("refusals", c.testRefusals)
	c.spread(t, base)
	c.startRegistry(t, registry)
	for _, name := range []string{"muster-secret", "muster-token"} {
		c.docker("secret", "create", name, "-").Fed(token).Run(t)
	}

	// Each of these has its own stack and its own tags, and waits on the clock for most of its time.
	t.Run("stacks", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"operator": c.testOperator, "upgrade": c.testUpgrade, "replicas": c.testReplicas, "registry": c.testRegistry,
			"everyday": c.testEveryday, "manager": c.testManager, "rebuild": c.testRebuild, "shapes": c.testShapes,
			"rotation": c.testRotation, "recovery": c.testRecovery, "stack file": c.testStackFile, "global": c.testGlobal,
			"own image": c.testOwnImage, "compose": c.testCompose, "long log": c.testLongLog, "mishaps": c.testMishaps,
			"hung node": c.testHungNode, "false start": c.testFalseStart,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	t.Run("committee", c.testCommittee) // it needs both cores
	t.Run("mixed stores", c.testMixedStores)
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
	c.muster("upgrade", "x", "--image", base, "--service", "").Fails(t, 2, "--service is empty")
	c.muster("set", "x", "A=1", "--service", ",").Fails(t, 2, "--service is empty")
	c.muster("set", "x", "MUSTER_RETAIN_FOR =2h").Fails(t, 2, "has a space")
	c.muster("set", "x", "muster_retain_for=2h").Fails(t, 2, "write MUSTER_RETAIN_FOR")
	Contains(t, c.muster("deploy", "x", "--image", base, "--print").Run(t), "/dns4/x_node3/udp/4001/quic-v1", "node.id==")
	Eventually(t, func() error { left := c.objects(t); return Expect(left == before, "%s", left) })

	// A context is as good as DOCKER_HOST.
	c.docker("context", "create", "test", "--docker", "host=unix://"+c.socket).Run(t)
	c.withEnv("DOCKER_HOST=", "DOCKER_CONTEXT=test").muster("status", "x").Fails(t, 1, "no Muster node")
}

func (c cluster) testUpgrade(t *testing.T) {
	const tag = "muster:app"
	c.release(t, tag, "LABEL release=1")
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
	upgrade := c.muster("upgrade", "app", "--image", tag)
	runs := func(image string) {
		t.Helper()
		for i, n := range c.awaitWhole(t, "app", 5) {
			Equal(t, n.ID+n.Host+n.Image, first[i].ID+first[i].Host+image)
		}
	}

	t.Log("a good image, interrupted and carried on")
	good := c.release(t, tag, "LABEL release=2")
	start = time.Now()
	interrupted := upgrade.Start(t)
	awaitOutput(t, interrupted, "app_node1: replacing")
	upgrade.Fails(t, 1, "another deploy or upgrade")
	awaitOutput(t, interrupted, "app_node3: replacing")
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
	c.release(t, tag, `CMD ["run", "--no-such-flag"]`)
	upgrade.Fails(t, 1, "app_node1: the new task ended", "| muster: unknown flag", "rolled back")
	runs(good)

	t.Log("an image that runs and never joins")
	c.derive(t, tag, "FROM "+base+"\n"+`CMD ["run", "--cluster", "another"]`)
	upgrade.Fails(t, 1, "missing on host2, host3")
	c.spread(t, tag)
	c.muster("upgrade", "app", "--image", tag, "--timeout", "20s").Fails(t, 1, "not whole within 20s", "another cluster", "rolled back")
	runs(good)

	requireNoLoss(t, flow)
	Equal(t, mostDown(), 1)

	t.Log("a cluster that is not whole")
	e, id := c.container(t, c.status(t, "app")[4])
	e.docker("pause", id).Run(t)
	Eventually(t, func() error { return Expect(c.status(t, "app")[0].Connected == 3, "the paused node is not missed") })
	c.release(t, tag, "LABEL release=3")
	upgrade.Fails(t, 1, "not whole")
	_, _ = e.docker("unpause", id).Try(t) // Swarm may have replaced it by now
	for _, n := range c.status(t, "app") {
		Equal(t, n.Image, good)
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
	const tag = "muster:late"
	Long(t)
	good := c.release(t, tag, "LABEL release=3b")
	deploy := c.muster("deploy", "late", "--image", tag, "--nodes", "2")
	defer c.remove(t, "late")

	t.Log("a deploy that was interrupted, and would never have been whole, is mended by the next")
	broken := deploy.With("--env", "MUSTER_MIN_PEERS=9").Start(t)
	broken.Err.Await(t, "waiting for the nodes")
	Check(t, broken.Process.Signal(os.Interrupt))
	broken.Exits(t, 1)
	deploy.Run(t)

	t.Log("a node that dies after its turn, in a resumed upgrade, rolls all back")
	c.release(t, tag, "LABEL release=3c")
	upgrade := c.muster("upgrade", "late", "--image", tag)
	first := upgrade.Start(t)
	awaitOutput(t, first, "late_node2: replacing")
	Check(t, first.Process.Signal(os.Interrupt))
	first.Exits(t, 1)
	e, id := c.container(t, c.status(t, "late")[0])
	second := upgrade.Start(t)
	awaitOutput(t, second, "(2 of 2)")
	e.docker("kill", id).Run(t)
	Contains(t, second.Exits(t, 1), "late_node1: the new task ended", "rolled back")
	for _, n := range c.awaitWhole(t, "late", 2) {
		Equal(t, n.Image, good)
	}
}

func (c cluster) stackDeploy(file, stack, tag string, env ...string) Command {
	cmd := c.docker("stack", "deploy", "--resolve-image", "never", "--compose-file", file, stack)
	cmd.Env = slices.Concat(cmd.Env, env, []string{"MUSTER_IMAGE=" + tag})
	return cmd
}

// testStackFile also shows the trouble that docs/swarm.md explains.
func (c cluster) testStackFile(t *testing.T) {
	Long(t)
	const tag = "muster:plain"
	c.release(t, tag, "LABEL release=4")
	deploy := c.stackDeploy(filepath.Join(Root(), "deploy/stack.yml"), "plain", tag, "NODE2_AT=node.hostname==host2", "NODE3_AT=node.hostname==host3")
	deploy.Run(t)
	defer c.remove(t, "plain")
	nodes := c.awaitWhole(t, "plain", 3)
	c.exec(t, nodes[2], "pub", "events", "for the application").Run(t)
	c.docker("service", "logs", "--follow", "plain_reader").Start(t).Out.Await(t, "for the application")

	t.Log("after a rebuild under the same tag, docker stack deploy replaces nothing")
	old := c.imageID(t, tag)
	c.release(t, tag, `CMD ["run", "--no-such-flag"]`)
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
	c.release(t, tag, "LABEL release=4b")
	deploy.Run(t)
	c.awaitWhole(t, "plain", 3)
	Eventually(t, func() error { return Expect(strings.Count(ours.Out.String(), "node started") >= 4, "%s", &ours.Out) })
	Equal(t, strings.Count(theirs.Err.String(), "node started"), 1)

	t.Log("an update that names the image's ID replaces the task")
	id := c.imageID(t, tag)
	c.docker("service", "update", "--detach", "--no-resolve-image", "--image", id, "plain_node1").Run(t)
	Within(t, slow, func() error { n := c.status(t, "plain")[0]; return Expect(n.Ready && n.Image == id, "%+v", n) })
}

func (c cluster) testGlobal(t *testing.T) {
	Long(t)
	const tag = "muster:global"
	c.release(t, tag, "LABEL release=5")
	for _, e := range c.engines {
		c.docker("node", "update", "--label-add", "muster=true", e.name).Run(t)
	}
	c.stackDeploy(filepath.Join(Root(), "deploy/stack-global.yml"), "global", tag).Run(t)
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
	good := c.release(t, tag, "LABEL release=6")
	c.muster("upgrade", "global", "--image", tag).Run(t)
	c.release(t, tag, `CMD ["run", "--no-such-flag"]`)
	c.muster("upgrade", "global", "--image", tag).Fails(t, 1, "unknown flag", "rolled back")
	Equal(t, fmt.Sprint(ids()), fmt.Sprint(before))
	for _, n := range c.status(t, "global") {
		Equal(t, n.Image, good)
	}
}

// testOwnImage upgrades a program that embeds the library, and has no HTTP API,
// no health check and no muster binary. The stack comes from --print.
func (c cluster) testOwnImage(t *testing.T) {
	Long(t)
	const tag = "muster:own"
	build := func(release int) string {
		c.derive(t, tag, fmt.Sprintf("FROM scratch\nCOPY actor /\nLABEL release=%d\nENTRYPOINT [\"/actor\"]\n", release), Binary("actor"))
		return c.spread(t, tag)
	}
	build(1)
	for _, name := range []string{"own_secret", "own_token"} {
		c.docker("secret", "create", name, "-").Fed(Cmd(Binary("muster"), "secret").Run(t)).Run(t)
	}
	c.stackDeploy(File(t, c.muster("deploy", "own", "--image", tag, "--nodes", "2", "--print").Run(t)), "own", tag).Run(t)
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
