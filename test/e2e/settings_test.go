//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

// shell is a working folder and an environment, such as a container's.
type shell struct {
	dir string
	env []string
}

func (s shell) muster(args ...string) Command {
	c := rig.Muster(args...)
	c.Dir, c.Env = s.dir, s.env
	return c
}

// serve starts a node, and waits until it says that it is ready.
func (s shell) serve(t *testing.T, args ...string) *Process {
	t.Helper()
	node := s.muster("run", "--open", "--listen", "127.0.0.1:0").With(args...).Start(t)
	node.Err.Await(t, "msg=ready")
	return node
}

func stop(t *testing.T, node *Process) string {
	t.Helper()
	Check(t, node.Process.Signal(syscall.SIGTERM))
	return node.Exits(t, 0)
}

func TestQuotesLeftInVariablesAreDropped(t *testing.T) {
	data, api := t.TempDir(), rig.FreeAddress()
	s := shell{t.TempDir(), []string{
		`MUSTER_DATA_DIR="` + data + `"`, `MUSTER_API='` + api + `'`, `MUSTER_NAME="quoted"`, `MUSTER_RETAIN_FOR="2h"`,
		`MUSTER_RELAY="false"`, `MUSTER_KEY_FILE=""`, `MUSTER_CONFIG="` + File(t, "topic: filed") + `"`, `MUSTER_CLUSTER="prod"`,
	}}
	node := s.serve(t)
	s.muster("healthcheck", "--wait", "20s").Run(t)
	Contains(t, s.muster("status", "--json").Run(t), `"name":"quoted"`, `"filed"`)
	Must(os.Stat(filepath.Join(data, "key")))
	Equal(t, len(Must(os.ReadDir(s.dir))), 0)

	// Nodes that have not been upgraded keep the quotes in the cluster's name.
	Contains(t, s.muster("status").Run(t), `in the cluster "prod"`)
	Contains(t, stop(t, node), "MUSTER_CLUSTER", "on every node at once")

	s.env = []string{`MUSTER_DATA_DIR="` + data + `"/sub`}
	s.muster("id").Fails(t, 2, "MUSTER_DATA_DIR", "remove the quotes")
}

func TestDataUnderAQuotedPathIsNotLeftBehind(t *testing.T) {
	meant := t.TempDir()
	quoted := `"` + meant + `"`
	s := shell{t.TempDir(), []string{"MUSTER_DATA_DIR=" + quoted, "MUSTER_API=off"}}
	id := rig.Muster("id", "--data-dir", filepath.Join(s.dir, quoted)).Run(t)
	Contains(t, stop(t, s.serve(t)), id, "level=WARN", "remove the quotes")

	rig.Muster("id", "--data-dir", meant).Run(t)
	s.muster("run", "--open", "--listen", "127.0.0.1:0").Fails(t, 2, "both "+meant, "hold data")
}

func TestNoErrorShowsAPassword(t *testing.T) {
	n := rig.New(t, "a").Up()
	s := shell{dir: t.TempDir()}
	// The last setting makes every run fail, also those that take any text.
	run := s.muster("run", "--open", "--data-dir", "data", "--listen", "127.0.0.1:0", "--api", n.API.Address)
	settings := strings.Fields(`seed listen advertise trust allow topic dns-server api config secret-file key-file api-token-file
		retain-for retain-bytes min-peers relay log-level plain-message-id kademlia-protocol service no-such-flag`)
	fails := func(c Command) {
		t.Helper()
		p := c.Start(t)
		Equal(t, p.Code() != 0, true)
		Lacks(t, p.Out.String()+p.Err.String(), "hunter")
	}
	for _, password := range []string{"hunter2", "hunter1,hunter2 hunter3", `hunter"@/hunter`} {
		for _, value := range []string{"nats://me:" + password + "@127.0.0.1:1", "me:" + password + "@127.0.0.1:1"} {
			for _, name := range settings {
				fails(run.With("--" + name + "=" + value))
			}
			fails(run.With("--seed", value, "--log-format", "json"))
			fails(run.With("--config", File(t, "seed: '"+value+"'")))
			fails(shell{s.dir, []string{"MUSTER_SEEDS=" + value}}.muster(run.Args[1:]...))
			fails(s.muster(value))
			for _, command := range [][]string{{"connect"}, {"connect", "--id"}, {"forget"}, {"sub"}, {"sub", "t", "--from"}, {"sub", "t", "-n"}} {
				fails(n.Do(append(command, value)...))
			}
			fails(n.Do("request", value, "ping", ""))
		}
	}
	fails(s.muster("status", "--api", "http://me:hunter2@"+rig.FreeAddress()))
	run.With("--seed", "nats://me:hunter2@host").Fails(t, 2, `--seed "nats://***@host"`, "without it")
}

