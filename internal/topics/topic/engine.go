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
// Of Muster's packages it imports the others in its folder but plain, and disk and wire.
package topic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/topics/publisher"
	"github.com/muster/muster/internal/topics/sched"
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
)

// Config is what an Engine needs.
type Config struct {
	Dir       string
	Key       crypto.PrivKey
	Self      peer.ID
	Retention store.Retention
	GapAfter  time.Duration
	Topics    []string // are followed, beside those that have a log
	Plain     []string // topics that are only logged here, for their readers
	// Validate, if set, sees each message from a peer before it is stored.
	Validate func(Message) error

	// These are called with a topic's lock held, so they must not block or log.
	// OnProgress says that CaughtUp may have become true, and OnStall that Stalled
	// has changed. OnTrouble tells of something that an operator should know.
	OnProgress, OnStall func()
	OnTrouble           func(code, topic, message string)

	FS        disk.FS
	Scheduler sched.Scheduler
	// Clock is the wall clock, for what is published.
	Clock func() time.Time
}

// Engine is all the topics of one node.
type Engine struct {
	cfg     Config
	started time.Time

	monitor  sched.Monitor
	changed  sched.Signal
	topics   map[string]*Topic
	removing map[string]*Topic // unfollowed, while their logs are deleted
	sessions []*session
	draining bool
	closed   bool

	members int  // how many peers are known to be connected
	absent  bool // a member is out of reach
	// epochFloor is the highest epoch of this node's in a log that has been deleted.
	epochFloor uint64

	loading
}

// Open follows every topic that has a log, and those in cfg. A log that is damaged,
// or whose disk fails or stalls, is no error: it is reported, and tried again.
func Open(ctx context.Context, cfg Config) (*Engine, error) {
	e := &Engine{cfg: cfg, started: cfg.Scheduler.Now(), absent: true, topics: map[string]*Topic{}, removing: map[string]*Topic{}}
	e.monitor.Scheduler = cfg.Scheduler
	dirs, err := store.Folders(cfg.FS, e.root(false))
	if err != nil {
		return nil, fmt.Errorf("cannot list the topics: %w", err)
	}
	e.monitor.Lock()
	e.load(ctx, dirs)
	tooMany := len(e.topics) > MaxTopics
	e.monitor.Spawn(e.scrub)
	e.monitor.Unlock()
	if tooMany {
		return nil, errors.Join(ErrTooMany, e.Close())
	}
	return e, nil
}

func (e *Engine) root(plain bool) string {
	if plain {
		return filepath.Join(e.cfg.Dir, "plain")
	}
	return filepath.Join(e.cfg.Dir, "topics")
}

func (e *Engine) get(name string) *Topic {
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
	return t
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
	e.drop(t)
	e.removing[name] = t

	var epoch uint64
	var err error
	e.monitor.Unlocked(func() { epoch, err = t.remove() })
	e.epochFloor = max(e.epochFloor, epoch)
	delete(e.removing, name)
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
