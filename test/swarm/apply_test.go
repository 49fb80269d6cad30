//go:build swarm && linux

package swarm

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/demo/traffic"
	. "github.com/muster/muster/internal/testkit"
)

// What a bad release has in its Dockerfile.
const (
	crashes    = `ENTRYPOINT ["/muster", "--no-such-flag"]`
	neverJoins = "ENV MUSTER_CLUSTER=another"
)

// buildWorker builds the application: a shell script on BusyBox.
func (c cluster) buildWorker(t *testing.T, tag, change string) string {
	c.derive(t, tag, "FROM scratch\nCOPY busybox worker.sh /\nENTRYPOINT [\"/busybox\", \"sh\", \"/worker.sh\"]\n"+change+"\n", "/bin/busybox", "testdata/worker.sh")
	return tag
}

func (c cluster) pushWorker(t *testing.T, version, change string) string {
	tag := c.buildWorker(t, registry+"/worker:"+version, "ENV RELEASE="+version+"\n"+change)
	c.docker("push", tag).Run(t)
	return tag
}

// testOperator runs a hand-written stack from a private registry, through a life of good and bad releases.
func (c cluster) testOperator(t *testing.T) {
	const file = "testdata/operator.yml"
	node1, node2 := c.push(t, registry+"/muster:v1", "LABEL release=o1"), c.push(t, registry+"/muster:v2", "LABEL release=o2")
	worker1, worker2, worker3 := c.pushWorker(t, "v1", ""), c.pushWorker(t, "v2", ""), c.pushWorker(t, "v3", "")
	with := func(node, worker string) *engine { return c.withEnv("NODE_IMAGE="+node, "WORKER_IMAGE="+worker) }
	apply := func(node, worker string) Command { return with(node, worker).muster("apply", "op", "-c", file) }
	dockerDeploy := func(node, worker string, flags ...string) Command {
		return with(node, worker).docker("stack", "deploy", "-c", file, "op").With(flags...)
	}
	specs := func() string {
		services := strings.Fields(c.docker("stack", "services", "--format", "{{.Name}}", "op").Run(t))
		return c.docker("service", "inspect", "--format", "{{json .Spec}}").With(services...).Run(t)
	}

	plan := apply(node1, worker1).With("--dry-run").Start(t).Exits(t, 0)
	Contains(t, plan, "op_cluster: make the secret", "op_settings: make the config", "op_default: make the network", "op_gamma: make it")
	Lacks(t, c.objects(t), "op_")
	defer c.remove(t, "op")
	Contains(t, apply(node1, worker1).Start(t).Exits(t, 0), "each of its 3 nodes is ready")
	nodes := c.status(t, "op")
	c.muster("status", "op", "--check").Run(t)
	Contains(t, apply(node1, worker1).Start(t).Exits(t, 0), "as the file has it")
	c.requireNoReplacement(t, "op", dockerDeploy(node1, worker1, "--with-registry-auth"))
	Contains(t, apply(node1, worker1).With("--dry-run").Start(t).Exits(t, 0), "as the file has it")

	logs := c.muster("logs", "op", "--follow", "--service", "beta-worker").Start(t)
	apis := c.apis(t, nodes)
	flow := traffic.Start("t", 20*time.Millisecond, apis)
	defer flow.Stop()
	mostUnready, mostDown := watchDown(t, apis), c.watchTasks(t, "op", 6)

	t.Log("new images of both, interrupted and carried on")
	start := time.Now()
	interrupted := apply(node2, worker2).Start(t)
	awaitOutput(t, interrupted, "op_beta: rejoined")
	Check(t, interrupted.Process.Signal(os.Interrupt))
	Contains(t, interrupted.Exits(t, 1), "runs "+node2, "a rollback would use "+node1, "carry on")
	t.Log(apply(node2, worker2).Start(t).Exits(t, 0))
	t.Logf("applied six changes in %s", time.Since(start).Round(time.Second))
	c.requireNoReplacement(t, "op", dockerDeploy(node2, worker2, "--with-registry-auth"))

	t.Log("the application alone")
	c.muster("upgrade", "op", "--image", worker3, "--service", "alpha-worker,beta-worker", "--service", "op_gamma-worker").Run(t)
	c.requireNoReplacement(t, "op", dockerDeploy(node2, worker3, "--with-registry-auth"))
	logs.Out.Await(t, "op_beta-worker | worker v1 starts", "op_beta-worker | worker v2 starts", "op_beta-worker | worker v3 starts")
	Lacks(t, logs.Out.String(), "alpha")
	Lacks(t, c.muster("logs", "op").Run(t), "worker v3")
	Contains(t, c.muster("logs", "op", "--all").Run(t), "op_alpha-worker | worker v3", "op_gamma | ")
	good := specs()

	t.Log("a bad image of the application, which also takes back the nodes that went before it")
	dies := c.pushWorker(t, "bad", `ENTRYPOINT ["/busybox", "sh", "-c", "/busybox sleep 2; echo out of luck; exit 3"]`)
	t.Log(apply(node1, dies).Fails(t, 1, "op_alpha-worker: the new task ended", "| out of luck", "op_alpha: rolling back", "rolled back, and the cluster is whole"))
	Equal(t, specs(), good)

	t.Log("a bad image of the nodes")
	c.muster("upgrade", "op", "--image", c.push(t, registry+"/muster:bad", crashes)).Fails(t, 1, "op_alpha: the new task ended", "rolled back, and the cluster is whole")
	Equal(t, specs(), good)
	c.requireNoReplacement(t, "op", dockerDeploy(node2, worker3, "--resolve-image", "changed"))

	requireNoLoss(t, flow)
	Equal(t, mostUnready(), 1)
	Equal(t, mostDown(), 1)
	for i, n := range c.status(t, "op") {
		Equal(t, n.ID, nodes[i].ID)
	}
}

