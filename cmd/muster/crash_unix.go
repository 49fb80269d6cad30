//go:build unix

package main

import (
	"fmt"
	"os"
	"runtime/debug"
	"syscall"
)

// abortOnCrash makes a panic or a fatal error end the process by SIGABRT. Go would
// exit 2, which is also the code for a bad setting, and a service manager that is told
// not to retry a bad setting would leave a crashed node down.
func abortOnCrash() {
	debug.SetTraceback("crash")
	if os.Getenv("GOTRACEBACK") == "crash" {
		return // the operator has asked for a core file
	}
	// SIGABRT would otherwise write one, with the node's key and secrets in it.
	err := syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{})
	if err != nil {
		fmt.Fprintf(os.Stderr, "muster: a crash may leave a core file with secrets in it (%v); set `ulimit -c 0`\n", err)
	}
}
