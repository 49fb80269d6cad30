// Package nodeproc runs `muster run` as a child process, for the demo and the
// tests. Of Muster's packages it imports child and client.
package nodeproc

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/demo/child"
)

// Node is a node that can be started again and again. Its methods that start or
// stop it are for one goroutine.
type Node struct {
	Name    string
	Command []string // the binary, and its arguments
	Env     []string
	API     *client.Client

	cmd    *exec.Cmd
	exited chan struct{}

	mu  sync.Mutex
	log []byte
}

const maxLog = 1 << 20

// Write keeps the end of the node's output.
func (n *Node) Write(p []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.log = append(n.log, p...)
	n.log = n.log[max(len(n.log)-maxLog, 0):]
	return len(p), nil
}

// Log returns the end of the output of all its runs.
func (n *Node) Log() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return string(n.log)
}

// Launch starts the process, and does not wait for it.
func (n *Node) Launch() error {
	cmd := exec.Command(n.Command[0], n.Command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = append(child.Environ(), n.Env...), n, n, child.DieWithParent()
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	n.cmd, n.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // Stop reads the state
		close(exited)
	}()
	return nil
}

// Start starts the process, and waits for its API.
func (n *Node) Start(ctx context.Context) error {
	if err := n.Launch(); err != nil {
		return err
	}
	return n.Await(ctx, func() error {
		_, err := n.API.Get(ctx, "/healthz")
		return err
	})
}

// Await waits until check passes. It fails early if the process ends.
func (n *Node) Await(ctx context.Context, check func() error) error {
	for pause := time.Millisecond; ; pause = min(pause+time.Millisecond, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("%s: %w (%w)", n.Name, err, ctx.Err())
		case <-n.exited:
			log := n.Log()
			return fmt.Errorf("%s ended with %s:\n%s", n.Name, n.cmd.ProcessState, log[max(len(log)-2000, 0):])
		}
	}
}

// AwaitPeers waits until the node is ready and has exactly so many peers.
func (n *Node) AwaitPeers(ctx context.Context, peers int) error {
	return n.Await(ctx, func() error {
		s, err := n.API.Status(ctx)
		if err == nil && (s.Connected != peers || !s.Ready && peers > 0) {
			err = fmt.Errorf("it has %d peers, not %d; ready is %t; the warnings are %v", s.Connected, peers, s.Ready, s.Warnings)
		}
		return err
	})
}

// Pid returns the ID of the running process.
func (n *Node) Pid() int { return n.cmd.Process.Pid }

// Signal signals the process.
func (n *Node) Signal(signal os.Signal) error { return n.cmd.Process.Signal(signal) }

// Stop drains the node, and fails unless it exits 0 within Docker's 10 s.
func (n *Node) Stop() error {
	if n.Signal(syscall.SIGTERM) != nil {
		n.Kill() // Windows has no such signal
		return nil
	}
	select {
	case <-n.exited:
	case <-time.After(10 * time.Second):
		n.Kill()
	}
	if !n.cmd.ProcessState.Success() {
		return fmt.Errorf("%s ended with %s", n.Name, n.cmd.ProcessState)
	}
	return nil
}

// Kill ends the process at once, if it runs, and waits for it.
func (n *Node) Kill() {
	if n.cmd != nil {
		_ = n.cmd.Process.Kill()
		<-n.exited
	}
}

// FreePort returns a port that is free for TCP and UDP on each IP address. It
// is below the ports that the system hands out, so none of those can take it
// while a node restarts.
func FreePort(ips ...string) (int, error) {
	var errs []error
	for range 32 {
		port := 10000 + rand.IntN(22000)
		errs = nil
		for _, ip := range ips {
			errs = append(errs, probe(net.JoinHostPort(ip, strconv.Itoa(port))))
		}
		if errors.Join(errs...) == nil {
			if _, taken := given.LoadOrStore(port, true); !taken {
				return port, nil
			}
		}
	}
	return 0, fmt.Errorf("no port is free: %w", errors.Join(errs...))
}

var given sync.Map

func probe(address string) error {
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	return udp.Close()
}
