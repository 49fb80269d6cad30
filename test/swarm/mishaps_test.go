//go:build swarm && linux

package swarm

import (
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

// testMishaps has applications that fail in ways that could pass for success.
func (c cluster) testMishaps(t *testing.T) {
	Long(t)
	const file = "testdata/mishaps.yml"
	c.buildWorker(t, "worker:mishaps", "")
	with := func(mode, extras string) *engine { return c.withEnv("MODE="+mode, "EXTRAS="+extras) }
	apply := func(e *engine) Command { return e.muster("apply", "mis", "-c", file) }
	modes := func() string {
		tasks := strings.Fields(c.docker("service", "ps", "--quiet", "--filter", "desired-state=running", "mis_server").Run(t))
		return c.docker("inspect", "--format", "{{.Spec.ContainerSpec.Env}}").With(tasks...).Run(t)
	}
	defer c.remove(t, "mis")

	t.Log("a new service that crashes is still caught after Ctrl-C, and can be scaled away")
	interrupted := apply(with("serve", "1")).Start(t)
	awaitOutput(t, interrupted, "to run steadily")
	Check(t, interrupted.Process.Signal(os.Interrupt))
	interrupted.Exits(t, 1)
	apply(with("serve", "1")).With("--timeout", "10s").Fails(t, 1, "mis_extra: check that it runs well", "not whole within 10s")
	apply(with("serve", "0")).Run(t)
	Contains(t, apply(with("serve", "0")).Start(t).Exits(t, 0), "as the file has it")
	Contains(t, apply(with("serve", "0").withEnv("ATTACHABLE=true")).Start(t).Exits(t, 0), "mis_default has other options")

	t.Log("a server that exits 0 at once")
	apply(with("usage", "0")).Fails(t, 1, "it exited 0", "rolled back")
	Equal(t, modes(), "[MODE=serve]\n[MODE=serve]")

	t.Log("an update that Docker began, and paused")
	deployUntilPaused := func(e *engine) {
		e.docker("stack", "deploy", "-c", file, "mis").Run(t)
		Within(t, slow, func() error {
			state := c.docker("service", "inspect", "--format", "{{json .UpdateStatus}}", "mis_server").Run(t)
			return Expect(strings.Contains(state, "paused"), "%s", state)
		})
	}
	deployUntilPaused(with("sick", "0"))
	apply(with("sick", "0")).Fails(t, 1, "an update by Docker has not reached", "the new task ended")
	// The service was down before, so the rollback does not wait for its last task to start.
	Eventually(t, func() error {
		got := modes()
		return Expect(got == "[MODE=serve]\n[MODE=serve]", "%s", got)
	})

	t.Log("one that had replaced every task by then")
	atOnce := with("sick", "0").withEnv("AT_ONCE=2")
	deployUntilPaused(atOnce)
	apply(atOnce).With("--timeout", "10s").Fails(t, 1, "Docker has paused its last update", "not whole within 10s")
}

// testFalseStart has the engine refuse a task, for a folder that is not there.
func (c cluster) testFalseStart(t *testing.T) {
	Long(t)
	const file = `
secrets: {muster-secret: {external: true}}
services:
  node:
    image: muster:base
    environment: {MUSTER_SEEDS: "tasks.node:4001", MUSTER_SECRET_FILE: /run/secrets/muster-secret}
    secrets: [muster-secret]
    volumes: ["${FOLDER}:/extra"]
    deploy: {replicas: 2, endpoint_mode: dnsrr, placement: {constraints: [node.role == manager]}}
`
	apply := func(folder string) Command {
		return c.withEnv("FOLDER="+folder).muster("apply", "start", "-c", "-").Fed(file)
	}
	root := t.TempDir()
	apply(root).Run(t)
	defer c.remove(t, "start")

	t.Log("once")
	late := apply(root + "/late").Start(t)
	awaitOutput(t, late, "it gets another try")
	Check(t, os.Mkdir(root+"/late", 0o755))
	output := late.Exits(t, 0)
	Contains(t, output, "each of its 2 nodes")
	Lacks(t, output, "replaced in one step")

	t.Log("every time")
	apply(root+"/never").Fails(t, 1, "it gets another try", "the new task ended", "does not exist", "rolled back, and the cluster is whole")

	t.Log("in a new application, which has until the timeout")
	const application = `  app: {image: "muster:base", entrypoint: [/nope], deploy: {labels: {muster.node: "false"}}}`
	apply(root+"/late").Fed(file+application).With("--timeout", "20s").Fails(t, 1, "The last try to start it failed", "/nope")
}

func (c cluster) testHungNode(t *testing.T) {
	Long(t)
	const hangs = "muster:hangs"
	c.derive(t, hangs, "FROM "+base+"\nCOPY busybox /\nHEALTHCHECK NONE\nSTOPSIGNAL KILL\n"+`ENTRYPOINT ["/busybox", "sh", "-c", "exec /busybox sleep 9999"]`, "/bin/busybox")
	const node = `
    image: muster:base
    environment: {MUSTER_SEEDS: "a:4001 b:4001 c:4001", MUSTER_SECRET_FILE: /run/secrets/muster-secret, ROUND: "${ROUND}"}
    secrets: [muster-secret]
    deploy: {endpoint_mode: dnsrr, placement: {constraints: [node.role == manager]}}
`
	const two = "secrets: {muster-secret: {external: true}}\nservices:\n  a:" + node + "  b:" + node
	c.withEnv("ROUND=1").muster("apply", "hung", "-c", "-").Fed(two + "  c:" + node).Run(t)
	defer c.remove(t, "hung")

	t.Log("a node whose new image hangs is still a node after Ctrl-C")
	others := c.status(t, "hung")[1:]
	upgrade := c.muster("upgrade", "hung", "--image", hangs)
	interrupted := upgrade.Start(t)
	Within(t, slow, func() error {
		// A task that has been silent for so long would be taken for an application.
		task := c.docker("service", "ps", "--format", "{{.Image}} {{.CurrentState}}", "--filter", "desired-state=running", "hung_a").Run(t)
		return Expect(!strings.HasPrefix(task, base) && regexp.MustCompile(`Running \d\d seconds`).MatchString(task), "%s", task)
	})
	Check(t, interrupted.Process.Signal(os.Interrupt))
	interrupted.Exits(t, 1)
	c.muster("status", "hung", "--check").Fails(t, 1, "hung_a: it has not reported its state")
	upgrade.With("--timeout", "10s").Fails(t, 1, "hung_a: rolling back", "the cluster is whole")
	for i, n := range c.status(t, "hung")[1:] {
		Equal(t, n.Task, others[i].Task)
	}

	t.Log("a node that is gone for good does not block its own removal")
	c.docker("service", "update", "--detach", "--constraint-add", "node.labels.no==such", "hung_c").Run(t)
	Within(t, slow, func() error { return Expect(c.status(t, "hung")[2].State == "pending", "it is not pending yet") })
	Contains(t, c.withEnv("ROUND=2").muster("apply", "hung", "-c", "-", "--prune").Fed(two).Start(t).Exits(t, 0), "each of its 2 nodes")
}
