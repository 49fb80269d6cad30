//go:build swarm && linux

package swarm

import (
	"context"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	swarmtypes "github.com/moby/moby/api/types/swarm"
	docker "github.com/moby/moby/client"

	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/daemon/swarm"
	"github.com/muster/muster/internal/demo/traffic"
	. "github.com/muster/muster/internal/testkit"
)

// apis returns a client for each node that finds its current task, by its
// address on its host's own bridge.
func (c cluster) apis(t *testing.T, nodes []swarm.Member) (apis []*client.Client) {
	for _, n := range nodes {
		e, _ := c.container(t, n)
		api := client.New(n.Service+":4080", token)
		api.Transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
			ip, err := e.bridgeAddress(ctx, n.Service)
			if err != nil {
				time.Sleep(100 * time.Millisecond)
				return nil, err
			}
			ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
			defer cancel()
			return e.Dial(ctx, network, ip+":4080")
		}
		apis = append(apis, api)
	}
	return apis
}

// requireNoLoss ends the traffic, and fails if a message was lost, repeated or out of order.
func requireNoLoss(t *testing.T, flow *traffic.Traffic) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), slow)
	defer cancel()
	tally, err := flow.Finish(ctx)
	Check(t, err)
	t.Log(tally)
}

// watchDown returns a function that ends the watch, and gives the most nodes that were
// ever unready at once.
//
// A round of probes is no snapshot: one may have to ask a busy engine for the node's
// address, and so end seconds after another, or run out of time on a node that is well.
// So a node counts only once it has failed two rounds in a row.
func watchDown(t *testing.T, apis []*client.Client) func() int {
	ctx, stop := context.WithCancel(t.Context())
	result := make(chan int, 1)
	go func() {
		most := 0
		before := make([]error, len(apis))
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			now := probeAll(t.Context(), apis)
			var down []error
			for i, err := range now {
				if err != nil && before[i] != nil {
					down = append(down, err)
				}
			}
			if len(down) > 1 && ctx.Err() == nil {
				t.Logf("unready at once: %q", down)
			}
			most = max(most, len(down))
			before = now
		}
		result <- most
	}()
	return func() int {
		stop()
		return <-result
	}
}

// probeAll returns, for each node, why it is not ready.
func probeAll(ctx context.Context, apis []*client.Client) []error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	errs := make([]error, len(apis))
	var wg sync.WaitGroup
	for i, api := range apis {
		wg.Go(func() { _, errs[i] = api.Get(ctx, "/readyz") })
	}
	wg.Wait()
	return errs
}

// watchTasks returns a function that ends the watch, and gives the most of a stack's
// tasks that were ever not running at once. It asks the manager, and not the product.
func (c cluster) watchTasks(t *testing.T, stack string, total int) func() int {
	ctx, stop := context.WithCancel(t.Context())
	result := make(chan int, 1)
	go func() {
		api := c.api()
		defer api.Close()
		most := 0
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			list, err := api.TaskList(ctx, docker.TaskListOptions{Filters: docker.Filters{}.Add("label", "com.docker.stack.namespace="+stack)})
			if err != nil {
				continue
			}
			running := map[string]bool{}
			for _, task := range list.Items {
				if task.DesiredState == swarmtypes.TaskStateRunning && task.Status.State == swarmtypes.TaskStateRunning {
					running[fmt.Sprint(task.ServiceID, task.Slot, task.NodeID)] = true
				}
			}
			most = max(most, total-len(running))
		}
		result <- most
	}()
	return func() int {
		stop()
		return <-result
	}
}
