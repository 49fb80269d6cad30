// Package readers keeps the places of named readers, and reads from them.
//
// A reader has a place in each topic that it reads, and may have patterns. In a topic that
// matches one of its patterns and has no place yet, it is at the very beginning. So a topic
// that appears while its program is away needs no write, and none of it can be missed.
//
// The engine may call in with its lock held, so nothing here calls the engine or a topic under the
// registry's lock. Of Muster's packages it imports topic, atomicfile, disk, pattern and sched.
package readers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/pattern"
	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/topic"
)

// The bounds of one node. Patterns and places are counted over all its readers.
const (
	MaxReaders  = 1024
	MaxPatterns = 64
	MaxPlaces   = 16384
)

// Errors that callers tell apart.
var (
	ErrUnknown = errors.New("this node has no reader")
	ErrTaken   = errors.New("this program is no longer the reader")
	ErrTooMany = fmt.Errorf("a node keeps at most %d readers, with %d patterns and %d places in all; remove one first", MaxReaders, MaxPatterns, MaxPlaces)
)

// Config is what a Registry needs.
type Config struct {
	Dir    string
	FS     disk.FS
	Engine *topic.Engine
	// MayRead says which topics a pattern can cover.
	MayRead func(topic string) bool
	// CatchUp waits until the log has all that the cluster has of a topic.
	CatchUp func(context.Context, *topic.Topic) error
	// OnPatterns says that Patterns may have changed. It must not block.
	OnPatterns func()
}

// Registry is all the named readers of one node.
type Registry struct {
	cfg Config

	monitor sched.Monitor
	readers map[string]*reader
	closed  bool
	storage
}

// reader is one name. Its exported fields are stored.
type reader struct {
	Patterns []string                `json:"patterns,omitempty"`
	Places   map[string]topic.Cursor `json:"places"`
	// holders is the session that last read each topic or pattern.
	holders map[string]*lease
}

func (r *reader) covers(name string) bool {
	_, hasPlace := r.Places[name]
	return hasPlace || pattern.MatchesAny(r.Patterns, name)
}

// IsPattern tells a pattern from a topic. A plain topic's name can have a * in it.
func (g *Registry) IsPattern(target string) bool {
	return topic.IsPattern(target) && g.cfg.Engine.Get(target) == nil
}

// matching returns those of some topics that a pattern covers.
func (g *Registry) matching(topics []*topic.Topic, target string) []*topic.Topic {
	return slices.DeleteFunc(topics, func(t *topic.Topic) bool { return !pattern.Matches(target, t.Name()) || !g.cfg.MayRead(t.Name()) })
}

// Patterns returns those of all readers, sorted.
func (g *Registry) Patterns() (all []string) {
	g.monitor.Lock()
	defer g.monitor.Unlock()
	for _, r := range g.readers {
		all = append(all, r.Patterns...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// usable needs the lock.
func (g *Registry) usable() error {
	if g.closed {
		return topic.ErrClosed
	}
	return g.unreadable
}

// put gives a reader places, and a pattern unless that is empty. It makes the reader if need be,
// and changes nothing if it fails. It needs the lock.
func (g *Registry) put(name, newPattern string, places map[string]topic.Cursor) error {
	if err := g.usable(); err != nil {
		return err
	}
	r := g.readers[name]
	if r == nil && len(g.readers) >= MaxReaders {
		return ErrTooMany
	}
	if r == nil {
		r = &reader{Places: map[string]topic.Cursor{}}
	}
	addsPattern := newPattern != "" && !slices.Contains(r.Patterns, newPattern)
	if err := g.checkRoom(r, addsPattern, places); err != nil {
		return err
	}
	g.readers[name] = r
	maps.Copy(r.Places, places)
	if addsPattern {
		r.Patterns = append(r.Patterns, newPattern)
		g.cfg.OnPatterns()
	}
	if addsPattern || len(places) > 0 {
		g.changed()
	}
	return nil
}

func (g *Registry) checkRoom(r *reader, addsPattern bool, places map[string]topic.Cursor) error {
	var patternCount, placeCount int
	if addsPattern {
		patternCount++
	}
	for name := range places {
		if _, has := r.Places[name]; !has {
			placeCount++
		}
	}
	if patternCount+placeCount == 0 {
		return nil
	}
	for _, each := range g.readers {
		patternCount += len(each.Patterns)
		placeCount += len(each.Places)
	}
	if patternCount > MaxPatterns || placeCount > MaxPlaces {
		return ErrTooMany
	}
	return nil
}

// Commit stores a reader's place in a topic, and returns once that is flushed to disk. The zero
// cursor stands for the oldest retained message. With a pattern, the place is in the topic that
// the cursor comes from, or with the zero cursor in each that matches.
func (g *Registry) Commit(ctx context.Context, caller Caller, target string, cursor topic.Cursor) error {
	topics, ownPattern := g.topicsOf(target)
	places := map[string]topic.Cursor{}
	for _, t := range topics {
		if backlog, _ := t.BacklogOf(cursor); ownPattern != "" && backlog.Foreign {
			continue
		}
		log, err := t.Read(ctx, topic.Start{After: cursor})
		if err != nil {
			return err
		}
		places[t.Name()] = log.Cursor()
	}
	if len(places) == 0 && (cursor != topic.Cursor{} || ownPattern == "") {
		return fmt.Errorf("%w: it is from no log of %s that this node has; give the topic and the cursor of one message", topic.ErrCursor, target)
	}

	g.monitor.Lock()
	defer g.monitor.Unlock()
	for _, t := range topics {
		// Its place has been forgotten, or is about to be. A new one would outlive its log.
		if t.IsStopped() {
			delete(places, t.Name())
		}
	}
	for name := range places {
		if err := g.checkLease(caller, name); err != nil {
			return err
		}
	}
	if err := g.put(caller.Name, ownPattern, places); err != nil {
		return err
	}
	return g.awaitSaved(ctx)
}

// topicsOf returns the followed topics that a target stands for, and the target if it is a pattern.
func (g *Registry) topicsOf(target string) (topics []*topic.Topic, asPattern string) {
	if t := g.cfg.Engine.Get(target); t != nil {
		return []*topic.Topic{t}, ""
	}
	if topic.IsPattern(target) {
		return g.matching(g.cfg.Engine.Topics(), target), target
	}
	return nil, ""
}

// Remove drops a reader, and ends its sessions.
func (g *Registry) Remove(ctx context.Context, name string) error {
	g.monitor.Lock()
	defer g.monitor.Unlock()
	if err := g.usable(); err != nil {
		return err
	}
	r := g.readers[name]
	if r == nil {
		return fmt.Errorf("%w named %.140q; `muster readers` lists them", ErrUnknown, name)
	}
	for _, l := range r.holders {
		l.end(errRemoved(name))
	}
	delete(g.readers, name)
	g.cfg.OnPatterns()
	g.changed()
	return g.awaitSaved(ctx)
}

// Forget drops the places in a topic whose log has been deleted, and the readers that had no others.
func (g *Registry) Forget(topicName string) {
	g.monitor.Lock()
	defer g.monitor.Unlock()
	for name, r := range g.readers {
		delete(r.holders, topicName)
		if _, has := r.Places[topicName]; !has {
			continue
		}
		delete(r.Places, topicName)
		if len(r.Places)+len(r.Patterns) == 0 {
			delete(g.readers, name)
		}
		g.changed()
		g.hurry()
	}
}
