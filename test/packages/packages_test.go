//go:build packages && linux

// Package packages tries each way to get Muster as a new user would, in an empty
// folder outside the checkout.
package packages

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

const module = "github.com/muster/muster"

func TestMain(m *testing.M) { Main(m.Run, "./cmd/muster") }

func shell(dir, script string, env ...string) Command {
	return Command{Args: []string{"sh", "-ec", script}, Dir: dir, Env: append(env, "ROOT="+Root())}
}

func TestTheArchiveAndTheDebianPackage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	shell(dir, `"$ROOT/deploy/package.sh" . linux/`+runtime.GOARCH+`; sha256sum -c SHA256SUMS`, "VERSION=v1.2.3-rc.1").Run(t)
	Contains(t, shell(dir, `tar xf *.tar.gz; cd muster_*/; ./muster version; ./muster demo`).Run(t), "muster v1.2.3-rc.1\n", " 0 lost")

	// The package and its user go into overlays that end with the shell.
	out := Cmd("unshare", "--mount", "sh", "-ec", `
		cd "$0"; mount -t tmpfs tmpfs /run
		for d in etc usr var; do
			mkdir /run/$d.upper /run/$d.work
			mount -t overlay overlay -o lowerdir=/$d,upperdir=/run/$d.upper,workdir=/run/$d.work /$d
		done
		dpkg --install muster_*.deb; cd /run
		dpkg-query --show muster; id muster; muster version; muster demo
		bash -n /usr/share/bash-completion/completions/muster
		systemd-analyze verify muster.service

		muster secret >/etc/muster/secret; install -d -o muster /var/lib/muster
		as="setpriv --reuid muster --regid muster --clear-groups"
		MUSTER_LISTEN=127.0.0.1:0 MUSTER_API=off $as $(sed -n 's/^ExecStart=//p' /lib/systemd/system/muster.service) 2>log &
		until grep -q ready log; do kill -0 $!; sleep 0.05; done
		kill $!; wait $!
		dpkg --purge muster; ls /var/lib/muster/key`, dir).Run(t)
	Contains(t, out, "muster\t1.2.3~rc.1", "muster v1.2.3-rc.1\n", " 0 lost", "/var/lib/muster/key")
}

func TestGoInstallFromAClone(t *testing.T) {
	t.Parallel()
	out := shell(t.TempDir(), `
		git clone --quiet "file://$ROOT" clone; git -C clone tag v0.999.0
		GOBIN=$PWD CGO_ENABLED=0 go install -C clone -buildvcs=true -trimpath ./cmd/muster
		./muster version; ./muster demo`).Run(t)
	Contains(t, out, "muster v0.999.0\n", " 0 lost")
}

// TestTheReadme runs its commands as they are written, but for the tests
// themselves. Its ports are fixed, so it has a network of its own.
func TestTheReadme(t *testing.T) {
	t.Parallel()
	dir, script := t.TempDir(), ""
	shell(dir, `git clone --quiet "file://$ROOT" .`).Run(t)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(Must(os.ReadFile(dir+"/README.md"))), -1) {
		script += strings.Replace(block[1], "go test ./...\n", "", 1)
	}
	run := Cmd("unshare", "--net", "--pid", "--fork", "--kill-child", "sh", "-ec", "ip link set lo up\n"+script+"git status --short")
	run.Dir = dir
	out := run.Run(t)
	Contains(t, out, " 0 lost", "\nhello\n", "b     alive")
	Lacks(t, out, "??") // the secret must not be left for a commit to take
}

func TestANewModuleJoinsACluster(t *testing.T) {
	t.Parallel()
	dir, n := t.TempDir(), rig.New(t, "a").Up()
	shell(dir, `
		cp "$ROOT/examples/chat/main.go" .
		go mod init example.test/chat
		go mod edit -require `+module+`@v0.0.0 -replace `+module+`="$ROOT"
		CGO_ENABLED=0 go build -mod=mod -trimpath`).Run(t)
	Lacks(t, string(Must(os.ReadFile(filepath.Join(dir, "go.mod")))), "moby", "docker", "cobra")

	chat := Cmd(filepath.Join(dir, "chat"), "-name", "new", "-seed", n.Listen).Fed("hello\n")
	chat.Env = []string{"CHAT_SECRET=" + rig.Secret, "TMPDIR=" + dir}
	chat.Start(t)
	Equal(t, strings.TrimSpace(n.Do("sub", "chat", "-n", "1").Run(t)), "new: hello")
}
