//go:build unix

package e2e

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster/muster/internal/demo/child"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

// piped is a process whose standard output and error are files of the test's choice.
type piped struct {
	*exec.Cmd
	exited chan error
}

func startPiped(t *testing.T, c Command, stdout, stderr io.Writer) piped {
	p := piped{exec.Command(c.Args[0], c.Args[1:]...), make(chan error, 1)}
	p.Env = append(child.Environ(), c.Env...)
	p.Stdout, p.Stderr = stdout, stderr
	p.SysProcAttr = child.DieWithParent()
	Check(t, p.Start())
	go func() { p.exited <- p.Wait() }()
	t.Cleanup(func() { _ = p.Process.Kill() })
	return p
}

func (p piped) wait(t *testing.T) error {
	t.Helper()
	select {
	case err := <-p.exited:
		return err
	case <-time.After(Patience):
		t.Fatalf("%q does not exit", p.Args)
		return nil
	}
}

func pipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	Check(t, err)
	t.Cleanup(func() { _ = errors.Join(reader.Close(), writer.Close()) })
	return reader, writer
}

// fullPipe returns a pipe in which the next write blocks.
func fullPipe(t *testing.T) (reader, writer *os.File) {
	reader, writer = pipe(t)
	Check(t, writer.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
	_, err := writer.WriteString(strings.Repeat("\n", 4<<20))
	Is(t, err, os.ErrDeadlineExceeded)
	return reader, writer
}

// startLoggingTo starts a node with its log on a pipe, and waits until it answers.
func startLoggingTo(t *testing.T, n *rig.Node, log *os.File) piped {
	p := startPiped(t, Command{Args: n.Command, Env: n.Env}, nil, log)
	n.Do("healthcheck", "--ready", "--wait", "20s").Run(t)
	return p
}

func TestANodeOutlivesItsLogsReader(t *testing.T) {
	reader, writer := pipe(t)
	a := rig.New(t, "a", "--report-state")
	process := startLoggingTo(t, a, writer)
	Check(t, reader.Close())

	b := rig.New(t, "b", "--seed", a.Listen).Up() // which a logs
	rig.Whole(t, b, a)
	Check(t, process.Process.Signal(syscall.SIGTERM))
	Check(t, process.wait(t))
}

func TestANodeAnswersAndDrainsWhileItsLogIsStalled(t *testing.T) {
	_, writer := fullPipe(t)
	a := rig.New(t, "a", "--report-state", "--topic", "t")
	process := startLoggingTo(t, a, writer)
	b := rig.New(t, "b", "--seed", a.Listen, "--topic", "t").Up()
	rig.Whole(t, b, a)
	a.Do("pub", "t", "hello", "--acks", "1").Run(t)
	Check(t, process.Process.Signal(syscall.SIGTERM))
	Check(t, process.wait(t))

	refused := startPiped(t, rig.Muster("run", "--retain-for", "soon"), nil, writer)
	Equal(t, refused.wait(t).Error(), "exit status 2")
}

func TestANodeRunsOnAfterSIGHUP(t *testing.T) {
	n := rig.New(t, "a").Up()
	Check(t, n.Signal(syscall.SIGHUP))
	Eventually(t, func() error { return Expect(strings.Contains(n.Log(), "SIGHUP"), "nothing is logged") })
	n.Do("healthcheck", "--ready").Run(t)
	Check(t, n.Stop())
	Equal(t, strings.Count(n.Log(), "msg=reloaded"), 1)
}

// headOne reads one line of a command's output, and then goes away.
func headOne(t *testing.T, c Command) string {
	t.Helper()
	reader, writer := pipe(t)
	var stderr Buffer
	process := startPiped(t, c, writer, &stderr)
	Check(t, writer.Close())
	line := Must(bufio.NewReader(reader).ReadString('\n'))
	Check(t, reader.Close())
	Check(t, process.wait(t))
	Equal(t, stderr.String(), "")
	return line
}

func TestSubEndsWhenItsReaderDoes(t *testing.T) {
	n := rig.New(t, "a").Up()
	n.Do("pub", "t", "only").Run(t)
	Equal(t, headOne(t, n.Do("sub", "t")), "only\n")
}

func TestTheDemoCleansUpWhenItsReaderGoes(t *testing.T) {
	demo, tmp := rig.Muster("demo", "--keep"), t.TempDir()
	demo.Env = []string{"TMPDIR=" + tmp}
	headOne(t, demo)
	Equal(t, len(Must(os.ReadDir(tmp))), 0)
}

func TestSubCanBeStoppedWhileItsPipeIsFull(t *testing.T) {
	n := rig.New(t, "a").Up()
	n.Do("pub", "t", "--whole").Fed(strings.Repeat("x", 1<<20)).Run(t)
	reader, writer := pipe(t)
	cursor := t.TempDir() + "/cursor"
	process := startPiped(t, n.Do("sub", "t", "--cursor-file", cursor), writer, nil)
	Must(reader.Read(make([]byte, 1)))
	Check(t, process.Process.Signal(syscall.SIGTERM))
	Equal(t, process.wait(t).Error(), "exit status 1")

	// The message was not written out, so the cursor has not passed it.
	Equal(t, len(n.Do("sub", "t", "-n", "1", "--cursor-file", cursor).Run(t)), 1<<20)
}

func TestTheDemoSaysThatItsOutputCannotBeWritten(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Skip("this system has no /dev/full")
	}
	defer full.Close()
	demo, tmp := rig.Muster("demo", "--keep"), t.TempDir()
	demo.Env = []string{"TMPDIR=" + tmp}
	var stderr Buffer
	process := startPiped(t, demo, full, &stderr)
	Equal(t, process.wait(t).Error(), "exit status 1")
	Contains(t, stderr.String(), "no space left on device")
	Equal(t, len(Must(os.ReadDir(tmp))), 0)
}
