//go:build lab && linux

package lab

import (
	"fmt"
	"syscall"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

func TestAFailedFlushFailsASyncedPublishAndLeavesAWarning(t *testing.T) {
	t.Parallel()
	n := newSite(t, 2).onDisks(smallDisk).start().nodes[0]
	n.muster("pub", "t", "before", "--sync").Run(t)
	Lacks(t, fmt.Sprint(n.status().Warnings), "sync-failed")

	strace := Cmd("strace", "-f", "-p", fmt.Sprint(n.Pid()), "-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:error=EIO").Start(t)
	// It says this once it has all the threads.
	strace.Err.Await(t, "attached")
	n.muster("pub", "t", "during", "--sync").Fails(t, 1, "input/output error")
	n.muster("doctor").Fails(t, 1, "sync-failed")

	Check(t, strace.Process.Signal(syscall.SIGTERM))
	strace.Code()
	Eventually(t, func() error {
		_, err := n.muster("pub", "t", "after", "--sync").Try(t)
		return err
	})
	// The disk works again, but nobody knows what else it has lost.
	n.muster("doctor").Fails(t, 1, "sync-failed")
}
