package topic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/catchup"
	"github.com/muster/muster/internal/topics/msglog"
	"github.com/muster/muster/internal/topics/stream"
)

// headsPause, for each follower, is how long changed heads wait to be sent. So
// a node sends about as many such frames a second in any size of cluster.
const headsPause = 25 * time.Millisecond

// Topic is one followed topic.
type Topic struct {
	engine *Engine
	name   string
	plain  bool
	writer writer
	pacer  pacer
	chores sync.Mutex // held while files are removed behind the log's back

	mu      sync.Mutex
	log     *msglog.Log
	machine *catchup.Machine
	feeds   map[catchup.Source]*feed
	own     stream.ID // its epoch is 0 until this run publishes
	before  stream.ID // the epoch before that
	lost    map[uint64]bool
	err     error // why it is closed
	stats   Stats

	grown, heard, sent signal
	confirming         int // callers that wait on peers' heads
	stepTimer          *time.Timer
	headsTimer         *time.Timer
	headsArmed         bool
}

// signal wakes whoever waits for a change. It is guarded by the topic's lock.
type signal struct{ ch chan struct{} }

func (s *signal) fire() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// await lets go of the lock until s fires or ctx ends. It fails if ctx has ended
// or the topic is closed.
func (t *Topic) await(ctx context.Context, s *signal) error {
	if t.err != nil {
		return t.err
	}
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	fired := s.ch
	t.mu.Unlock()
	defer t.mu.Lock()
	select {
	case <-fired:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func newTopic(e *Engine, name string, log *msglog.Log, plain bool) *Topic {
	t := &Topic{
		engine: e, name: name, plain: plain, log: log, own: stream.ID{Publisher: e.cfg.Self},
		feeds: map[catchup.Source]*feed{}, lost: map[uint64]bool{},
	}
	t.machine = catchup.New(&log.Ledger, t.proves)
	t.stepTimer = t.timer(t.step)
	t.headsTimer = t.timer(func() {
		t.headsArmed = false
		t.announce()
	})
	return t
}

// timer returns a stopped timer that runs f with the lock held.
func (t *Topic) timer(f func()) *time.Timer {
	timer := time.AfterFunc(time.Hour, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.err == nil {
			f()
		}
	})
	timer.Stop()
	return timer
}

// Name returns the topic's name.
func (t *Topic) Name() string { return t.name }

func (t *Topic) close(why error, closeLog func(*msglog.Log) error) error {
	t.chores.Lock()
	defer t.chores.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return nil
	}
	t.err = why
	t.stepTimer.Stop()
	t.headsTimer.Stop()
	t.grown.fire()
	t.heard.fire()
	t.sent.fire()
	return closeLog(t.log)
}

func (t *Topic) proves(id stream.ID, raw []byte) uint64 {
	seal, err := batch.DecodeSeal(raw)
	if err != nil || seal.Topic != t.name || seal.Verify() != nil || seal.Stream.Publisher != id.Publisher {
		return 0
	}
	switch id.Epoch {
	case seal.Stream.Epoch:
		return seal.Last
	case seal.PreviousEpoch:
		return seal.PreviousLast
	}
	return 0
}

// step does what catch-up has due. It and the methods below need the lock.
func (t *Topic) step() {
	now := time.Now()
	t.machine.SetAbsent(t.engine.absent.Load() || !t.answered())
	for source, f := range t.feeds {
		t.machine.Busy(source, f.session.lastBulk())
	}
	for _, action := range t.machine.Step(now) {
		switch action := action.(type) {
		case catchup.Want:
			t.feeds[action.Source].want(action)
		case catchup.Fetch:
			t.feeds[action.Source].fetch(action)
		case catchup.Gap:
			if t.storeGap(now, action) != nil {
				t.machine.Refused(now, action.Stream)
			}
		case catchup.Lost:
			t.giveUp(action)
		}
	}
	if wake := t.machine.Wake(); !wake.IsZero() {
		t.stepTimer.Reset(wake.Sub(now))
	}
	t.engine.cfg.OnProgress()
}

func (t *Topic) storeGap(now time.Time, gap catchup.Gap) error {
	// What went before a node first followed a publisher is no loss of its own.
	known := t.log.Ledger.Last(gap.Stream) > 0 || t.log.Ledger.Heard(gap.Stream.Publisher)
	if err := t.store(now, msglog.Gap, gap.Stream, gap.Range, gap.Seal, gap.Seal, msglog.Notes{}); err != nil {
		return err
	}
	t.stats.Gaps++
	t.stats.Missed += gap.Last - gap.First + 1
	if known {
		t.engine.cfg.OnTrouble(TroubleGap, fmt.Sprintf("topic %s: messages %d to %d from %s are held by no node in reach",
			t.name, gap.First, gap.Last, gap.Stream.Publisher))
	}
	return nil
}

// store appends to the log, and wakes whoever waits for it.
func (t *Topic) store(now time.Time, kind msglog.Kind, id stream.ID, r stream.Range, body, seal []byte, notes msglog.Notes) error {
	if t.err != nil {
		return t.err
	}
	first := t.log.Ledger.Last(id) == 0
	if err := t.log.Append(now, kind, id, r, body, seal, notes); err != nil {
		t.stats.WriteErr = storageError(err)
		return t.stats.WriteErr
	}
	t.stats.WriteErr = nil
	for _, f := range t.feeds {
		f.offer(id)
	}
	t.grown.fire()
	// Nobody can ask for a stream before they have heard of it.
	if first {
		t.announce()
	} else {
		t.announceSoon()
	}
	if t.log.Over() {
		select {
		case t.engine.trim <- struct{}{}:
		default:
		}
	}
	return nil
}

func storageError(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("%w: the disk is full; free some space, or lower the retention (%w)", ErrStorage, err)
	}
	return fmt.Errorf("%w: %w", ErrStorage, err)
}

func (t *Topic) announce() {
	for _, f := range t.feeds {
		f.sendHeads()
	}
}

func (t *Topic) announceSoon() {
	if !t.headsArmed && len(t.feeds) > 0 {
		t.headsArmed = true
		t.headsTimer.Reset(headsPause * time.Duration(max(len(t.feeds), 4)))
	}
}

// answered reports whether every peer has said what it has of the topic.
func (t *Topic) answered() bool {
	for _, f := range t.feeds {
		if !f.answered {
			return false
		}
	}
	return true
}

func (t *Topic) caughtUp() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.answered() && t.machine.CaughtUp()
}

// Stats describes a topic. The counts are since the node started.
type Stats struct {
	Name      string
	Plain     bool
	Followers []peer.ID // connected peers that follow it
	Lag       uint64    // messages that peers have and this node has not
	Bytes     int64
	Retained  uint64
	Full      bool // no room for another stream
	WriteErr  error

	Published, Received, Rejected, Forged uint64
	Gaps, Missed, Damaged                 uint64
}

// Stats describes the topic.
func (t *Topic) Stats() Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.stats
	s.Name, s.Plain, s.Followers, s.Full = t.name, t.plain, t.followers(), t.log.Ledger.Full()
	s.Bytes, s.Retained = t.log.Bytes(), t.log.End()-t.log.First()
	for id, last := range t.machine.Ahead() {
		s.Lag = min(s.Lag+last-t.log.Ledger.Last(id), stream.MaxSeq)
	}
	return s
}

func (t *Topic) followers() []peer.ID {
	var ids []peer.ID
	for source, f := range t.feeds {
		if f.follows {
			ids = append(ids, source.Peer)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