func TestCommandsFindANodeWhoseAPIIsAFlag(t *testing.T) {
	image := func() shell {
		return shell{t.TempDir(), []string{"MUSTER_DATA_DIR=" + t.TempDir(), "MUSTER_RUNTIME_DIR=" + t.TempDir()}}
	}
	for name, args := range map[string][]string{
		"flag":   {"--api", rig.FreeAddress()},
		"file":   {"--config", File(t, "api: 127.0.0.1:0")},
		"token":  {"--api", "127.0.0.1:0", "--api-token-file", File(t, "the-token")},
		"folder": {"--api", "127.0.0.1:0", "--data-dir", t.TempDir()},
	} {
		s := image()
		node := s.serve(t, append(args, "--name", name)...)
		node.Err.Await(t, "serving the API")
		// Without the file, the commands would go to whatever has the default port.
		Must(os.Stat(filepath.Join(strings.TrimPrefix(s.env[1], "MUSTER_RUNTIME_DIR="), "api.json")))
		s.muster("healthcheck", "--ready").Run(t)
		Contains(t, s.muster("status", "--json").Run(t), `"name":"`+name+`"`)
		stop(t, node)
	}

	// A flag beats the variable for the node, and so for its health check.
	s := image()
	s.env = append(s.env, "MUSTER_API="+rig.FreeAddress())
	for _, api := range []string{"127.0.0.1:0", "off"} {
		node := s.serve(t, "--api", api)
		s.muster("healthcheck", "--wait", "20s").Run(t)
		other := shell{s.dir, append([]string{"MUSTER_API=" + rig.FreeAddress()}, s.env[:2]...)}
		other.muster("healthcheck").Fails(t, 1, "no node answers")

		// What a killed node leaves behind does not count.
		Check(t, node.Process.Kill())
		node.Code()
		s.muster("healthcheck").Fails(t, 1, "no node answers")
	}
}

func TestForgetTakesNoNameThatTwoNodesHave(t *testing.T) {
	a := rig.New(t, "a").Up()
	old := rig.New(t, "twin", "--seed", a.Listen).Up()
	rig.Whole(t, a, old)
	oldID := old.Status().ID.String()
	Check(t, old.Stop())
	replacement := rig.New(t, "twin", "--seed", a.Listen).Up()
	rig.Whole(t, a, replacement)

	a.Do("forget", "twin").Fails(t, 1, oldID+" (left)", replacement.Status().ID.String()+" (connected)")
	a.Do("request", "twin", "ping", "").Run(t)
	a.Do("forget", oldID).Run(t)
}

func TestHealthcheckWaitsForANodeWhoseAPIIsOff(t *testing.T) {
	s := shell{t.TempDir(), []string{"MUSTER_API=off", "MUSTER_DATA_DIR=" + t.TempDir()}}
	// Docker reserves exit code 2, and a node that is down is no bad setting.
	s.muster("healthcheck").Fails(t, 1, "no node is running in")
	check := s.muster("healthcheck", "--wait", "60s").Start(t)
	s.serve(t)
	check.Exits(t, 0)

	s.muster("healthcheck", "--ready").Fails(t, 2, "the API is off")
	shell{s.dir, s.env[:1]}.muster("healthcheck").Fails(t, 2, "the API is off")
}
