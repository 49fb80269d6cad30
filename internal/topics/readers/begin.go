package readers

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster/muster/internal/topics/topic"
)

// Request is what a session is to read.
type Request struct {
	Caller
	// Target is a topic that is followed, or a pattern.
	Target string
	// Start counts only in the topics that are followed now, and that the reader is new to.
	Start    topic.Start
	UntilEnd bool
}

// Begin makes a reader if there is none, and reads from its places. It takes the name over from
// any session that reads the same. It returns once a new reader's places are on disk.
func (g *Registry) Begin(ctx context.Context, request Request) (*Session, error) {
	topics, ownPattern := g.topicsOf(request.Target)
	switch {
	case ownPattern == "" && len(topics) == 0:
		return nil, topic.ErrUnfollowed
	case ownPattern != "" && request.Start.After != topic.Cursor{}:
		return nil, fmt.Errorf("%w start: a cursor is a place in one topic, and %s is a pattern; leave it out", topic.ErrInvalid, ownPattern)
	}
	starts, err := g.findStarts(ctx, request, topics)
	if err != nil {
		return nil, err
	}
	s := &Session{registry: g, request: request, isPattern: ownPattern != ""}
	if s.lease, err = g.register(ctx, request, ownPattern, starts); err != nil {
		return nil, err
	}
	for _, t := range topics {
		if err := s.add(ctx, t); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// findStarts returns the first place in each topic that the reader is new to.
func (g *Registry) findStarts(ctx context.Context, request Request, topics []*topic.Topic) (map[*topic.Topic]topic.Cursor, error) {
	starts := map[*topic.Topic]topic.Cursor{}
	for _, t := range topics {
		g.monitor.Lock()
		r := g.readers[request.Name]
		isNew := r == nil || !r.covers(t.Name())
		g.monitor.Unlock()

		var err error
		if request.UntilEnd || isNew && request.Start.NeedsAll() {
			err = g.cfg.CatchUp(ctx, t)
		}
		if err == nil && isNew {
			var log *topic.Reader
			if log, err = t.Read(ctx, request.Start); err == nil {
				starts[t] = log.Cursor()
			}
		}
		isGoneMatch := errors.Is(err, topic.ErrUnfollowed) && t.Name() != request.Target
		if err != nil && !isGoneMatch {
			return nil, err
		}
	}
	return starts, nil
}

// register stores the pattern and the starts in one step. With the pattern alone, a reader
// that asked to start now would be at the beginning of every topic.
func (g *Registry) register(ctx context.Context, request Request, ownPattern string, starts map[*topic.Topic]topic.Cursor) (*lease, error) {
	g.monitor.Lock()
	defer g.monitor.Unlock()
	if err := g.checkLease(request.Caller, request.Target); err != nil {
		return nil, err
	}
	before := g.readers[request.Name]
	places := map[string]topic.Cursor{}
	for t, cursor := range starts {
		if !t.IsStopped() && (before == nil || !before.covers(t.Name())) {
			places[t.Name()] = cursor
		}
	}
	if before == nil && ownPattern == "" && len(places) == 0 {
		return nil, topic.ErrUnfollowed
	}
	changes := g.changes
	if err := g.put(request.Name, ownPattern, places); err != nil {
		return nil, err
	}
	r := g.readers[request.Name]
	l := g.newLease(r, request.Serial)
	r.claim(request.Name, request.Target, l)
	// A reader that is only resuming must be able to read on a full disk.
	if g.changes == changes {
		return l, nil
	}
	return l, g.awaitSaved(ctx)
}

// add begins to read a topic. For a pattern, it is no error if that has just been dropped.
func (s *Session) add(ctx context.Context, t *topic.Topic) error {
	log, err := s.resume(ctx, t)
	switch {
	case s.isPattern && errors.Is(err, topic.ErrUnfollowed):
		return nil
	case errors.Is(err, topic.ErrCursor):
		return fmt.Errorf("%w: the place of reader %s is not in this node's log of %s, which has been wiped, restored or damaged; "+
			"store an empty cursor to read that from the oldest, or remove the reader", topic.ErrCursor, s.request.Name, t.Name())
	case err != nil:
		return err
	}
	if s.request.UntilEnd {
		log.EndHere()
	}
	s.sources = append(s.sources, &source{topic: t, log: log, delivered: log.Cursor()})
	return nil
}

func (s *Session) resume(ctx context.Context, t *topic.Topic) (*topic.Reader, error) {
	// This comes first. Once the log is open, a place in an earlier log of that name has been forgotten.
	place, err := t.Beginning(ctx)
	if err != nil {
		return nil, err
	}
	g := s.registry
	g.monitor.Lock()
	if r := g.readers[s.request.Name]; r != nil && s.lease.err() == nil && !t.IsStopped() {
		r.claim(s.request.Name, t.Name(), s.lease)
		if stored, has := r.Places[t.Name()]; has {
			place = stored
		}
	}
	g.monitor.Unlock()
	return t.ReadAfter(ctx, place)
}

// addNewTopics takes up the topics that have come to match the pattern.
func (s *Session) addNewTopics(ctx context.Context) error {
	topics, changed := s.registry.cfg.Engine.Watch()
	known := map[*topic.Topic]bool{}
	for _, each := range s.sources {
		known[each.topic] = true
	}
	for _, t := range s.registry.matching(topics, s.request.Target) {
		if known[t] {
			continue
		}
		if err := s.add(ctx, t); err != nil {
			return err
		}
	}
	s.topicsChanged = changed
	return nil
}
