package readers

import (
	"cmp"
	"maps"
	"slices"

	"github.com/muster/muster/internal/pattern"
	"github.com/muster/muster/internal/topics/topic"
)

// Status is how one reader stands in one topic. For a pattern that matches no topic yet, Topic is the pattern.
type Status struct {
	Name, Topic string
	// Pattern is the one by which the reader has the topic, if any.
	Pattern string
	Cursor  topic.Cursor
	topic.Backlog
}

// List returns how each reader stands, by name and topic.
func (g *Registry) List() (list []Status) {
	readers := g.snapshot()
	if len(readers) == 0 {
		return nil
	}
	topics := g.cfg.Engine.Topics()
	for name, r := range readers {
		patternOf := map[string]string{}
		for _, each := range r.Patterns {
			matches := g.matching(slices.Clone(topics), each)
			if len(matches) == 0 {
				list = append(list, Status{Name: name, Topic: each, Pattern: each})
			}
			for _, t := range matches {
				patternOf[t.Name()] = each
				if _, has := r.Places[t.Name()]; !has {
					r.Places[t.Name()] = topic.Cursor{}
				}
			}
		}
		for topicName, cursor := range r.Places {
			s := Status{Name: name, Topic: topicName, Pattern: patternOf[topicName], Cursor: cursor}
			s.Foreign = true
			if t := g.cfg.Engine.Get(topicName); t != nil {
				s.Backlog, _ = t.BacklogOf(cursor) // a log that does not open has a warning of its own
			}
			list = append(list, s)
		}
	}
	slices.SortFunc(list, func(a, b Status) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Topic, b.Topic)) })
	return list
}

func (g *Registry) snapshot() map[string]reader {
	g.monitor.Lock()
	defer g.monitor.Unlock()
	readers := map[string]reader{}
	for name, r := range g.readers {
		readers[name] = reader{Patterns: slices.Clone(r.Patterns), Places: maps.Clone(r.Places)}
	}
	return readers
}

// Needs reports whether a topic must stay. It must if a reader names it in full, or has it by a pattern
// and has yet to read some of it, or to hear of a gap in it.
func (g *Registry) Needs(t *topic.Topic) bool {
	var places []topic.Cursor
	g.monitor.Lock()
	mustStay := g.unreadable != nil
	for _, r := range g.readers {
		place, hasPlace := r.Places[t.Name()]
		if pattern.MatchesAny(r.Patterns, t.Name()) && g.cfg.MayRead(t.Name()) {
			places = append(places, place)
		} else if hasPlace {
			mustStay = true
		}
	}
	g.monitor.Unlock()
	return mustStay || slices.ContainsFunc(places, func(place topic.Cursor) bool {
		backlog, _ := t.BacklogOf(place)
		return backlog.Unread > 0
	})
}
