// Package store keeps one topic's log on disk: its messages and gaps, in the order
// in which this node delivers them, and the ledger that sums them up. It knows
// nothing of peers. docs/storage.md describes the files.
//
// Every method needs the lock of the topic's Monitor. None holds it across a call
// to the disk, so anything may have changed when a method that says "it releases
// the lock" returns.
//
// An error from the disk is never taken for an answer. It is reported, and the
// work is tried again. Only bytes that were read and are wrong, or a file that is
// not there, count as damage.
//
// Of Muster's packages it imports atomicfile, disk, sched, stream and wire.
package store

//go:generate protoc --go_out=. --go_opt=paths=source_relative state.proto

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/stream"
)

// ErrClosed reports a call to a store that has been closed.
var ErrClosed = errors.New("the log is closed")

// Config is what a Store needs. Its functions are called with the lock held.
type Config struct {
	FS        disk.FS
	Budget    disk.Budget // shared by all logs
	Monitor   *sched.Monitor
	Root      string // the folder that holds the folders of all topics
	Topic     string
	Retention Retention

	// IsCapped, if set, reports whether writes must wait for retention, and not run ahead of it.
	IsCapped func() bool

	// OnChange is called after a flush, retention or damage has changed the ledger.
	OnChange func()
	// OnDamage is told what was found damaged or lost.
	OnDamage func(message string)
	// OnReset is told why the log has got a new ID.
	OnReset func(message string)
	// OnOverflow, if set, is told when size has dropped messages before their time.
	OnOverflow func(Overflow)
	// OnError is told of each error from the disk.
	OnError func(error)
}

// Store is one topic's log.
type Store struct {
	Config
	dir    string
	id     uint64 // random for each log, and part of each cursor
	run    uint64 // random and odd, for each opening
	closed bool

	ledger   stream.Ledger
	segments []*segment // never empty; the last is the active one
	first    uint64     // the offset of the oldest retained entry
	history  []Span     // what lay before first
	keys     keyTable
	tags     tagger
	skips    []*Skip

	appending appending
	flushing  flushing
	trimming  trimming
	saving    saving
	scrubbing scrubbing
	hot       hotBodies

	lookups uint64       // counts them, to tell which segment was used last
	cooled  uint64       // that count at the last Tick
	loaded  sched.Signal // fires when a segment has been loaded
	upkeep  *sched.Worker

	calls    []time.Time // when each call to the disk that is under way began
	failures [operations]error
	failedAt [operations]time.Time
	damaged  uint64
}

// operation is a kind of work on the disk. Each has its own last error, so that
// a read that succeeds does not hide a write that fails.
type operation int

const (
	opWrite operation = iota
	opClose
	opFlush
	opIndex
	opRead
	opSave
	opRemove
	operations
)

// io runs calls to the disk without the lock, and notes how they went.
func (s *Store) io(op operation, call func() error) (err error) {
	began := s.Monitor.Now()
	s.calls = append(s.calls, began)
	s.Monitor.Unlocked(func() {
		s.Budget.Calls.Acquire()
		defer s.Budget.Calls.Release()
		err = call()
	})
	i := slices.Index(s.calls, began)
	s.calls = slices.Delete(s.calls, i, i+1)

	s.failures[op] = err
	if err != nil {
		s.failedAt[op] = s.Monitor.Now()
		s.OnError(err)
	}
	if disk.IsShortOfDescriptors(err) {
		s.appending.shortAt = s.Monitor.Now()
	}
	return err
}

func (s *Store) report(format string, args ...any) { s.OnDamage(fmt.Sprintf(format, args...)) }

// failingFor is how long work that is not tried again counts as failing.
const failingFor = 20 * time.Second

// Health is how the disk is doing.
type Health struct {
	// Failing is the error of some kind of work that has failed lately, and has not
	// succeeded since.
	Failing error
	// SyncFailed is the first error of a sync. Nothing clears it, since a disk
	// that has lost a write cannot be trusted because the next one succeeds.
	SyncFailed error
	// Waiting is for how long the oldest call under way has been waiting.
	Waiting time.Duration
	// Damaged counts the entries that were found damaged.
	Damaged uint64
}

