package membership

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/seed"
)

// Network carries out a Machine's actions.
type Network interface {
	Dial(ctx context.Context, a addr.Addr, newPort bool, vet func(peer.ID) error) link.Outcome
	Find(ctx context.Context, id peer.ID) ([]addr.Addr, error)
	HangUp(id peer.ID, force bool)
	Report(id peer.ID, a addr.Addr, problem string)
}

// Environment is what an Actor runs in.
type Environment struct {
	Network  Network
	Resolver *seed.Resolver
	Book     *addrbook.Book
	BookPath string
	Logger   *slog.Logger
	// OnChange and OnSummary run on the actor's goroutine, and must not block.
	OnChange  func(Change)
	OnSummary func(Summary)
}

// A full inbox makes the network wait; nothing is dropped.
const inboxSize = 1024

// Actor runs a Machine. One goroutine owns it and starts all slow work in
// others. Its methods are safe for concurrent use.
type Actor struct {
	env     Environment
	machine *Machine
	inbox   chan Event
	dirty   chan struct{}
	saved   uint64
	errands *semaphore.Weighted // of Connect

	ctx    context.Context
	cancel context.CancelFunc
	start  sync.Once
	done   chan struct{}
	wg     sync.WaitGroup
	idle   atomic.Bool

	dials                  [link.Clone + 1]atomic.Uint64
	lookups, failedLookups atomic.Uint64
	saveErr                atomic.Pointer[error]
}

// NewActor returns an actor that takes events at once, and acts after Start.
func NewActor(cfg Config, env Environment) *Actor {
	a := &Actor{
		env:     env,
		machine: New(cfg, env.Book, time.Now(), rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))),
		inbox:   make(chan Event, inboxSize),
		dirty:   make(chan struct{}, 1),
		done:    make(chan struct{}),
		saved:   env.Book.Revision(),
		errands: semaphore.NewWeighted(maxErrands),
	}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	return a
}

// Start starts the goroutine. The network must have reported its addresses.
func (a *Actor) Start() {
	a.start.Do(func() {
		a.wg.Go(a.run)
		a.wg.Go(a.saveLoop)
	})
}

// Retire stops new dials and look-ups, for a node that is leaving.
func (a *Actor) Retire() { a.idle.Store(true) }

// Close stops the actor, and saves the address book.
func (a *Actor) Close() error {
	a.cancel()
	a.start.Do(func() { close(a.done) })
	a.wg.Wait()
	return a.save(a.encode())
}

func (a *Actor) run() {
	defer close(a.done)
	timer := time.NewTimer(0)
	defer timer.Stop()
	var events []Event
	summary := Summary{Connected: -1} // so that the first is news
	for {
		events = events[:0]
		select {
		case <-a.ctx.Done():
			return
		case <-timer.C:
		case e := <-a.inbox:
			events = append(events, e)
		}
		for range len(a.inbox) {
			events = append(events, <-a.inbox)
		}
		for _, action := range a.machine.Step(time.Now(), events...) {
			a.perform(action)
		}
		if s := a.machine.Summary(); s != summary {
			summary = s
			a.env.OnSummary(s)
		}
		// Questions are answered after the plan, so they see a settled state.
		for _, e := range events {
			if q, ok := e.(question); ok {
				q.ask(a.machine)
				close(q.answered)
			}
		}
		clear(events)
		if a.machine.book.Revision() != a.saved {
			select {
			case a.dirty <- struct{}{}:
			default:
			}
		}
		timer.Reset(time.Until(a.machine.Wake()))
	}
}

func (a *Actor) perform(action Action) {
	switch action := action.(type) {
	case Log:
		a.env.Logger.LogAttrs(a.ctx, action.Level, action.Message, action.Attrs...)
	case Change:
		if !a.idle.Load() {
			a.env.OnChange(action)
		}
	case HangUp:
		a.spawn(func() { a.env.Network.HangUp(action.ID, action.Force) })
	case Report:
		a.spawn(func() { a.env.Network.Report(action.ID, action.Addr, action.Problem) })
	case Resolve:
		a.spawn(func() { a.Send(a.resolve(a.ctx, action.Seed)) })
	case Dial:
		a.spawn(func() {
			vet := func(id peer.ID) error { return a.Vet(id, action.Addr) }
			a.Send(Dialed{action.Addr, a.dial(a.ctx, action.Addr, action.NewPort, vet)})
		})
	}
}

func (a *Actor) spawn(work func()) {
	if !a.idle.Load() {
		a.wg.Go(work)
	}
}

func (a *Actor) dial(ctx context.Context, to addr.Addr, newPort bool, vet func(peer.ID) error) link.Outcome {
	outcome := a.env.Network.Dial(ctx, to, newPort, vet)
	if ctx.Err() == nil {
		a.dials[outcome.Cause].Add(1)
	}
	return outcome
}

func (a *Actor) resolve(ctx context.Context, s seed.Seed) Resolved {
	targets, err := a.env.Resolver.Resolve(ctx, s)
	answer := Resolved{Seed: s.Text, Targets: targets}
	if err != nil {
		answer.Err = err.Error()
		a.failedLookups.Add(1)
	} else if !s.Literal() {
		a.lookups.Add(1)
	}
	return answer
}

// Send gives the machine an event.
func (a *Actor) Send(e Event) {
	select {
	case a.inbox <- e:
	case <-a.ctx.Done():
	}
}

type question struct {
	ask      func(*Machine)
	answered chan struct{}
}

func (question) apply(*Machine) {}

// Ask runs f on the actor's goroutine, after every event sent so far. Once the
// actor has stopped, it does nothing.
func (a *Actor) Ask(f func(*Machine)) {
	q := question{f, make(chan struct{})}
	a.Send(q)
	select {
	case <-q.answered:
	case <-a.done:
	}
}

// Counts is what an actor has done since it started.
type Counts struct {
	Dials                  [link.Clone + 1]uint64 // by cause
	Lookups, FailedLookups uint64
	SaveErr                error // of the last save of the address book
}

// Counts returns the actor's counters.
func (a *Actor) Counts() Counts {
	c := Counts{Lookups: a.lookups.Load(), FailedLookups: a.failedLookups.Load()}
	for i := range a.dials {
		c.Dials[i] = a.dials[i].Load()
	}
	if err := a.saveErr.Load(); err != nil {
		c.SaveErr = *err
	}
	return c
}
