// Package sched is how the topics and the directory get the time, start goroutines and
// wait. The simulator brings a Scheduler of its own, which runs one goroutine at a time in
// virtual time, so that a seed replays a run of the real code exactly.
//
// That works only if the code blocks nowhere else than in a Scheduler, a disk or
// a connection, and holds no lock while it does. The simulator checks both: it
// would stop for good. The package imports nothing else of Muster's.
package sched

import (
	"context"
	"math/rand/v2"
	"time"
)

// Scheduler is a clock, a source of randomness, and a way to run goroutines.
type Scheduler interface {
	Now() time.Time
	Random() uint64
	Go(f func())
	// AfterFunc runs f in a goroutine of its own after d.
	AfterFunc(d time.Duration, f func()) Timer
	// Wait blocks until it can receive from ready, ctx ends or the deadline
	// comes, and reports whether it received. A zero deadline never comes.
	Wait(ctx context.Context, ready <-chan struct{}, deadline time.Time) bool
}

// Timer is what [time.AfterFunc] returns.
type Timer interface {
	Reset(d time.Duration) bool
	Stop() bool
}

// Real is the Scheduler of a running node.
type Real struct{}

// Now implements Scheduler.
func (Real) Now() time.Time { return time.Now() }

// Random implements Scheduler.
func (Real) Random() uint64 { return rand.Uint64() }

// Go implements Scheduler.
func (Real) Go(f func()) { go f() }

// AfterFunc implements Scheduler.
func (Real) AfterFunc(d time.Duration, f func()) Timer { return time.AfterFunc(d, f) }

// Wait implements Scheduler.
func (Real) Wait(ctx context.Context, ready <-chan struct{}, deadline time.Time) bool {
	var expired <-chan time.Time
	if !deadline.IsZero() {
		timer := time.NewTimer(time.Until(deadline))
		defer timer.Stop()
		expired = timer.C
	}
	select {
	case <-ready:
		return true
	case <-ctx.Done():
		return false
	case <-expired:
		return false
	}
}
