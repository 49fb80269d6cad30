package topic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/publisher"
	"github.com/muster/muster/internal/topics/replicator"
	"github.com/muster/muster/internal/topics/store"
)

// Topic is one followed topic. Its unexported methods need its lock, unless they
// take it themselves.
type Topic struct {
	engine *Engine
	cfg    *Config
	name   string
	plain  bool
	kept   bool // it stays followed even if its log fails to open

	monitor sched.Monitor
	err     error // why it is closed
	// ctx ends when err is set. It is for the validator, which runs without the lock.
	ctx      context.Context
	cancel   context.CancelFunc
	rule     Rule
	policy   *access.Policy // as the replicator has it
	use      use
	draining bool
	counts   Counts
	stalled  string

	// The three parts are nil until the log has opened.
	store      *store.Store
	replicator *replicator.Replicator
	publisher  *publisher.Publisher
	followedAt time.Time
	isOpening  bool
	met        bool // the peers that were connected then have been asked
	openErr    error

	outlets map[replicator.Source]*outlet
	intake  intake
	reading int // calls to the disk for readers and peers

	opened, grown, flushed, heard, read sched.Signal
	stepTimer, tickTimer                sched.Timer
	stepAt                              time.Time
}

// newTopic needs the engine's lock.
func newTopic(e *Engine, name string, kept bool) *Topic {
	t := &Topic{
		engine: e, cfg: &e.cfg, name: name, plain: slices.Contains(e.cfg.Plain, name), kept: kept,
		draining: e.draining, followedAt: e.monitor.Now(), outlets: map[replicator.Source]*outlet{},
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.rule = e.cfg.Rule(name)
	t.use.last = t.followedAt
	t.monitor.Scheduler = e.cfg.Scheduler
	t.intake.worker = t.monitor.NewWorker(t.storeArrivals)
	return t
}

// Name returns the topic's name.
func (t *Topic) Name() string { return t.name }

// Plain reports whether the topic is carried as bare GossipSub.
func (t *Topic) Plain() bool { return t.plain }

func (t *Topic) isOpen() bool { return t.store != nil && t.err == nil }

// open makes one attempt at opening the log.
func (t *Topic) open(epochFloor uint64) error {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if t.err != nil {
		return t.err
	}
	defer t.opened.Fire()
	t.isOpening = true
	log, err := store.Open(store.Config{
		FS: t.cfg.FS, Budget: t.cfg.Budget,
		Monitor: &t.monitor, Root: t.engine.root(t.plain), Topic: t.name, Retention: t.retention(),
		IsCapped: t.engine.isCapped, OnChange: t.storeChanged, OnOverflow: t.overflowed,
		OnDamage: func(message string) { t.trouble(TroubleDamage, "%s", message) },
		OnReset:  func(message string) { t.trouble(TroubleReset, "%s", message) },
		OnError:  func(err error) { t.trouble(TroubleDisk, "%v", err) },
	})
	t.isOpening = false
	if err != nil {
		t.openErr = storageError(err)
		return t.openErr
	}
	t.openErr = nil
	t.store = log
	t.replicator = replicator.New(replicator.Config{
		Topic: t.name, Self: t.cfg.Self, Ledger: log.Ledger(), Held: log.Held, Rules: t.rule.forReplicator(),
	})
	t.replicator.SetAbsent(t.monitor.Now(), !t.plain)
	t.publisher = t.newPublisher(epochFloor)
	if t.err != nil {
		t.stopParts()
		return t.err
	}
	t.applyRetention() // it may have changed while the log opened
	if t.draining {
		t.publisher.Refuse(ErrClosed)
	}
	t.stepTimer = t.timer(time.Hour, t.step)
	// Topics tick out of step, so that their flushes do not all come at once.
	t.tickTimer = t.timer(time.Duration(t.monitor.Random()%uint64(t.tickEvery())), t.tick)
	t.step()
	return nil
}

// awaitOpen waits for the first attempt at opening the log.
func (t *Topic) awaitOpen(ctx context.Context) error {
	if t.store == nil {
		t.monitor.AwaitDisk(ctx, &t.opened, func() bool { return t.store != nil || t.openErr != nil || t.err != nil })
	}
	switch {
	case t.err != nil:
		return t.err
	case t.store != nil:
		return nil
	case t.openErr != nil:
		return t.openErr
	}
	return fmt.Errorf("the disk has not opened the log of topic %s yet: %w", t.name, ctx.Err())
}

func storageError(err error) error {
	switch {
	case errors.Is(err, store.ErrClosed):
		return ErrClosed
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%w: the disk is full; free some space, or lower the retention (%w)", ErrStorage, err)
	}
	return fmt.Errorf("%w: %w", ErrStorage, err)
}

func (t *Topic) trouble(code, format string, args ...any) {
	t.cfg.OnTrouble(code, t.name, "topic "+t.name+": "+fmt.Sprintf(format, args...))
}

// timer runs f after d, with the lock held, unless the topic has closed.
func (t *Topic) timer(d time.Duration, f func()) sched.Timer {
	return t.monitor.AfterFunc(d, func() {
		t.monitor.Lock()
		defer t.monitor.Unlock()
		if t.err == nil {
			f()
		}
	})
}

// step does what the replicator has due. It follows every event, and never
// releases the lock.
func (t *Topic) step() {
	if t.err != nil {
		return
	}
	now := t.monitor.Now()
	woken := !t.stepAt.IsZero() && !now.Before(t.stepAt)
	if woken {
		t.stepAt = time.Time{}
		for source, o := range t.outlets {
			t.replicator.Busy(source, o.session.lastBulk())
		}
	}
	t.followPolicy()
	actions := t.replicator.Step(now)
	for _, source := range actions.Send {
		t.outlets[source].schedule()
	}
	for _, gap := range actions.Gaps {
		t.enqueueGap(gap)
	}
	for _, lost := range actions.Lost {
		t.countGap(lost.Stream, lost.Range, "are damaged here, and held by no node in reach")
	}
	if actions.Prying != "" {
		t.trouble(TroubleRights, "%s has asked for messages, which its invite does not let it read; it was sent none", actions.Prying)
	}
	if actions.Flush {
		t.store.FlushSoon()
	}
	if actions.RepairsChanged {
		t.grown.Fire()
	}
	if !actions.Wake.IsZero() && (t.stepAt.IsZero() || actions.Wake.Before(t.stepAt)) {
		t.stepAt = actions.Wake
		t.stepTimer.Reset(actions.Wake.Sub(now))
	}
	if len(t.outlets) > 0 {
		t.cfg.OnProgress()
	}
}

func (t *Topic) storeChanged() {
	t.replicator.Changed(t.monitor.Now())
	t.grown.Fire()
	t.flushed.Fire()
	t.step()
}

// tickEvery is a second, or less beside a short retention.
func (t *Topic) tickEvery() time.Duration {
	return min(time.Second, max(t.rule.Retention.For/8, 10*time.Millisecond))
}

func (t *Topic) tick() {
	now := t.monitor.Now()
	t.tickTimer.Reset(t.tickEvery())
	t.store.Tick(t.tickEvery(), t.replicator.Own(), t.replicator.Spoken)
	for _, skip := range t.store.Skips() {
		// By now the peers have dropped what a power cut took here, if they ever had it.
		if now.Sub(skip.Made) > t.rule.Retention.For {
			for _, at := range skip.Positions {
				t.replicator.Abandon(at)
			}
		}
	}
	t.replicator.Changed(now)
	t.step()
	t.retryOutlets()
	t.monitor.Rest()
	t.checkStalls()
}

// meet introduces a topic whose log has just opened to the peers.
func (t *Topic) meet(sessions []*session, absent bool) {
	for _, s := range sessions {
		t.attach(s)
	}
	t.setAbsent(absent)
	t.monitor.Lock()
	defer t.monitor.Unlock()
	t.met = true
	t.heard.Fire()
	t.cfg.OnProgress()
}

func (t *Topic) setAbsent(absent bool) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if t.isOpen() && !t.plain {
		t.replicator.SetAbsent(t.monitor.Now(), absent)
		t.step()
	}
}

