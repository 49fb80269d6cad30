//go:build packages && linux

package packages

import (
	"runtime"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

// The demo starts copies of itself, so the kernel must know to hand them to QEMU. From
// Linux 6.7 on, a user namespace can have a binfmt_misc of its own. An older kernel
// refuses the mount, so the machine's own is never changed.
const emulateScript = `
ip link set lo up
mkdir binfmt
mount -t binfmt_misc binfmt_misc binfmt || { echo 'a private binfmt_misc needs Linux 6.7 or later' >&2; exit 1; }
grep '^:' /usr/lib/binfmt.d/qemu-aarch64.conf >binfmt/register
muster_*/muster version
muster_*/muster demo`

// It is not parallel, since emulating five nodes takes two whole cores.
func TestTheDemoOnArm64(t *testing.T) {
	Long(t) // it compiles every dependency once more
	if runtime.GOARCH == "arm64" {
		t.Skip("the other tests run the arm64 binary, with no emulator")
	}
	dir := t.TempDir()
	shell(dir, `"$ROOT/deploy/package.sh" . linux/arm64; tar xf *.tar.gz`, "VERSION=v1.2.3").Run(t)
	demo := Cmd("unshare", "--map-root-user", "--mount", "--net", "sh", "-ec", emulateScript)
	demo.Dir = dir
	out := demo.Run(t)
	t.Log(out)
	Contains(t, out, "muster v1.2.3", " 0 lost, 0 repeated, 0 out of order")
}
