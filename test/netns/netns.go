//go:build linux

// Package netns gives tests hosts and networks of their own. The whole test
// process moves into new network, mount and PID namespaces, so there is no route
// out, and all that it makes ends with it, however it ends. It needs root.
package netns

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/muster/muster/internal/testkit"
)

const insideVariable = "NETNS_INSIDE"

// Isolate runs the tests in new namespaces, and returns their exit code. It calls
// prepare first, while the outside world is still in reach.
func Isolate(m *testing.M, prepare func() error) int {
	var err error
	switch {
	case os.Getenv(insideVariable) != "":
		if err = furnish(); err == nil {
			return m.Run()
		}
	case os.Geteuid() != 0:
		err = fmt.Errorf("these tests make network namespaces, and need root")
	default:
		if err = prepare(); err != nil {
			break
		}
		// A shell is process 1, to reap what the daemons leave behind.
		inner := exec.Command("sh", append([]string{"-c", `"$@"; exit $?`, "sh"}, os.Args...)...)
		inner.Env, inner.Stdout, inner.Stderr = append(os.Environ(), insideVariable+"=1"), os.Stdout, os.Stderr
		inner.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
		err = runGuarded(inner)
		if err == nil {
			return 0
		}
	}
	fmt.Println(err)
	return 1
}

func furnish() error {
	// The guard acts when its pipe closes, so no node may keep the pipe open.
	syscall.CloseOnExec(guardDescriptor)
	out, err := exec.Command("sh", "-ec", "mount -t proc proc /proc; mount -t tmpfs tmpfs /run; ip link set lo up").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s%w", out, err)
	}
	return nil
}

var serial atomic.Int32

func ip(t testing.TB, format string, args ...any) {
	t.Helper()
	Cmd("ip", "-batch", "-").Fed(fmt.Sprintf(format, args...)).Run(t)
}

// Host is a network namespace.
type Host struct {
	name string
	t    testing.TB
}

// NewHost makes a host with only loopback.
func NewHost(t testing.TB) *Host {
	t.Helper()
	h := &Host{fmt.Sprint("h", serial.Add(1)), t}
	ip(t, "netns add %s", h.name)
	t.Cleanup(func() { _ = exec.Command("ip", "netns", "delete", h.name).Run() })
	h.Shell("ip link set lo up")
	return h
}

func (h *Host) path() string { return "/run/netns/" + h.name }

// Cmd returns a command that runs on the host.
func (h *Host) Cmd(args ...string) Command { return Cmd("nsenter", "--net="+h.path()).With(args...) }

// Shell runs a script on the host.
func (h *Host) Shell(format string, args ...any) string {
	h.t.Helper()
	return h.Cmd("sh", "-ec", fmt.Sprintf(format, args...)).Run(h.t)
}

// Rules replaces the host's nftables rules.
func (h *Host) Rules(format string, args ...any) {
	h.t.Helper()
	h.Cmd("nft", "-f", "-").Fed("flush ruleset\n" + fmt.Sprintf(format, args...) + "\n").Run(h.t)
}

// Drop makes the host drop the incoming packets that any of the nftables
// expressions matches, and no others. Loopback is spared.
func (h *Host) Drop(matches ...string) {
	h.t.Helper()
	rules := "iifname lo accept\n"
	for _, match := range matches {
		rules += match + " drop\n"
	}
	h.Rules("table inet faults {\nchain in {\ntype filter hook input priority 0\n%s}\n}", rules)
}

// Do runs f with the sockets that it makes, on its own goroutine, on the host.
func (h *Host) Do(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		there, err := os.Open(h.path())
		if err == nil {
			defer there.Close()
			if err = unix.Setns(int(there.Fd()), unix.CLONE_NEWNET); err == nil {
				err = f()
			}
		}
		// A thread that ends takes the children that it started with it.
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// Dial dials from the host.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// LAN is a switch.
type LAN struct{ *Host }

// NewLAN makes a switch, which is itself a host with the given address and prefix.
func NewLAN(t testing.TB, address string) LAN {
	t.Helper()
	l := LAN{NewHost(t)}
	l.Shell("ip link add lan type bridge mcast_snooping 0; ip address add %s dev lan; ip link set lan up", address)
	return l
}

// Plug connects a new interface of a host to the switch.
func (l LAN) Plug(h *Host, device, address string) {
	l.t.Helper()
	port := fmt.Sprint("p", serial.Add(1))
	ip(l.t, "link add %s netns %s type veth peer name %s netns %s", port, l.name, device, h.name)
	l.Shell("ip link set %s master lan up", port)
	// An IPv6 address is otherwise unusable for its first second.
	options := ""
	if strings.Contains(address, ":") {
		options = "nodad"
	}
	h.Shell("ip address add %s dev %s %s; ip link set %[2]s up", address, device, options)
}
