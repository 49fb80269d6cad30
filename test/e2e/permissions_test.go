//go:build unix

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/demo/child"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

func TestARefusedFileSaysWhoseItIsAndWhatToDo(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run a command as another user")
	}
	const stranger = 65532
	// The folders of t.TempDir, and the binary's, are closed to other users.
	dir := Must(os.MkdirTemp("", "muster-test-"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	Check(t, os.Chmod(dir, 0o755))
	at := func(name string) string { return filepath.Join(dir, name) }
	Check(t, os.WriteFile(at("muster"), Must(os.ReadFile(Binary("muster"))), 0o755))
	refused := func(args []string, parts ...string) string {
		t.Helper()
		cmd := exec.CommandContext(Context(t), at("muster"), args...)
		cmd.Env = append(child.Environ(), "TMPDIR="+dir)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: stranger, Gid: stranger}}
		out, err := cmd.CombinedOutput()
		Equal(t, err != nil, true)
		Contains(t, string(out), append(parts, "this process runs as", "uid 65532")...)
		return string(out)
	}
	run := func(args ...string) []string {
		return append([]string{"run", "--open", "--listen", "127.0.0.1:0", "--api", "off"}, args...)
	}
	rootOwns := func(path string) string { return path + " belongs to root (uid 0)" }

	volume := at("volume")
	Check(t, os.MkdirAll(at("volume/lost+found"), 0o755))
	refused(run("--data-dir", volume), rootOwns(volume), "chown -R 65532:65532")
	refused(run("--data-dir", at("new/data")), rootOwns(dir), `mkdir -p "`+at("new/data"))
	refused([]string{"id", "--data-dir", volume}, rootOwns(volume), "chown -R 65532:65532")
	refused([]string{"demo"}, rootOwns(dir), "TMPDIR")
	refused([]string{"keygen", at("key")}, rootOwns(dir), "use another path")
	n := rig.New(t, "a").Up()
	refused(n.Do("sub", "t", "--cursor-file", at("cursor")).Args[1:], "--cursor-file", rootOwns(dir))

	// Root has run a node here once.
	rig.Muster("id", "--data-dir", at("sudo")).Run(t)
	refused(run("--data-dir", at("sudo")), rootOwns(at("sudo")), "chown -R 65532:65532")

	// No command is offered that would take others' files, or another user's node.
	Lacks(t, refused(run("--data-dir", dir), rootOwns(dir)), "chown -R")
	Check(t, os.Mkdir(at("service"), 0o700))
	Check(t, os.Chown(at("service"), stranger-1, stranger-1))
	Lacks(t, refused([]string{"id", "--data-dir", at("service")}, "run as its owner"), "chown -R")
	// Nor is one that would not help, because a folder further up is closed.
	Lacks(t, refused(run("--data-dir", at("sudo/data")), rootOwns(at("sudo"))), "chown -R")

	// Root has made the key in a folder that is otherwise the node's.
	Check(t, os.Mkdir(at("own"), 0o700))
	Check(t, os.Chown(at("own"), stranger, stranger))
	rig.Muster("id", "--data-dir", at("own")).Run(t)
	refused(run("--data-dir", at("own")), rootOwns(at("own/key")), "chown -R 65532:65532")
	refused(run("--data-dir", at("own"), "--secret-file", at("own/key")), rootOwns(at("own/key")))

	Check(t, os.Chmod(at("own"), 0o500))
	refused([]string{"keygen", at("own/second")}, "chmod u+rwX "+at("own"))
}
