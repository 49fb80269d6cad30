package muster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/roster"
)

const (
	// spreadOver is how many providers a node connects to for the sake of spreading its calls.
	spreadOver = 16
	// reachFor is how long CallAny tries to connect to one provider, if there are others.
	// One that it could not reach goes to the back for avoidFor.
	reachFor = 2 * time.Second
	avoidFor = 30 * time.Second
	// maxTurns bounds the table of when each provider of each service was last asked.
	maxTurns = 1 << 14
	// maxReplyBytes bounds the replies to one CallAll.
	maxReplyBytes = 32 << 20
)

// Reply is one member's answer to a call.
type Reply struct {
	From peer.ID
	Name string
	Data []byte
	// Err is set, by [Node.CallAll], if that member gave no answer or its handler failed.
	Err error
}

// CallAny sends a request to one of the live members that serve a service, which may be this
// node. Calls are spread over them. It tries another only if the first surely did not act on
// the request, so a handler runs at most once. With no such member, it returns
// [ErrUnknownService] at once. After any other error, the reply says who was asked last.
func (n *Node) CallAny(ctx context.Context, service string, request []byte, filters ...Filter) (Reply, error) {
	providers, err := n.providers(ctx, service, request, filters)
	if err != nil {
		return Reply{}, err
	}
	var reply Reply
	for len(providers) > 0 {
		i := n.turns.pick(service, providers, n.isAtHand, n.summary().Sparse)
		provider := providers[i]
		providers = slices.Delete(providers, i, i+1)

		patience := n.patience()
		if len(providers) > 0 {
			patience = min(patience, reachFor)
		}
		reply = Reply{From: provider.ID, Name: provider.Name}
		reply.Data, err = n.request(ctx, provider.ID, service, request, patience)
		if errors.Is(err, errNotSent) {
			n.turns.avoid(service, provider.ID)
		}
		notActedOn := errors.Is(err, errNotSent) || errors.Is(err, ErrUnknownService) || errors.Is(err, ErrBusy)
		if !notActedOn || ctx.Err() != nil {
			break
		}
	}
	if err != nil {
		return reply, fmt.Errorf("asking %q: %w", reply.Name, err)
	}
	return reply, nil
}

// CallAll sends a request to each live member that serves a service, and returns their replies
// by name. It returns when all have answered or ctx ends, so give ctx a deadline: those that
// have not answered then get an Err. With no such member, it returns [ErrUnknownService] at once.
func (n *Node) CallAll(ctx context.Context, service string, request []byte, filters ...Filter) ([]Reply, error) {
	providers, err := n.providers(ctx, service, request, filters)
	if err != nil {
		return nil, err
	}
	replies := make([]Reply, len(providers))
	var total atomic.Int64
	var wg sync.WaitGroup
	for i, provider := range providers {
		wg.Go(func() {
			data, err := n.request(ctx, provider.ID, service, request, n.patience())
			if len(data) > 0 && total.Add(int64(len(data))) > maxReplyBytes {
				data = nil
				err = fmt.Errorf("%w: it answered, but the replies have over %d MiB in all; ask fewer members at once", ErrTooLarge, maxReplyBytes>>20)
			}
			replies[i] = Reply{From: provider.ID, Name: provider.Name, Data: data, Err: err}
		})
	}
	wg.Wait()
	slices.SortStableFunc(replies, func(a, b Reply) int { return cmp.Compare(a.Name, b.Name) })
	return replies, nil
}

// providers checks a call, and returns the members that it can go to.
func (n *Node) providers(ctx context.Context, service string, request []byte, filters []Filter) ([]roster.Member, error) {
	if err := n.checkRequest(service, request); err != nil {
		return nil, err
	}
	// Just after the start, the member list may still be on its way.
	if err := n.directory.AwaitLoaded(ctx); err != nil {
		return nil, fromDirectory(err)
	}
	serves := WithService(service)
	providers := slices.DeleteFunc(n.directory.Members(), func(m roster.Member) bool {
		return m.State != roster.Alive || service == "" || !serves.passes(m) || !passAll(m, filters)
	})
	if len(providers) > 0 {
		return providers, nil
	}
	if err := n.directory.CheckKnows(); err != nil {
		return nil, err
	}
	var tags []string
	for _, f := range filters {
		if f.isTag {
			tags = append(tags, fmt.Sprintf(" with the tag %.140q", f.key+"="+f.value))
		}
	}
	return nil, fmt.Errorf("%w as %.140q on any live member%s; `muster members` shows who serves what", ErrUnknownService, service, strings.Join(tags, " and"))
}

// isAtHand reports whether a member can be asked with no dial.
func (n *Node) isAtHand(id peer.ID) bool { return id == n.id || n.net.Link(id) != nil }

// turns spreads the calls of CallAny: the provider that was asked longest ago is next.
// A counter would not do, since calls with different filters have different providers.
type turns struct {
	mu    sync.Mutex
	last  map[turn]uint64
	count uint64
	// avoided is until when a provider that could not be reached goes to the back.
	avoided map[turn]time.Time
}

type turn struct {
	service  string
	provider peer.ID
}

// pick returns the index of the provider whose turn it is.
func (t *turns) pick(service string, providers []roster.Member, isAtHand func(peer.ID) bool, sparse bool) int {
	atHand := make([]bool, len(providers))
	connected := 0
	for i, p := range providers {
		atHand[i] = isAtHand(p.ID)
		if atHand[i] {
			connected++
		}
	}
	// In a full mesh, a provider that is not connected has most likely just died.
	mayDial := sparse && connected < spreadOver

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.last == nil || len(t.last) >= maxTurns {
		t.last = map[turn]uint64{}
		t.avoided = map[turn]time.Time{}
	}
	now := time.Now()
	isLastResort := func(i int) bool {
		return !atHand[i] && (!mayDial || now.Before(t.avoided[turn{service, providers[i].ID}]))
	}
	// Starting at random keeps many new callers from all asking the same provider first.
	order := rand.Perm(len(providers))
	if usual := slices.DeleteFunc(slices.Clone(order), isLastResort); len(usual) > 0 {
		order = usual
	}
	next := slices.MinFunc(order, func(a, b int) int {
		return cmp.Compare(t.last[turn{service, providers[a].ID}], t.last[turn{service, providers[b].ID}])
	})
	t.count++
	t.last[turn{service, providers[next].ID}] = t.count
	return next
}

func (t *turns) avoid(service string, provider peer.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.avoided[turn{service, provider}] = time.Now().Add(avoidFor)
}
