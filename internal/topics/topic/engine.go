// Package topic joins each topic's store, replicator and publisher, and connects
// them to peers and readers.
//
// Each topic has one lock, which guards all three parts. It is never held across a
// call to the disk, the network, the validator or a logger. Whatever may wait for a
// disk runs in a goroutine of that topic's, so a topic whose disk stalls holds up no
// other topic, no connection and no caller past its context.
//
// Locks are taken in this order: the engine's, a topic's, a session's.
//
// Of Muster's packages it imports the others in its folder but plain, and access, disk and wire.
package topic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/publisher"
	"github.com/muster/muster/internal/topics/store"
)

// MaxTopics bounds the topics of one node.
const MaxTopics = 1024

// checkpointsFor is for how long Close spends time on more than the messages, so that
// a node with many topics on a slow disk has flushed them all before it is killed.
const checkpointsFor = time.Second

// Errors that callers tell apart.
var (
	ErrClosed      = errors.New("the node is stopping")
	ErrInvalid     = errors.New("invalid")
	ErrTooMany     = fmt.Errorf("a node follows at most %d topics; drop one first", MaxTopics)
	ErrUnfollowed  = errors.New("the topic is no longer followed")
	ErrStorage     = errors.New("the message log cannot be written")
	ErrCursor      = errors.New("the cursor is not usable here")
	ErrProtocol    = errors.New("it broke the protocol")
	ErrQuota       = errors.New("this node has used up its quota")
	ErrUnconfirmed = publisher.ErrUnconfirmed
)

// The codes of OnTrouble.
const (
	TroubleDamage   = "log-damaged"
	TroubleReset    = "log-reset"
	TroubleDisk     = "storage-error"
	TroubleForged   = "forged-message"
	TroubleRejected = "message-rejected"
	TroubleGap      = "gap"
	TroubleOverflow = "size-overrode-time"
	TroubleRights   = "overstepped-rights"
	TroubleBadSeal  = "bad-signature"
)

// Config is what an Engine needs.
type Config struct {
	Dir     string
	Cluster string
	Key     crypto.PrivKey
	Self    peer.ID
	Topics  []string // are followed, beside those that have a log
	Plain   []string // topics that are only logged here, for their readers
	// Rule and Policy must not block. Refresh follows a change of their answers. With no
	// Policy, every peer may do everything.
	Rule   func(topic string) Rule
	Policy func() *access.Policy

	// These are called with a topic's lock held, so they must not block or log.
	// OnProgress says that CaughtUp may have become true, and OnStall that Stalled
	// has changed. OnTrouble tells of something that an operator should know.
	OnProgress, OnStall func()
	OnTrouble           func(code, topic, message string)
	// OnTopics, if set, says that Topics has changed. It must not block either.
	OnTopics func()
	// OnRemoved, if set, says that a topic's log has been deleted. No new log of that name opens
	// before it returns. It must not block.
	OnRemoved func(topic string)
	// OnStored, if set, is told by how much a log has grown, and must not block.
	OnStored func(bytes int)

	FS        disk.FS
	Budget    disk.Budget
	Scheduler sched.Scheduler
	// Clock is the wall clock, for what is published.
	Clock func() time.Time
}

// Engine is all the topics of one node.
type Engine struct {
	cfg     Config
	started time.Time
	cluster uint64 // as headers name it
	// share is the most that any log may hold, by FitInto.
	share atomic.Int64

	monitor  sched.Monitor
	changed  sched.Signal
	listed   sched.Signal // fires when a topic is added or dropped
	topics   map[string]*Topic
	removing map[string]*Topic // unfollowed, while their logs are deleted
	sessions []*session
	draining bool
	closed   bool

	members int  // how many peers are known to be connected
	absent  bool // a member is out of reach
	// complete is as SetComplete gave it.
	complete map[string]bool
	// epochFloor is the highest epoch of this node's in a log that has been deleted.
	epochFloor uint64

	loading
}

// Open follows every topic that has a log, and those in cfg, even if that makes more than
// MaxTopics: only a node that runs can be told to drop some. A log that is damaged, or whose
// disk fails or stalls, is no error: it is reported, and tried again.
func Open(ctx context.Context, cfg Config) (*Engine, error) {
	if cfg.Policy == nil {
		anything := new(access.Policy)
		cfg.Policy = func() *access.Policy { return anything }
	}
	if cfg.OnStored == nil {
		cfg.OnStored = func(int) {}
	}
	e := &Engine{cfg: cfg, started: cfg.Scheduler.Now(), absent: true, topics: map[string]*Topic{}, removing: map[string]*Topic{}}
	e.cluster = batch.ClusterOf(cfg.Cluster)
	e.share.Store(math.MaxInt64)
	e.monitor.Scheduler = cfg.Scheduler
	dirs, err := store.Folders(cfg.FS, e.root(false))
	if err != nil {
		return nil, fmt.Errorf("cannot list the topics: %w", err)
	}
	e.monitor.Lock()
	defer e.monitor.Unlock()
	e.load(ctx, dirs)
	e.monitor.Spawn(e.scrub)
	return e, nil
}

