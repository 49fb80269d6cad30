package readers

import (
	"cmp"
	"context"
	"errors"
	"io"
	"reflect"
	"slices"
	"time"

	"github.com/muster/muster/internal/topics/topic"
)

// pollEvery is for what wakes nobody: a read that has failed, and a commit that lets a place move on.
const pollEvery = time.Second

// Session is one program's reading under a name. Its topics take turns, a few batches at a time.
// It has no goroutine and needs no closing. It is not safe for concurrent use.
type Session struct {
	registry  *Registry
	request   Request
	isPattern bool
	lease     *lease

	sources       []*source
	turn          int
	pollAt        time.Time
	topicsChanged <-chan struct{} // nil until the first look
	cursor        topic.Cursor    // of the last message
}

// source is one topic of a session.
type source struct {
	topic     *topic.Topic
	log       *topic.Reader
	delivered topic.Cursor
	// isDry is set while the last poll found nothing, and nothing has happened since.
	isDry bool
}

// Next waits for the next message or gap of any of the topics.
func (s *Session) Next(ctx context.Context) (topic.Message, error) {
	m, _, err := s.next(ctx, false)
	return m, err
}

// NextStream is Next, but leaves a large message on disk.
func (s *Session) NextStream(ctx context.Context) (topic.Message, *io.SectionReader, error) {
	return s.next(ctx, true)
}

// Caller returns the name with this session's lease.
func (s *Session) Caller() Caller { return Caller{s.request.Name, s.lease.serial} }

// Buffered reports whether Next will surely return a message at once.
func (s *Session) Buffered() bool {
	return s.turn < len(s.sources) && s.sources[s.turn].log.Buffered()
}

// Cursor returns the place in the one topic, or for a pattern that of the last message.
func (s *Session) Cursor() topic.Cursor {
	if s.isPattern || len(s.sources) == 0 {
		return s.cursor
	}
	return s.sources[0].log.Cursor()
}

func (s *Session) next(ctx context.Context, leaveLarge bool) (none topic.Message, _ *io.SectionReader, err error) {
	for {
		if err := s.lease.err(); err != nil {
			return none, nil, err
		}
		if !s.Buffered() {
			if err := s.awaitTurn(ctx); err != nil {
				return none, nil, err
			}
		}
		from := s.sources[s.turn]
		m, body, err := from.log.Poll(ctx, leaveLarge)
		switch {
		case err == nil:
			from.delivered = m.Cursor
			s.cursor = m.Cursor
			return m, body, nil
		case errors.Is(err, topic.ErrNothingYet):
			from.isDry = true
			s.passHidden(from)
		case errors.Is(err, io.EOF), s.isPattern && errors.Is(err, topic.ErrUnfollowed):
			s.passHidden(from)
			s.cursor = from.log.Cursor()
			s.sources = slices.Delete(s.sources, s.turn, s.turn+1)
		default:
			return none, nil, err
		}
	}
}

// awaitTurn moves on to the next topic that may have a message.
func (s *Session) awaitTurn(ctx context.Context) error {
	takesNew := s.isPattern && !s.request.UntilEnd
	for {
		if err := cmp.Or(s.lease.err(), ctx.Err()); err != nil {
			return err
		}
		if takesNew && (s.topicsChanged == nil || isClosed(s.topicsChanged)) {
			if err := s.addNewTopics(ctx); err != nil {
				return err
			}
		}
		if !takesNew && len(s.sources) == 0 {
			return io.EOF
		}
		if now := time.Now(); now.After(s.pollAt) {
			s.pollAt = now.Add(pollEvery)
			for _, each := range s.sources {
				each.isDry = false
			}
		}
		for range s.sources {
			s.turn = (s.turn + 1) % len(s.sources)
			if next := s.sources[s.turn]; !next.isDry || isClosed(next.log.Wake()) {
				next.isDry = false
				return nil
			}
		}
		s.awaitChange(ctx)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// awaitChange waits until any of the topics, all of which are dry, may have a message.
func (s *Session) awaitChange(ctx context.Context) {
	due, cancel := context.WithDeadline(ctx, s.pollAt)
	defer cancel()
	wakers := []<-chan struct{}{due.Done(), s.lease.ctx.Done(), s.topicsChanged}
	for _, each := range s.sources {
		wakers = append(wakers, each.log.Wake())
	}
	cases := make([]reflect.SelectCase, len(wakers))
	for i, c := range wakers {
		cases[i] = reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(c)}
	}
	reflect.Select(cases)
}

// Handled moves the reader's place past a message. It is saved within a moment.
func (s *Session) Handled(topicName string, cursor topic.Cursor) error {
	isItsLog := func(each *source) bool { return each.delivered.Log == cursor.Log && !each.topic.IsStopped() }
	g := s.registry
	g.monitor.Lock()
	defer g.monitor.Unlock()
	// A session that has been replaced must not pull its successor's place back.
	if err := s.lease.err(); err != nil || !slices.ContainsFunc(s.sources, isItsLog) {
		return err
	}
	return g.put(s.request.Name, "", map[string]topic.Cursor{topicName: cursor})
}

// passHidden moves a place over messages that no program will ever see and commit, such as those
// that a validator has rejected. It does so only if all that came before them is committed.
func (s *Session) passHidden(from *source) {
	reached := from.log.Cursor()
	if reached == from.delivered {
		return
	}
	g := s.registry
	g.monitor.Lock()
	defer g.monitor.Unlock()
	r := g.readers[s.request.Name]
	if r == nil || s.lease.err() != nil || from.topic.IsStopped() || r.Places[from.topic.Name()].Offset != from.delivered.Offset {
		return
	}
	// If there is no room for the place, the messages only go on counting as unread.
	if g.put(s.request.Name, "", map[string]topic.Cursor{from.topic.Name(): reached}) == nil {
		from.delivered = reached
	}
}
