//go:build packages && linux

package packages

import (
	"bufio"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

// container is a host with a real systemd, and with only loopback for a network.
type container struct {
	t *testing.T
	// pid is its systemd's, as seen from outside.
	pid string
}

// bootContainer returns once systemd has booted. The container sees shared as /shared.
func bootContainer(t *testing.T, shared string) container {
	t.Helper()
	// The script cleans up when its standard input closes, so it does that even if this
	// process is killed. It has its own session, so that Ctrl-C does not end it first.
	script := exec.Command("unshare", "--mount", "testdata/container.sh", shared)
	script.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	console := new(Buffer)
	script.Stderr = console
	keepAlive := Must(script.StdinPipe())
	output := bufio.NewReader(Must(script.StdoutPipe()))
	Check(t, script.Start())

	line, err := output.ReadString('\n')
	cgroup := strings.TrimSpace(line)
	t.Cleanup(func() {
		err := errors.Join(keepAlive.Close(), script.Wait())
		if err != nil || t.Failed() {
			t.Errorf("the container ended with %v; its console:\n%s", err, console)
		}
		_, err = os.Stat(cgroup)
		Is(t, err, fs.ErrNotExist)
	})
	Check(t, err)

	c := container{t: t}
	Eventually(t, func() error {
		processes, err := os.ReadFile(filepath.Join(cgroup, "payload/init.scope/cgroup.procs"))
		if err != nil {
			return err
		}
		// While it starts a service, systemd is not alone there.
		pids := strings.Fields(string(processes))
		if len(pids) != 1 {
			return errors.New("systemd is still starting")
		}
		c.pid = pids[0]
		_, err = c.cmd("systemctl is-system-running").Try(t)
		return err
	})
	return c
}

// cmd returns a command that runs a script in the container.
func (c container) cmd(script string) Command {
	return Cmd("nsenter", "--target", c.pid, "--all", "env", "--ignore-environment", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", script)
}

// run ends the test unless the script succeeds, and returns its output.
func (c container) run(script string) string {
	c.t.Helper()
	return c.cmd(script).Run(c.t)
}

// await runs a script until its output has the text.
func (c container) await(script, text string) {
	c.t.Helper()
	Eventually(c.t, func() error {
		out, err := c.cmd(script).Try(c.t)
		if err != nil {
			return err
		}
		return Expect(strings.Contains(out, text), "%q is missing from the output of %s:\n%s", text, script, out)
	})
}