func (e *Engine) root(plain bool) string {
	if plain {
		return filepath.Join(e.cfg.Dir, "plain")
	}
	return filepath.Join(e.cfg.Dir, "topics")
}

// Get returns a topic that is followed, or nil.
func (e *Engine) Get(name string) *Topic {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	return e.topics[name]
}

// Topics returns the followed topics, by name.
func (e *Engine) Topics() []*Topic {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	return e.sorted()
}

func (e *Engine) sorted() []*Topic {
	return slices.SortedFunc(maps.Values(e.topics), func(a, b *Topic) int { return strings.Compare(a.name, b.name) })
}

// Follow returns a topic, which it starts to follow if need be. It does not wait
// for the topic's log to open; the topic's methods do.
func (e *Engine) Follow(name string) (*Topic, error) {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	if t := e.topics[name]; t != nil {
		t.use.touch()
		return t, nil
	}
	if err := CheckName(name); err != nil {
		return nil, err
	}
	switch {
	case e.closed:
		return nil, ErrClosed
	case len(e.topics) >= MaxTopics:
		return nil, ErrTooMany
	}
	return e.add(name, e.hasFolder(name)), nil
}

// Keep follows topics as those of the Config are. Their names must be good.
func (e *Engine) Keep(names []string) {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	for _, name := range names {
		if !e.closed {
			e.add(name, true)
		}
	}
}

// add needs the lock. If the log of a topic that is not kept fails to open, the
// topic is dropped again.
func (e *Engine) add(name string, kept bool) *Topic {
	if t := e.topics[name]; t != nil {
		return t
	}
	t := newTopic(e, name, kept)
	e.topics[name] = t
	delete(e.folders, store.Folder(e.root(t.plain), name))
	e.opening++
	e.monitor.Spawn(func() { e.open(t) })
	e.topicsChanged()
	return t
}

func (e *Engine) topicsChanged() {
	e.listed.Fire()
	if e.cfg.OnTopics != nil {
		e.cfg.OnTopics()
	}
}

// Unfollow stops following a topic, and deletes its log.
func (e *Engine) Unfollow(name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	e.monitor.Lock()
	defer e.monitor.Unlock()
	e.awaitRemoval(name)
	t := e.topics[name]
	switch {
	case e.closed:
		return ErrClosed
	case t == nil:
		return nil
	}
	return e.remove(t)
}

// remove needs the lock, and releases it.
func (e *Engine) remove(t *Topic) (err error) {
	e.drop(t)
	e.removing[t.name] = t

	var epoch uint64
	e.monitor.Unlocked(func() { epoch, err = t.remove() })
	e.epochFloor = max(e.epochFloor, epoch)
	if err == nil && e.cfg.OnRemoved != nil {
		e.cfg.OnRemoved(t.name)
	}
	delete(e.removing, t.name)
	e.changed.Fire()
	return err
}

// drop takes a topic off the list, and tells the peers. It needs the lock.
func (e *Engine) drop(t *Topic) {
	delete(e.topics, t.name)
	for _, s := range e.sessions {
		s.decline(t.name)
	}
	e.changed.Fire()
	e.cfg.OnStall()
	e.topicsChanged()
}

func (e *Engine) awaitRemoval(name string) {
	for e.removing[name] != nil {
		e.monitor.Await(context.Background(), &e.changed)
	}
}

// Close closes every log.
func (e *Engine) Close() error {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	e.closed = true
	e.changed.Fire()
	// Side by side, so that their syncs share commits of the file system.
	topics := e.sorted()
	errs := make([]error, len(topics))
	deadline := e.monitor.Now().Add(checkpointsFor)
	for i, t := range topics {
		t.stop(ErrClosed)
		e.monitor.Spawn(func() {
			e.useDisk(func() { errs[i] = t.close(deadline) })
		})
	}
	e.monitor.Join()
	for len(e.removing) > 0 {
		e.monitor.Await(context.Background(), &e.changed)
	}
	return errors.Join(errs...)
}
