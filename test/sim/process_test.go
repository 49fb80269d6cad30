package sim

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/muster/muster/internal/sched"
)

// process is the scheduler of one run of one node. Its goroutines are coroutines,
// and only one in the whole world runs at a time. So if the real code ever waited
// with a lock held, the next one to want that lock would hang the simulator.
type process struct {
	*world
	waiting []*goroutine
	running *goroutine
	stirred bool
	dead    bool // it has been killed, and only winds down
}

type goroutine struct {
	resume func() (struct{}, bool)
	yield  func(struct{}) bool

	// What it waits for; nothing, if it has not begun or was parked.
	ctx      context.Context
	ready    <-chan struct{}
	deadline time.Time
	received bool
	alarm    time.Time // the earliest in the world's queue for it
}

func (p *process) Now() time.Time { return p.now }
func (p *process) Random() uint64 { return p.rand.Uint64() }

func (p *process) Go(f func()) {
	g := new(goroutine)
	g.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
		g.yield = yield
		f()
	})
	p.waiting = append(p.waiting, g)
	p.stir()
}

func (p *process) Wait(ctx context.Context, ready <-chan struct{}, deadline time.Time) bool {
	g := p.running
	g.ctx, g.ready, g.deadline, g.received = ctx, ready, deadline, false
	if !deadline.IsZero() {
		p.setAlarm(g)
	}
	p.waiting = append(p.waiting, g)
	g.yield(struct{}{})
	return g.received
}

// setAlarm sees to it that a goroutine is woken at its deadline. Most waits end before
// theirs, so one alarm serves many, or the queue would be full of idle ones.
func (p *process) setAlarm(g *goroutine) {
	at := g.deadline
	if !g.alarm.IsZero() && !at.Before(g.alarm) {
		return
	}
	g.alarm = at
	p.at(at, func() {
		if !g.alarm.Equal(at) {
			return
		}
		g.alarm = time.Time{}
		if g.deadline.After(p.now) {
			p.setAlarm(g)
		} else {
			p.stir()
		}
	})
}

func (p *process) sleep(d time.Duration) { p.Wait(context.Background(), nil, p.now.Add(d)) }

// stir says that something has happened which a goroutine may be waiting for.
func (p *process) stir() {
	if p.stirred {
		return
	}
	p.stirred = true
	if p.lag == 0 {
		p.world.stirred = append(p.world.stirred, p)
		return
	}
	p.after(p.lag, func() { p.world.stirred = append(p.world.stirred, p) })
}

// park takes the running goroutine out of those that are polled, until it is given to resume.
func (p *process) park(parked **goroutine) {
	g := p.running
	g.ctx = nil
	*parked = g
	g.yield(struct{}{})
}

func (p *process) resume(parked **goroutine) {
	if *parked != nil {
		p.waiting = append(p.waiting, *parked)
		*parked = nil
		p.stir()
	}
}

func (g *goroutine) canRun(now time.Time) bool {
	if g.ctx == nil {
		return true
	}
	select {
	case <-g.ready:
		g.received = true
		return true
	default:
		return g.ctx.Err() != nil || !g.deadline.IsZero() && !now.Before(g.deadline)
	}
}

// runGoroutines runs them, in a random order, until all of them wait.
func (w *world) runGoroutines() {
	for len(w.stirred) > 0 {
		p := w.stirred[0]
		w.stirred = w.stirred[1:]
		for switches := 0; p.runOne() && w.err == nil; switches++ {
			if switches == 1e6 {
				w.fail("a node is spinning")
			}
		}
		p.stirred = false
	}
}

func (p *process) runOne() bool {
	count := len(p.waiting)
	first := p.rand.IntN(max(count, 1))
	for i := range count {
		at := (first + i) % count
		if g := p.waiting[at]; g.canRun(p.now) {
			p.waiting = slices.Delete(p.waiting, at, at+1)
			p.running = g
			g.resume()
			return true
		}
	}
	return false
}

type alarm struct {
	*process
	f       func()
	setting int // counts the calls, so that an older one does not go off
}

func (p *process) AfterFunc(d time.Duration, f func()) sched.Timer {
	a := &alarm{process: p, f: f}
	a.Reset(d)
	return a
}

func (a *alarm) Reset(d time.Duration) bool {
	a.setting++
	setting := a.setting
	a.after(d, func() {
		if a.setting == setting {
			a.Go(a.f)
		}
	})
	return true
}

func (a *alarm) Stop() bool {
	a.setting++
	return true
}

// withTimeout is context.WithTimeout in virtual time.
func (p *process) withTimeout(ctx context.Context, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	p.after(d, func() {
		cancel()
		p.stir()
	})
	return ctx
}