// stop makes every call fail with why, and wakes those who wait.
func (t *Topic) stop(why error) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if t.err != nil {
		return
	}
	t.err = why
	t.cancel()
	if t.store != nil {
		t.stepTimer.Stop()
		t.tickTimer.Stop()
		t.stopParts()
	}
	for _, signal := range []*sched.Signal{&t.opened, &t.grown, &t.flushed, &t.heard, &t.read, &t.intake.room} {
		signal.Fire()
	}
}

func (t *Topic) stopParts() {
	t.publisher.Stop(t.err)
	t.store.Stop()
}

// awaitQuiet waits, after stop, for all of the topic's calls to the disk. It does not
// wait for the validator, which may be the very caller.
func (t *Topic) awaitQuiet() {
	for t.isOpening {
		t.monitor.Await(context.Background(), &t.opened)
	}
	t.monitor.JoinInside()
}

// close flushes the log of a stopped topic. Until the deadline, it also saves a checkpoint.
func (t *Topic) close(deadline time.Time) error {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	t.awaitQuiet()
	t.monitor.Join()
	if t.store == nil {
		return nil
	}
	if err := t.store.Close(t.monitor.Now().Before(deadline)); err != nil {
		return fmt.Errorf("topic %s: %w", t.name, storageError(err))
	}
	return nil
}

// remove deletes the log, and returns the highest epoch of this node's in it.
func (t *Topic) remove() (epoch uint64, err error) {
	t.stop(ErrUnfollowed)
	t.monitor.Lock()
	defer t.monitor.Unlock()
	t.awaitQuiet()
	if t.store == nil {
		t.monitor.Unlocked(func() { err = store.Remove(t.cfg.FS, t.engine.root(t.plain), t.name) })
		return 0, err
	}
	return t.store.Ledger().Newest(t.cfg.Self), t.store.Remove()
}
