package child

import "syscall"

// DieWithParent has a child killed if this process dies without stopping it. The
// child gets a group of its own, so that Ctrl-C reaches it only through us.
func DieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
