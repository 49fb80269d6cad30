//go:build packages && linux

package packages

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

const journal = "journalctl --unit muster --output cat"

// service is the package's node in a container, with what it must never lose.
type service struct {
	container
	id       string
	messages []string
}

func (s *service) property(name string) string {
	s.t.Helper()
	return s.run("systemctl show muster --value --property " + name)
}

// awaitRestart waits until the node runs as another process than the given one.
func (s *service) awaitRestart(oldPID string) {
	s.t.Helper()
	Eventually(s.t, func() error {
		pid := s.property("MainPID")
		return Expect(pid != oldPID && pid != "0", "the node was not restarted; it is %s", s.property("ActiveState"))
	})
}

// checkIntact publishes one more message, and checks that the node has its key and
// every message so far.
func (s *service) checkIntact(message string) {
	s.t.Helper()
	s.run("muster healthcheck --ready --wait 30s")
	Contains(s.t, s.run("muster status --json"), s.id)
	s.run("muster pub events " + message)
	s.messages = append(s.messages, message)
	stored := s.run(fmt.Sprint("timeout 30 muster sub events -n ", len(s.messages)))
	Equal(s.t, stored, strings.Join(s.messages, "\n"))
}

func TestTheDebianPackageUnderSystemd(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, version := range []string{"v1.0.0", "v1.0.1"} {
		shell(dir, `"$ROOT/deploy/package.sh" . linux/`+runtime.GOARCH, "VERSION="+version).Run(t)
	}
	s := &service{container: bootContainer(t, dir)}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.run(journal + " --lines 30"))
		}
	})

	s.install()
	s.refuseABadSetting()
	s.start()
	s.reload()
	s.crash()
	s.outlastAFailingStart()
	s.upgrade()
	s.purge()
}

func (s *service) install() {
	s.run("dpkg --install /shared/muster_1.0.0_*.deb")
	Equal(s.t, s.property("ActiveState"), "inactive")
}

// refuseABadSetting starts the node before it has its secret.
func (s *service) refuseABadSetting() {
	s.run("systemctl start muster")
	// A unit that will be restarted is "activating", and never "failed".
	s.await("systemctl show muster --property ActiveState", "=failed")
	Equal(s.t, s.property("ExecMainStatus"), "2")
	Equal(s.t, s.property("NRestarts"), "0")
	s.await(journal, "/etc/muster/secret")
}

// start takes the steps of docs/hosts.md.
func (s *service) start() {
	s.run(`
		muster secret | install -m 640 -g muster /dev/stdin /etc/muster/secret
		echo 'topics: [events]' >>/etc/muster/muster.yml
		systemctl enable --now muster
		muster healthcheck --ready --wait 30s`)
	s.id = s.run("muster id --config /etc/muster/muster.yml")
	s.checkIntact("started")
	Equal(s.t, s.run("stat --format %U /proc/"+s.property("MainPID")), "muster")
	// The alerts need this, and the unit's sandbox could hide its source in /proc.
	Contains(s.t, s.run("curl --silent http://127.0.0.1:4080/metrics"), "\nprocess_start_time_seconds ")
}

func (s *service) reload() {
	pid := s.property("MainPID")
	s.run("systemctl reload muster")
	s.await(journal, "SIGHUP")
	s.checkIntact("reloaded")
	Equal(s.t, s.property("MainPID"), pid)
}

func (s *service) crash() {
	// Go takes SIGSEGV from outside for a fatal error, and ends as it does after a panic.
	// After SIGTERM the node exits 0, but nobody has told systemd to stop it.
	for _, signal := range []string{"SEGV", "KILL", "TERM"} {
		pid := s.property("MainPID")
		s.run("kill -" + signal + " " + pid)
		s.awaitRestart(pid)
		s.checkIntact("after-" + signal)
	}
	s.await(journal, "SIGSEGV: segmentation violation")
}

// outlastAFailingStart holds the API's port for more than the five quick starts after
// which systemd gives up by default.
func (s *service) outlastAFailingStart() {
	s.run(`
		systemctl stop muster
		systemctl reset-failed muster
		systemd-run --unit squatter muster run --open --listen 127.0.0.1:0 --data-dir /tmp/squatter
		muster healthcheck --wait 30s
		systemctl start muster`)
	Eventually(s.t, func() error {
		failures := strings.Count(s.run(journal), "address already in use")
		return Expect(failures > 5, "the node has been started only %d times", failures)
	})
	s.run("systemctl stop squatter")
	s.checkIntact("outlasted")
}

func (s *service) upgrade() {
	s.run("dpkg --install /shared/muster_1.0.1_*.deb")
	s.checkIntact("upgraded")
	Contains(s.t, s.run("muster status --json"), `"v1.0.1"`)
	Contains(s.t, s.run("cat /etc/muster/muster.yml"), "\ntopics: [events]")
	Equal(s.t, s.property("UnitFileState"), "enabled")

	// A node that the operator has stopped stays so.
	s.run("systemctl stop muster")
	Equal(s.t, s.property("Result"), "success")
	s.run("dpkg --install /shared/muster_1.0.1_*.deb")
	Equal(s.t, s.property("ActiveState"), "inactive")
}

func (s *service) purge() {
	s.run("systemctl start muster; muster healthcheck --wait 30s; dpkg --purge muster")
	Equal(s.t, s.property("ActiveState"), "inactive")
	s.run("dpkg --install /shared/muster_1.0.1_*.deb; systemctl start muster")
	s.checkIntact("reinstalled")
}
