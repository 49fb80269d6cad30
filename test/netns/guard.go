//go:build linux

package netns

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// A frozen file system is the one thing that would outlive the namespaces. A process
// that writes to it cannot be killed, so the PID namespace would never end, and
// nothing inside it would be left to thaw the disk.
//
// So a guard waits in the tests' mount namespace, but outside their PID namespace and
// their session. It is told of each disk through a pipe. That pipe closes when the
// tests end, however they end, and then the guard thaws each disk that is left.

// guardDescriptor is where the tests find the pipe.
const guardDescriptor = 3

const guardScript = `sort -u | while IFS= read -r folder; do fsfreeze --unfreeze "$folder"; done; exit 0`

// runGuarded runs the tests, with a guard beside them.
func runGuarded(tests *exec.Cmd) error {
	folders, toGuard, err := os.Pipe()
	if err != nil {
		return err
	}
	defer folders.Close()
	tests.ExtraFiles = []*os.File{toGuard}
	err = tests.Start()
	toGuard.Close()
	if err != nil {
		return err
	}
	guard, err := startGuard(tests.Process.Pid, folders)
	if err != nil {
		_ = tests.Process.Kill()
		return errors.Join(err, tests.Wait())
	}
	return errors.Join(tests.Wait(), guard.Wait())
}

func startGuard(pid int, folders *os.File) (*exec.Cmd, error) {
	mounts, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	if err != nil {
		return nil, err
	}
	defer mounts.Close()
	guard := exec.Command("nsenter", "--mount=/proc/self/fd/3", "sh", "-c", guardScript)
	guard.Stdin = folders
	guard.ExtraFiles = []*os.File{mounts}
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return guard, guard.Start()
}

// thawAtExit names a folder to the guard. The folder must exist only while its disk
// is mounted, so that the guard can never reach the file system beneath.
func thawAtExit(folder string) error {
	_, err := syscall.Write(guardDescriptor, []byte(folder+"\n"))
	return err
}
