package membership

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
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
	OnSummary func(Summary, []link.Neighbour)
}

// A full inbox makes the network wait; nothing is dropped.
const inboxSize = 1024

// Actor runs a Machine. One goroutine owns it and starts all slow work in
// others. Its methods are safe for concurrent use.
type Actor struct {
	env       Environment
	machine   *Machine
	preferred addr.Transport
	inbox     chan Event
	dirty     chan struct{}       // tells saveLoop that the address book has changed
	saved     uint64              // the revision of the address book that was last encoded
	tasks     *semaphore.Weighted // limits the work of all Connect calls together

	ctx     context.Context
	cancel  context.CancelFunc
	start   sync.Once
	done    chan struct{}
	wg      sync.WaitGroup
	retired atomic.Bool

	dials         [link.Causes]atomic.Uint64
	lookups       atomic.Uint64
	failedLookups atomic.Uint64
	saveErr       atomic.Pointer[error]
}

// NewActor returns an actor that takes events at once, and acts after Start.
func NewActor(cfg Config, env Environment) *Actor {
	random := rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	a := &Actor{
		env:       env,
		preferred: cfg.Transport,
		machine:   New(cfg, env.Book, time.Now(), random),
		inbox:     make(chan Event, inboxSize),
		dirty:     make(chan struct{}, 1),
		done:      make(chan struct{}),
		saved:     env.Book.Revision(),
		tasks:     semaphore.NewWeighted(maxTasks),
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
func (a *Actor) Retire() { a.retired.Store(true) }

// Close stops the actor, and saves the address book.
func (a *Actor) Close() error {
	a.cancel()
	// If the actor never started, run is not there to close done.
	a.start.Do(func() { close(a.done) })
	a.wg.Wait()
	return a.save(a.encode())
}

func (a *Actor) run() {
	defer close(a.done)
	timer := time.NewTimer(0)
	defer timer.Stop()
	var events []Event
	// No real summary equals this one, so the first is always reported.
	reported := Summary{Connected: -1}
	var reportedNeighbours []link.Neighbour
	for {
		events = events[:0]
		select {
		case <-a.ctx.Done():
			return
		case <-timer.C:
		case e := <-a.inbox:
			events = append(events, e)
		}
		// Each step plans anew, so one step takes all the events that are waiting.
		for range len(a.inbox) {
			events = append(events, <-a.inbox)
		}

		for _, action := range a.machine.Step(time.Now(), events...) {
			a.perform(action)
		}
		summary, neighbours := a.machine.Summary(), a.machine.Neighbours()
		if summary != reported || !slices.Equal(neighbours, reportedNeighbours) {
			reported, reportedNeighbours = summary, neighbours
			a.env.OnSummary(summary, neighbours)
		}
		a.answerQuestions(events)
		clear(events)
		a.requestSave()
		timer.Reset(time.Until(a.machine.Wake()))
	}
}

// answerQuestions runs after the step, so that each question sees a settled state.
func (a *Actor) answerQuestions(events []Event) {
	for _, e := range events {
		if q, ok := e.(question); ok {
			q.ask(a.machine)
			close(q.answered)
		}
	}
}

func (a *Actor) perform(action Action) {
	switch action := action.(type) {
	case Log:
		a.env.Logger.LogAttrs(a.ctx, action.Level, action.Message, action.Attrs...)
	case Change:
		if !a.retired.Load() {
			a.env.OnChange(action)
		}
	case HangUp:
		a.spawn(func() { a.env.Network.HangUp(action.ID, action.Force) })
	case Report:
		a.spawn(func() { a.env.Network.Report(action.ID, action.Addr, action.Problem) })
	case Resolve:
		a.spawn(func() {
			progress := func(soFar Resolved) { a.Send(Resolving(soFar)) }
			a.Send(a.resolve(a.ctx, action.Seed, progress))
		})
	case Dial:
		a.spawn(func() {
			vet := func(id peer.ID) error { return a.Vet(id, action.Addr) }
			outcome := a.dial(a.ctx, action.Addr, action.NewPort, vet)
			a.Send(Dialed{Addr: action.Addr, Outcome: outcome})
		})
	}
}

// spawn runs work in a goroutine that Close waits for, unless the node is leaving.
func (a *Actor) spawn(work func()) {
	if !a.retired.Load() {
		a.wg.Go(work)
	}
}

// dial dials and counts the outcome. A dial that was cancelled is not counted,
// because it says nothing about the network.
func (a *Actor) dial(ctx context.Context, to addr.Addr, newPort bool, vet func(peer.ID) error) link.Outcome {
	outcome := a.env.Network.Dial(ctx, to, newPort, vet)
	if ctx.Err() == nil {
		a.dials[outcome.Cause].Add(1)
	}
	return outcome
}

// resolve looks a seed up and counts the outcome. If that is slow, progress gets
// what has been found so far.
func (a *Actor) resolve(ctx context.Context, s seed.Seed, progress func(Resolved)) Resolved {
	targets, err := a.env.Resolver.Resolve(ctx, s, func(found []seed.Target, waiting error) {
		progress(Resolved{Seed: s.Text, Targets: found, Err: waiting.Error()})
	})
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

// question is the event behind Ask. It goes through the inbox so that it keeps
// its place among the other events.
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
	Dials                  [link.Causes]uint64 // by cause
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
