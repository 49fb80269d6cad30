package testkit

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/demo/child"
)

// Root returns the folder that holds go.mod.
func Root() string {
	for dir := Must(os.Getwd()); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	panic("the test does not run inside the module")
}

const binVariable = "TESTKIT_BIN"

// Main builds some of the module's programs, calls run, removes them, and exits.
// A test process that starts itself again finds them built.
func Main(run func() int, packages ...string) {
	if os.Getenv(binVariable) != "" {
		os.Exit(run())
	}
	dir, code := Must(os.MkdirTemp("", "muster-test-")), 1
	build := exec.Command("go", append([]string{"build", "-o", dir}, packages...)...)
	build.Dir, build.Env = Root(), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		fmt.Printf("%s%v\n", out, err)
	} else if os.Setenv(binVariable, dir) == nil {
		code = run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// Binary returns the path of a program that Main built.
func Binary(name string) string { return filepath.Join(os.Getenv(binVariable), name) }

// Command is a program to run, without Muster's settings in its environment.
type Command struct {
	Args  []string
	Env   []string
	Dir   string
	Input string
}

// Cmd returns the command with the given program and arguments.
func Cmd(args ...string) Command { return Command{Args: args} }

// With returns the command with more arguments.
func (c Command) With(args ...string) Command {
	c.Args = append(slices.Clip(c.Args), args...)
	return c
}

// Fed returns the command with the given standard input.
func (c Command) Fed(input string) Command {
	c.Input = input
	return c
}

// Process is a command that has been started. It is killed when the test ends.
type Process struct {
	*exec.Cmd
	Out, Err Buffer
	done     chan struct{}
}

// Start starts the command.
func (c Command) Start(t testing.TB) *Process {
	t.Helper()
	p := &Process{Cmd: exec.Command(c.Args[0], c.Args[1:]...), done: make(chan struct{})}
	p.Env, p.Dir, p.SysProcAttr = append(child.Environ(), c.Env...), c.Dir, child.DieWithParent()
	p.Stdin, p.Stdout, p.Stderr, p.WaitDelay = strings.NewReader(c.Input), &p.Out, &p.Err, time.Second
	Check(t, p.Start())
	go func() {
		_ = p.Wait() // Code reads the state
		close(p.done)
	}()
	t.Cleanup(func() {
		_ = p.Process.Kill()
		<-p.done
	})
	return p
}

// Code waits for the process, and returns its exit code.
func (p *Process) Code() int {
	<-p.done
	return p.ProcessState.ExitCode()
}

// Exits ends the test unless the process exits with code, and returns all its output.
func (p *Process) Exits(t testing.TB, code int) string {
	t.Helper()
	if got := p.Code(); got != code {
		t.Fatalf("%q exited %d, not %d:\n%s%s", p.Args, got, code, &p.Out, &p.Err)
	}
	return p.Out.String() + p.Err.String()
}

// Run ends the test unless the command succeeds, and returns its trimmed standard output.
func (c Command) Run(t testing.TB) string {
	t.Helper()
	p := c.Start(t)
	p.Exits(t, 0)
	return strings.TrimSpace(p.Out.String())
}

// Try runs the command, and returns its trimmed standard output or its failure.
func (c Command) Try(t testing.TB) (string, error) {
	t.Helper()
	p := c.Start(t)
	if p.Code() != 0 {
		return "", errors.New(p.Out.String() + p.Err.String())
	}
	return strings.TrimSpace(p.Out.String()), nil
}

// Fails ends the test unless the command exits with code, and says every part.
func (c Command) Fails(t testing.TB, code int, parts ...string) string {
	t.Helper()
	out := c.Start(t).Exits(t, code)
	Contains(t, out, parts...)
	return out
}

// File writes a file in a folder of its own, and returns its path.
func File(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
