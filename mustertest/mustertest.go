// Package mustertest runs a cluster inside a test. Its nodes are real, with real folders and real
// TCP connections on loopback, and reach nothing but each other.
//
//	cluster := mustertest.Start(t, 3)
//	cluster.Split(2)
//	cluster.Node(0).Publish(ctx, "orders", []byte("tea"))
//	cluster.Heal()
//	cluster.Restart(2)
//
// Nodes are numbered from 0. Each call returns once the nodes have settled, and fails the test if
// they do not. So call them from the test's own goroutine; only [Cluster.Node] is safe in others.
package mustertest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster/muster"
)

const (
	// maxNodes is the largest cluster in which each node connects to every other.
	maxNodes = 64
	// settleFor is far above what it takes, so that a busy machine fails no test.
	settleFor = time.Minute
)

// Cluster is the nodes of one test. They stop when it ends.
type Cluster struct {
	t       testing.TB
	network *network
	configs []muster.Config
	nodes   []atomic.Pointer[muster.Node]
}

// Start starts up to 64 nodes, named node0, node1 and so on, and waits until all are ready and know
// each other. Each configure may change a node's Config, but for Listen and Seeds.
func Start(t testing.TB, size int, configure ...func(node int, cfg *muster.Config)) *Cluster {
	t.Helper()
	if size < 1 || size > maxNodes {
		t.Fatalf("mustertest: a cluster of %d nodes; give from 1 to %d", size, maxNodes)
	}
	c := &Cluster{t: t, network: newNetwork(size), nodes: make([]atomic.Pointer[muster.Node], size)}
	secret := []byte(rand.Text())
	for i := range size {
		name := fmt.Sprint("node", i)
		cfg := muster.Config{
			Name: name, DataDir: t.TempDir(), Secrets: [][]byte{secret}, MinPeers: -1,
			Logger: slog.New(slog.NewTextHandler(t.Output(), nil)).With("node", name),
		}
		for _, change := range configure {
			change(i, &cfg)
		}
		c.network.attach(i, &cfg)
		c.configs = append(c.configs, cfg)
	}
	// This comes after the folders, so that it runs before they are removed.
	t.Cleanup(c.stopAll)
	for i := range size {
		c.start(i)
	}
	c.settle(true)
	return c
}

// Node returns a node. After a restart it is a new one, with the same ID and the same folder.
// While it is stopped, it is the closed one.
func (c *Cluster) Node(node int) *muster.Node { return c.nodes[node].Load() }

// Stop drains and stops a node, as an upgrade does.
func (c *Cluster) Stop(node int) {
	c.t.Helper()
	c.stop(node)
	c.settle(false)
}

// Restart stops a node if it runs, starts it again, and waits until it has caught up.
func (c *Cluster) Restart(node int) {
	c.t.Helper()
	c.stop(node)
	c.start(node)
	c.settle(true)
}

// Split cuts some nodes off from all the others. They still reach each other.
func (c *Cluster) Split(nodes ...int) {
	c.t.Helper()
	for _, node := range nodes {
		c.checkNumber(node)
	}
	c.network.split(nodes)
	c.settle(false)
}

// Heal ends every split, and waits until the nodes have each other's messages.
func (c *Cluster) Heal() {
	c.t.Helper()
	c.network.heal()
	c.settle(true)
}

func (c *Cluster) checkNumber(node int) {
	c.t.Helper()
	if node < 0 || node >= len(c.nodes) {
		c.t.Fatalf("mustertest: there is no node %d; they are numbered from 0 to %d", node, len(c.nodes)-1)
	}
}

func (c *Cluster) start(node int) {
	c.t.Helper()
	err := c.network.bringUp(node, func() (address string, err error) {
		started, err := muster.Start(c.t.Context(), c.configs[node])
		if err != nil {
			return "", err
		}
		c.nodes[node].Store(started)
		return started.Addresses()[0], nil
	})
	if err != nil {
		c.t.Fatalf("mustertest: node %d does not start: %v", node, err)
	}
}

func (c *Cluster) stop(node int) {
	c.t.Helper()
	c.checkNumber(node)
	if running := c.Node(node); running != nil {
		if err := running.Close(); err != nil {
			c.t.Errorf("mustertest: node %d did not stop cleanly: %v", node, err)
		}
	}
	c.network.takeDown(node)
}

func (c *Cluster) stopAll() {
	// With no peers left, no node waits to hand anything over.
	for node := range c.nodes {
		c.network.split([]int{node})
	}
	for node := range c.nodes {
		c.stop(node)
	}
}

// settle waits until each node knows just whom it can reach, and with caughtUp, until it has their messages.
func (c *Cluster) settle(caughtUp bool) {
	c.t.Helper()
	deadline := time.Now().Add(settleFor)
	for node := range c.nodes {
		for {
			err := c.checkSettled(node, caughtUp)
			if err == nil {
				break
			}
			if time.Now().After(deadline) {
				c.t.Fatalf("mustertest: after %s, node %d %v; its warnings are %v", settleFor, node, err, c.Node(node).Status().Warnings)
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func (c *Cluster) checkSettled(node int, caughtUp bool) error {
	inReach := c.network.inReachOf(node)
	if len(inReach) == 0 {
		return nil // it is stopped
	}
	status := c.Node(node).Status()
	alive := slices.DeleteFunc(c.Node(node).Members(), func(m muster.Member) bool { return m.State != "alive" })
	switch {
	case status.Connected != len(inReach)-1:
		return fmt.Errorf("has %d peers, and not %d", status.Connected, len(inReach)-1)
	case len(alive) != len(inReach):
		return fmt.Errorf("lists %d members as alive, and not %d", len(alive), len(inReach))
	case !caughtUp:
		return nil
	case !status.Ready:
		return fmt.Errorf("is not ready: %s", status.NotReady)
	}
	return checkCaughtUp(c.t.Context(), c.Node(node), status)
}

// checkCaughtUp is needed beside readiness, which a node does not lose when a split heals.
func checkCaughtUp(ctx context.Context, node *muster.Node, status muster.Status) error {
	ctx, cancel := context.WithTimeout(ctx, settleFor)
	defer cancel()
	for _, topic := range status.Topics {
		// To find the end, the node asks its peers what they have, and fetches that.
		_, err := node.NewReader(ctx, topic.Name, muster.IfFollowed(), muster.UntilEnd())
		if errors.Is(err, muster.ErrNotReady) || errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("is behind: %w", err)
		}
	}
	return nil
}