func awaitOutput(t *testing.T, p *Process, part string) {
	t.Helper()
	Within(t, slow, func() error {
		return Expect(strings.Contains(p.Err.String(), part), "%q is missing from:\n%s", part, &p.Err)
	})
}

// testReplicas has one service of three replicas, and a local image under one tag.
func (c cluster) testReplicas(t *testing.T) {
	const tag, file = "muster:replicas", "testdata/replicas.yml"
	c.engine = c.withEnv("IMAGE=" + tag)
	apply := c.muster("apply", "rep", "-c", file)
	build := func(change string) { c.derive(t, tag, "FROM "+base+"\n"+change+"\n") }
	ids := func() (all string) {
		for _, n := range c.awaitWhole(t, "rep", 3) {
			all += n.ID
		}
		return all
	}
	build("LABEL release=p1")
	defer c.remove(t, "rep")
	apply.Run(t)
	first := ids()
	mostDown := c.watchTasks(t, "rep", 3)

	t.Log("an image that is healthy and never joins stops at the first replica")
	before := strings.Fields(c.taskIDs(t, "rep"))
	c.derive(t, "muster:lonely", "FROM "+base+"\n"+neverJoins+"\n")
	c.muster("upgrade", "rep", "--image", "muster:lonely", "--timeout", "15s").Fails(t, 1, "not whole within 15s", "rolled back, and the cluster is whole")
	after, untouched := c.taskIDs(t, "rep"), 0
	for _, id := range before {
		untouched += strings.Count(after, id)
	}
	Equal(t, untouched, 2)

	t.Log("a rebuild under the same tag, killed after one replica")
	build("LABEL release=p2")
	killed := apply.Start(t)
	awaitOutput(t, killed, "rep_node: replacing")
	passed := strings.Count(killed.Err.String(), "rejoined")
	Within(t, slow, func() error {
		return Expect(strings.Count(killed.Err.String(), "rejoined") > passed, "%s", &killed.Err)
	})
	Check(t, killed.Process.Kill())
	Contains(t, killed.Err.String(), "rep_node: pinning its tasks")
	Contains(t, c.muster("status", "rep").Start(t).Exits(t, 0), "was interrupted")
	t.Log(apply.Start(t).Exits(t, 0))
	for _, n := range c.status(t, "rep") {
		_, id := c.container(t, n)
		Equal(t, c.docker("inspect", "--format", "{{.Image}}", id).Run(t), c.imageID(t, tag))
	}
	Equal(t, ids(), first)
	Equal(t, mostDown(), 1)
	Equal(t, c.docker("service", "inspect", "--format", "{{.Spec.UpdateConfig.Parallelism}} {{.Spec.UpdateConfig.Delay}} {{.Spec.UpdateConfig.Order}}", "rep_node").Run(t), "0 0s start-first")
	c.requireNoReplacement(t, "rep", c.docker("stack", "deploy", "-c", file, "rep"))
	Contains(t, apply.Start(t).Exits(t, 0), "as the file has it")
}

func (c cluster) testShapes(t *testing.T) {
	Long(t)
	const file = "testdata/shapes.yml"
	c.spread(t, c.buildWorker(t, "worker:shapes", ""))
	round := func(n, replicas int) *engine {
		return c.withEnv(fmt.Sprint("ROUND=", n), fmt.Sprint("REPLICAS=", replicas))
	}

	t.Log("what Docker deployed is taken over as it is")
	round(1, 2).docker("stack", "deploy", "-c", file, "shape").Run(t)
	defer c.remove(t, "shape")
	c.awaitWhole(t, "shape", 2)
	Contains(t, round(1, 2).muster("apply", "shape", "-c", file).Start(t).Exits(t, 0), "as the file has it")

	out := round(2, 3).muster("apply", "shape", "-c", file).Start(t).Exits(t, 0)
	t.Log(out)
	Contains(t, out, "goes from 2 to 3 replicas", "changes ROUND", "it has no named volume", "shape_agent@host2: runs well", "shape_agent@host3: runs well")
	Equal(t, strings.Count(out, "has a new ID"), 2)
	Contains(t, c.muster("logs", "shape", "--service", "migrate").Run(t), "migrated to round 2")
	c.awaitWhole(t, "shape", 3)
	c.requireNoReplacement(t, "shape", round(2, 3).docker("stack", "deploy", "-c", file, "shape"))

	t.Log("fewer replicas, and fewer services")
	content := string(Must(os.ReadFile(file)))
	smaller := content[:strings.Index(content, "  agent:")] + content[strings.Index(content, "\nsecrets:"):]
	fromStdin := round(2, 2).muster("apply", "shape", "-c", "-").Fed(smaller)
	Contains(t, fromStdin.With("--dry-run").Start(t).Exits(t, 0), "take replicas away, last of all", "shape_agent is not in the file, and stays")
	fromStdin.With("--prune").Run(t)
	Equal(t, c.docker("stack", "services", "--format", "{{.Name}}", "shape").Run(t), "shape_node")
	Equal(t, len(c.status(t, "shape")), 2)
}