// Health says how the disk is doing.
func (s *Store) Health() Health {
	h := Health{SyncFailed: s.flushing.syncFailed, Damaged: s.damaged}
	for op, err := range s.failures {
		if h.Failing == nil && s.Monitor.Now().Sub(s.failedAt[op]) < failingFor {
			h.Failing = err
		}
	}
	if len(s.calls) > 0 {
		h.Waiting = s.Monitor.Now().Sub(s.calls[0])
	}
	return h
}

// ID is random for each log. It changes if damage makes old cursors unsafe.
func (s *Store) ID() uint64 { return s.id }

// Ledger is how far the log has got with each stream.
func (s *Store) Ledger() stream.View { return &s.ledger }

// Heard reports whether the log ever had a message of a publisher's.
func (s *Store) Heard(publisher peer.ID) bool { return s.ledger.Heard(publisher) }

// First returns the offset of the oldest retained entry.
func (s *Store) First() uint64 { return s.first }

// End returns the offset that the next entry will have.
func (s *Store) End() uint64 { return s.active().end }

func (s *Store) active() *segment { return s.segments[len(s.segments)-1] }

// Tick does what is due about once a second: flushing, retention, and letting go
// of memory and descriptors. elapsed is the time since the last call. own is the
// stream that this node writes, and spoken says whether a peer announces a publisher.
func (s *Store) Tick(elapsed time.Duration, own stream.ID, spoken func(peer.ID) bool) {
	s.ledger.Age(elapsed, own, spoken)
	s.coolUnused()
	s.hot = hotBodies{}

	now := s.Monitor.Now()
	if s.isDirty() && now.Sub(s.flushing.last) >= flushEvery-elapsed/2 {
		s.flushing.due = true
	}
	// A checkpoint within the active segment is what says that the segment exists.
	unrecorded := s.saving.checkpoint <= s.active().name && s.active().name < s.flushing.durable
	if unrecorded || s.saving.isStale(s.flushing.durable) && now.Sub(s.saving.last) >= saveEvery {
		s.saving.due = true
	}
	if s.flushing.due || s.foldable() != nil || s.saving.due || s.trimDue(now) || s.auditDue(now) || s.fileIsIdle(now) {
		s.upkeep.Kick()
	}
}

// keepUp is the work of the upkeep worker. It is the only code that syncs, saves
// or removes files, so those never overlap.
func (s *Store) keepUp() {
	if s.closed {
		return
	}
	now := s.Monitor.Now()
	if s.auditDue(now) {
		s.audit()
	}
	if s.flushing.due || s.trimDue(now) && s.segments[0].end > s.flushing.durable {
		s.flush()
	}
	s.trim()
	if g := s.foldable(); g != nil {
		s.fold(g)
	}
	if s.saving.due {
		s.save()
	}
	s.removeDropped()
	s.trimming.ended.Fire()
	s.closeIdleFile()
}

// Stop makes all work that has not begun fail, and wakes those who wait.
func (s *Store) Stop() {
	s.closed = true
	s.flushing.ended.Fire()
	s.saving.ended.Fire()
	s.trimming.ended.Fire()
}

// Close makes the log survive a power cut, and closes it. It comes after Stop,
// once every other call has returned. If asked, it also saves a checkpoint, which
// lets more kinds of damage be repaired. It releases the lock.
func (s *Store) Close(checkpoint bool) error {
	s.releaseFile()
	if err := s.flush(); err != nil || !checkpoint {
		return err
	}
	// The messages are safe without the state, so a full disk does not fail a stop.
	if s.saving.due || s.saving.isStale(s.flushing.durable) || s.first > 0 {
		s.save()
	}
	s.removeDropped()
	return nil
}

// Remove is Close for a log that is to be deleted.
func (s *Store) Remove() error {
	s.releaseFile()
	return s.io(opRemove, func() error { return Remove(s.FS, s.Root, s.Topic) })
}
