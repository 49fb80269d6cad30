// Package topic joins the logs, catch-up and the network: it publishes, serves
// each peer what it asks for, and feeds readers.
//
// Nothing is queued for a peer or a reader. Each is a position in the log, so a
// slow one costs no memory and holds up nobody.
//
// Of Muster's packages it imports batch, catchup, msglog, stream and wire.
package topic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/msglog"
)

// The bounds on topics.
const (
	MaxTopics    = 1024
	MaxName      = 128
	maxPlainName = 512
)

// Errors that callers tell apart.
var (
	ErrClosed     = errors.New("the node is stopping")
	ErrInvalid    = errors.New("invalid")
	ErrTooMany    = fmt.Errorf("a node follows at most %d topics; drop one first", MaxTopics)
	ErrUnfollowed = errors.New("the topic is no longer followed")
	ErrStorage    = errors.New("the message log cannot be written")
	ErrCursor     = errors.New("the cursor is not usable here")
	ErrProtocol   = errors.New("it broke the protocol")
	ErrAcks       = errors.New("too few nodes confirmed in time")
)

// Config is what an Engine needs.
type Config struct {
	Dir       string
	Key       crypto.PrivKey
	Self      peer.ID
	Retention msglog.Retention
	Plain     []string // topics that are only logged here, for their readers
	// Validate, if set, sees each message from a peer once, before it is stored.
	Validate func(Message) error
	// OnProgress is called, with locks held, when CaughtUp may have become true.
	OnProgress func()
	// OnTrouble hears of damage and of forged or rejected messages.
	OnTrouble func(code, message string)
	Now       func() time.Time
}

// Engine is all the topics of one node.
type Engine struct {
	cfg      Config
	draining atomic.Bool
	absent   atomic.Bool
	trim     chan struct{}
	cancel   context.CancelFunc
	wg       sync.WaitGroup

	opening sync.Mutex // held while a log is made or removed

	mu       sync.RWMutex
	topics   map[string]*Topic
	sessions map[*session]struct{}
	closed   bool
}

// CheckName says why name cannot be a topic's, or returns nil.
func CheckName(name string) error {
	alnum := func(r rune) bool { return r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r)) }
	odd := func(r rune) bool { return !alnum(r) && !strings.ContainsRune("._-:/", r) }
	if name == "" || len(name) > MaxName || !alnum(rune(name[0])) && name[0] != '_' || strings.ContainsFunc(name, odd) || strings.Contains(name, "..") {
		return fmt.Errorf("%w topic name %.140q; use up to %d letters, digits and . _ - : /, starting with a letter or digit", ErrInvalid, name, MaxName)
	}
	return nil
}

// CheckPlainName is CheckName for a plain topic, which another network named.
func CheckPlainName(name string) error {
	if name == "" || len(name) > maxPlainName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%w topic name %.140q; use up to %d bytes of printable text", ErrInvalid, name, maxPlainName)
	}
	return nil
}

// Open follows again every topic that has a log.
func Open(cfg Config) (*Engine, error) {
	ctx, cancel := context.WithCancel(context.Background())
	e := &Engine{cfg: cfg, cancel: cancel, trim: make(chan struct{}, 1), topics: map[string]*Topic{}, sessions: map[*session]struct{}{}}
	e.absent.Store(true)
	names, damage, err := msglog.List(e.root(false))
	e.report(damage)
	for _, name := range slices.Concat(cfg.Plain, names) {
		if err == nil {
			_, err = e.Follow(name)
		}
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.wg.Go(func() { e.retain(ctx) })
	e.wg.Go(func() { e.flush(ctx) })
	return e, nil
}

func (e *Engine) root(plain bool) string {
	if plain {
		return filepath.Join(e.cfg.Dir, "plain")
	}
	return filepath.Join(e.cfg.Dir, "topics")
}

func (e *Engine) report(damage []string) {
	for _, message := range damage {
		e.cfg.OnTrouble(TroubleDamage, message)
	}
}

// The codes of OnTrouble.
const (
	TroubleDamage   = "log-damaged"
	TroubleForged   = "forged-message"
	TroubleRejected = "message-rejected"
	TroubleGap      = "gap"
)

func (e *Engine) get(name string) *Topic {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.topics[name]
}

// Topics returns the followed topics, by name.
func (e *Engine) Topics() []*Topic {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return slices.SortedFunc(maps.Values(e.topics), func(a, b *Topic) int { return strings.Compare(a.name, b.name) })
}

// Follow returns a topic, which it starts to follow if need be.
func (e *Engine) Follow(name string) (*Topic, error) {
	if t := e.get(name); t != nil {
		return t, nil
	}
	plain := slices.Contains(e.cfg.Plain, name)
	if err := CheckName(name); err != nil && !plain {
		return nil, err
	}
	e.opening.Lock()
	defer e.opening.Unlock()
	switch {
	case e.closed:
		return nil, ErrClosed
	case e.get(name) != nil:
		return e.get(name), nil
	case len(e.topics) >= MaxTopics:
		return nil, ErrTooMany
	}
	log, damage, err := msglog.Open(e.root(plain), name, e.cfg.Retention, time.Now())
	if err != nil {
		return nil, storageError(err)
	}
	e.report(damage)
	t := newTopic(e, name, log, plain)

	e.mu.Lock()
	defer e.mu.Unlock()
	e.topics[name] = t
	for s := range e.sessions {
		t.attach(s)
	}
	return t, nil
}

// Unfollow stops following a topic, and deletes its log.
func (e *Engine) Unfollow(name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	e.opening.Lock()
	defer e.opening.Unlock()
	if e.closed {
		return ErrClosed
	}
	e.mu.Lock()
	t := e.topics[name]
	delete(e.topics, name)
	if t != nil {
		for s := range e.sessions {
			s.decline(name)
		}
	}
	e.mu.Unlock()
	if t == nil {
		return nil
	}
	defer e.cfg.OnProgress()
	return t.close(ErrUnfollowed, (*msglog.Log).Remove)
}

// SetAbsent says whether a member that may hold messages is out of reach.
func (e *Engine) SetAbsent(absent bool) { e.absent.Store(absent) }

// CaughtUp reports whether every topic has what each connected peer had when it
// connected. members is how many peers the caller knows to be connected: the
// engine may not have met them all yet.
func (e *Engine) CaughtUp(members int) bool {
	e.mu.RLock()
	enough := len(e.sessions) >= members
	e.mu.RUnlock()
	return enough && !slices.ContainsFunc(e.Topics(), func(t *Topic) bool { return !t.caughtUp() })
}

// Close closes every log.
func (e *Engine) Close() error {
	e.draining.Store(true)
	e.cancel()
	e.wg.Wait()
	e.opening.Lock()
	defer e.opening.Unlock()
	e.closed = true
	// Side by side, so that their syncs share commits of the file system.
	topics := e.Topics()
	errs := make([]error, len(topics))
	var wg sync.WaitGroup
	for i, t := range topics {
		wg.Go(func() { errs[i] = t.close(ErrClosed, (*msglog.Log).Close) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
