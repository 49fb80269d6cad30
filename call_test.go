package muster_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func answer(reply string) muster.Handler {
	return func(context.Context, peer.ID, []byte) ([]byte, error) { return []byte(reply), nil }
}

// providers starts a caller, and then members that answer "price" with their names.
func providers(t *testing.T, count int) (caller *node, rest []*node) {
	nodes := cluster(t, 1+count, func(c *muster.Config) {
		c.Tags = map[string]string{"odd": fmt.Sprint(c.Name[0]%2 == 1)}
		if c.Name != "a" {
			c.Handlers = map[string]muster.Handler{"price": answer(c.Name)}
		}
	})
	Eventually(t, func() error {
		return Expect(len(nodes[0].Members(muster.WithService("price"))) == count, "not all are listed")
	})
	return nodes[0], nodes[1:]
}

func TestCallsAreSpreadWithinEachFilter(t *testing.T) {
	t.Parallel()
	a, _ := providers(t, 4)
	counts := map[string]int{}
	for i := range 40 {
		reply := Must(a.CallAny(Context(t), "price", nil, muster.WithTag("odd", fmt.Sprint(i%2 == 1))))
		Equal(t, reply.From, ID(string(reply.Data)))
		counts[fmt.Sprint(i%2, reply.Name)]++
	}
	Equal(t, fmt.Sprint(counts), "map[0b:10 0d:10 1c:10 1e:10]")

	_, err := a.CallAny(t.Context(), "price", nil, muster.WithTag("odd", "maybe"))
	Is(t, err, muster.ErrUnknownService)
	Contains(t, err.Error(), `"price"`, "odd=maybe")
	_, err = a.CallAll(t.Context(), "cost", nil)
	Is(t, err, muster.ErrUnknownService)
	Equal(t, len(Must(a.CallAll(Context(t), "ping", nil))), 5)
}

func TestNoCallFailsWhileProvidersRestartInTurn(t *testing.T) {
	t.Parallel()
	a, rest := providers(t, 2)
	ctx, cancel := context.WithCancel(Context(t))
	// With many callers, some request is likely to cross a provider's goodbye.
	const callers = 16
	failure := make(chan error, callers)
	var calling sync.RWMutex
	for range callers {
		go func() {
			var err error
			for err == nil && ctx.Err() == nil {
				calling.RLock()
				_, err = a.CallAny(t.Context(), "price", nil)
				calling.RUnlock()
			}
			failure <- err
		}()
	}
	for i := range 6 {
		n := rest[i%2]
		n.stop().start()
		whole(t, append(rest, a)...)
		// A call that is still under way chose its providers while this one was down.
		calling.Lock()
		a.lists(n, fmt.Sprintf("alive %v [price] []", n.cfg.Tags))
		calling.Unlock()
	}
	cancel()
	for range callers {
		Check(t, <-failure)
	}
}

func TestARequestThatMayHaveBeenActedOnGoesToNoOther(t *testing.T) {
	t.Parallel()
	a, rest := providers(t, 2)
	var runs atomic.Int32
	for _, n := range rest {
		n.Handle("price", func(_ context.Context, from peer.ID, request []byte) ([]byte, error) {
			runs.Add(1)
			if string(request) == "break" {
				_ = n.Host().Network().ClosePeer(from)
			}
			return nil, errors.New("no")
		})
	}
	reply, err := a.CallAny(Context(t), "price", nil)
	Is(t, err, muster.ErrServiceFailed)
	Equal(t, reply.From != "", true)
	_, err = a.CallAny(Context(t), "price", []byte("break"))
	Is(t, err, muster.ErrUnreachable)
	Equal(t, runs.Load(), 2)
}

func TestCallAllReturnsWhatItHasByTheDeadline(t *testing.T) {
	t.Parallel()
	a, rest := providers(t, 3)
	release := make(chan struct{})
	defer close(release)
	hang := func(context.Context, peer.ID, []byte) ([]byte, error) {
		<-release
		return nil, nil
	}
	a.Handle("price", hang)
	rest[0].Handle("price", hang)
	rest[1].Handle("price", func(context.Context, peer.ID, []byte) ([]byte, error) { return nil, errors.New("no") })
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	replies := Must(a.CallAll(ctx, "price", nil))
	Equal(t, len(replies), 4)
	Is(t, replies[0].Err, context.DeadlineExceeded)
	Is(t, replies[1].Err, context.DeadlineExceeded)
	Is(t, replies[2].Err, muster.ErrServiceFailed)
	Equal(t, fmt.Sprint(replies[3].Name, string(replies[3].Data), replies[3].Err), "dd<nil>")
}
