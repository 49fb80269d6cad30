//go:build swarm && linux

package swarm

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

// buildPython makes an image of the system's own Python, since the test's engines reach no public registry.
func (c cluster) buildPython(t *testing.T, tag string) {
	archive := filepath.Join(t.TempDir(), "python.tar")
	// The files go through a folder, so that the archive lists their parents. Docker 20.10
	// would make those with mode 0600, and the image's user could not enter them.
	Cmd("sh", "-ec", `
		umask 022; mkdir "$1"
		library=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
		shared=$(ldd /usr/bin/python3 "$library"/lib-dynload/*.so | grep -v ':$' | grep -o '/[^ ]*' | sort -u)
		tar --create --dereference --file "$0" --exclude 'config-*' --exclude test /usr/bin/python3 "$library" $shared
		tar --extract --file "$0" --directory "$1"
		tar --create --file "$0" --directory "$1" .`, archive, filepath.Join(t.TempDir(), "root")).Run(t)
	c.docker("import", archive, tag).Run(t)
}

// testCommittee takes the steps in examples/committee/README.md, and then rolls the stack while it works.
func (c cluster) testCommittee(t *testing.T) {
	Long(t)
	example := filepath.Join(Root(), "examples/committee")
	c.buildPython(t, "python:system")
	c.docker("build", "--quiet", "--file", example+"/Dockerfile", "--build-arg", "PYTHON_IMAGE=python:system", "--build-arg", "MUSTER_IMAGE="+base,
		"--tag", "committee:v1", Root()).Run(t)
	c.spread(t, "committee:v1")
	c.derive(t, "committee:v2", "FROM committee:v1\nLABEL release=2\n")
	c.spread(t, "committee:v2")
	c.release(t, "muster:committee", "LABEL release=committee")

	keys := filepath.Join(t.TempDir(), "keys")
	invite := Cmd("/usr/bin/python3", example+"/invite.py", keys, "coordinator-node", "worker1-node", "worker2-node")
	invite.Env = []string{"PATH=" + filepath.Dir(Binary("muster"))}
	stack := c.withEnv("KEYS="+keys, "COMMITTEE="+invite.Run(t), "JOB_PAUSE=10", "WORKER2_AT=node.hostname==host2", "WORKER3_AT=node.hostname==host3")
	apply := func(node, program string) {
		stack.withEnv("MUSTER_IMAGE="+node, "COMMITTEE_IMAGE="+program).muster("apply", "committee", "-c", example+"/stack.yml").Run(t)
	}
	// The coordinator moves this on only when all four results of a job are right.
	awaitJobAfter := func(before int) (job int) {
		Within(t, slow, func() error {
			last, err := c.exec(t, c.status(t, "committee")[0], "value", "get", "last-job").Try(t)
			job, _ = strconv.Atoi(last)
			return Expect(job > before, "the last job is %d: %v", job, err)
		})
		return job
	}

	defer c.remove(t, "committee")
	apply(base, "committee:v1")
	before := c.status(t, "committee")
	awaitJobAfter(0)
	apply("muster:committee", "committee:v2")
	done := awaitJobAfter(awaitJobAfter(0))

	for i, n := range c.awaitWhole(t, "committee", 5) {
		Equal(t, n.ID == before[i].ID && n.Task != before[i].Task, true)
	}
	results := c.exec(t, c.status(t, "committee")[0], "sub", "results", "--until", "end").Run(t)
	for job := 1; job <= done; job++ {
		Equal(t, strings.Count(results, fmt.Sprintf(`"job": %d,`, job)), 4)
	}
}
