package muster

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/mesh/membership"
)

// EventType is the kind of an [Event]. Later releases may add more.
type EventType string

// The kinds of event.
const (
	EventJoined  EventType = "joined"  // a peer connected, or restarted
	EventLeft    EventType = "left"    // a peer said goodbye
	EventFailed  EventType = "failed"  // a peer went silent
	EventReady   EventType = "ready"   // this node became ready
	EventUnready EventType = "unready" // it stopped being so
	EventWarning EventType = "warning" // a [Warning] began
	EventMissed  EventType = "missed"  // the consumer fell behind; read [Node.Peers] and [Node.Members] afresh
	EventMember  EventType = "member"  // a [Member] is new, or has changed, anywhere in the cluster
)

// Event is a change in the cluster, as this node sees it.
type Event struct {
	Type    EventType `json:"type"`
	Time    time.Time `json:"time"`
	Peer    peer.ID   `json:"peer,omitempty"`
	Name    string    `json:"name,omitempty"` // the peer's, which it chose itself
	Code    string    `json:"code,omitempty"` // a warning's
	Message string    `json:"message,omitempty"`
	Member  *Member   `json:"member,omitempty"` // as it is after an [EventMember]
}

const maxEvents = 1024

// eventLog is a ring that consumers read at their own pace, so none can block
// the node.
type eventLog struct {
	mu     sync.Mutex
	ring   []loggedEvent
	next   int
	closed bool
	grown  chan struct{}
}

// loggedEvent shares a member with the directory. Each consumer gets a copy of its own.
type loggedEvent struct {
	Event
	member *roster.Member
}

func (l *eventLog) add(e Event) { l.append(loggedEvent{Event: e}) }

func (l *eventLog) addMember(m roster.Member) {
	l.append(loggedEvent{Event: Event{Type: EventMember, Peer: m.ID, Name: m.Name}, member: &m})
}

func (l *eventLog) append(e loggedEvent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e.Time = time.Now()
	if len(l.ring) < maxEvents {
		l.ring = append(l.ring, e)
	}
	l.ring[l.next%maxEvents] = e
	l.next++
	l.wake()
}

func (l *eventLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.wake()
}

func (l *eventLog) wake() {
	if l.grown != nil {
		close(l.grown)
		l.grown = nil
	}
}

// read waits for the event at *at, and advances that.
func (l *eventLog) read(ctx context.Context, at *int) (Event, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for *at == l.next && !l.closed && ctx.Err() == nil {
		if l.grown == nil {
			l.grown = make(chan struct{})
		}
		grown := l.grown
		l.mu.Unlock()
		select {
		case <-grown:
		case <-ctx.Done():
		}
		l.mu.Lock()
	}
	if *at == l.next || ctx.Err() != nil {
		return Event{}, false
	}
	if missed := l.next - len(l.ring) - *at; missed > 0 {
		*at += missed
		return Event{Type: EventMissed, Time: time.Now(), Message: fmt.Sprintf("%d events were not read in time", missed)}, true
	}
	e := l.ring[*at%maxEvents]
	*at++
	if e.member != nil {
		e.Member = new(publicMember(*e.member))
	}
	return e.Event, true
}

// Events yields the node's last 1,024 events, so that none is lost between
// [Start] and this call, and then each new one. It ends with ctx or the node.
// A slow consumer holds up nothing.
func (n *Node) Events(ctx context.Context) iter.Seq[Event] {
	n.events.mu.Lock()
	first := n.events.next - len(n.events.ring)
	n.events.mu.Unlock()
	return func(yield func(Event) bool) {
		for at := first; ; {
			if e, ok := n.events.read(ctx, &at); !ok || !yield(e) {
				return
			}
		}
	}
}

func (n *Node) peerChanged(c membership.Change) {
	e := Event{Peer: c.ID, Name: c.Name}
	log := n.log.With("peer", c.ID.String(), "name", c.Name)
	switch c.State {
	case membership.Connected:
		e.Type = EventJoined
		log.Info("peer joined", "via", c.Via.String())
	case membership.Left:
		e.Type = EventLeft
		log.Info("peer left")
		n.directory.NoteGoodbye(c.ID)
	default:
		e.Type = EventFailed
		log.Warn("peer lost", "via", c.Via.String())
	}
	n.events.add(e)
}
