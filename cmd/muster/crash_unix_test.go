//go:build unix

package main

import (
	"os"
	"sync"
	"syscall"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

const crashVariable = "CRASH_BY"

// crashes has one crash of each kind, by what the runtime prints for it.
var crashes = map[string]func(){
	"panic: on purpose":                           func() { panic("on purpose") },
	"fatal error: sync: unlock of unlocked mutex": func() { new(sync.Mutex).Unlock() },
}

func TestMain(m *testing.M) {
	crash := crashes[os.Getenv(crashVariable)]
	if crash != nil {
		abortOnCrash()
		crash()
	}
	os.Exit(m.Run())
}

func TestACrashIsNotTakenForABadSettingAndLeavesNoCoreFile(t *testing.T) {
	for message := range crashes {
		command := Cmd("sh", "-c", `ulimit -c "$(ulimit -Hc)"; exec "$0"`, Must(os.Executable()))
		command.Env = []string{crashVariable + "=" + message, "GOTRACEBACK="}
		command.Dir = t.TempDir()
		process := command.Start(t)
		Contains(t, process.Exits(t, -1), message)
		Equal(t, process.ProcessState.Sys().(syscall.WaitStatus).Signal(), syscall.SIGABRT)
		Equal(t, len(Must(os.ReadDir(command.Dir))), 0)
	}
}
