package p2p

import (
	"bufio"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/wire"
)

// After the handshake, its stream becomes the control stream. That carries
// heartbeats, changes to the node's profile (its name and addresses), changes to
// its neighbours (the members that it is connected to), and at last a goodbye.

// gossipPause, times the number of neighbours, is how long the writer waits after
// it has told of a change among them. A wave of joins then becomes a few frames,
// and not one for each join.
const gossipPause = 10 * time.Millisecond

// outbox is what a link's writer still has to say. It holds the latest state
// and not a queue, so a slow peer cannot make it grow.
type outbox struct {
	sync.Mutex
	beat       bool                 // send a heartbeat
	answerNow  bool                 // and ask the peer to answer it at once
	hello      bool                 // send this node's proofs and pass
	profile    bool                 // send this node's profile
	neighbours bool                 // send the changes among its neighbours
	reach      map[addr.Addr]string // what came of dialling the peer's advertised addresses
	clone      string               // the address of another process that has the peer's key
	goodbye    wire.Goodbye

	// Each heartbeat echoes the peer's last one, so that it can time the round trip.
	echo   int64         // the peer's uptime when it sent that
	echoAt time.Duration // this node's uptime when it arrived

	// This node's uptime when it sent its last hello, and in the last heartbeat that the peer has echoed.
	helloAt, echoed time.Duration
}

// post changes the outbox, and wakes the writer. It never waits for the network.
func (l *Link) post(change func(*outbox)) {
	l.outbox.Lock()
	change(&l.outbox)
	l.outbox.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// goodbye tells the peer why the link is ending, and leaves it to the peer to hang
// up. Closing the link here could discard the goodbye before it is sent.
func (l *Link) goodbye(end link.End) {
	l.host.mu.Lock()
	l.end = end
	l.host.mu.Unlock()
	if l.plain {
		l.close()
		return
	}
	l.post(func(o *outbox) {
		if end == link.Left {
			o.goodbye = wire.Goodbye_GOODBYE_LEAVING
		} else {
			o.goodbye = wire.Goodbye_GOODBYE_PARTING
		}
	})
}

func (l *Link) writeControl() {
	defer l.close()
	beat := time.NewTicker(heartbeatEvery)
	defer beat.Stop()
	// told is what the peer has been told of this node's neighbours so far.
	told := map[peer.ID]*link.Member{}
	l.post(func(o *outbox) {
		o.beat = true
		o.answerNow = true
		o.neighbours = true
	})
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-beat.C:
			l.post(func(o *outbox) { o.beat = true })
		case <-l.wake:
			frame := l.nextControl(told)
			if frame == nil {
				continue
			}
			if wire.Write(l.control, frame) != nil {
				return
			}
			if frame.GetGoodbye() != wire.Goodbye_GOODBYE_NONE {
				// Give the peer time to hang up.
				l.sleep(deadAfter)
				return
			}
			if changesNeighbours(frame) {
				l.sleep(min(time.Duration(len(told))*gossipPause, heartbeatEvery/2))
			}
		}
	}
}

// nextControl empties the outbox into a frame, or returns nil.
func (l *Link) nextControl(told map[peer.ID]*link.Member) *wire.Control {
	now := l.host.uptime()
	o := &l.outbox
	o.Lock()
	frame := &wire.Control{Clone: o.clone, Goodbye: o.goodbye}
	if o.beat {
		frame.Beat = &wire.Beat{
			Wall:      l.host.cfg.Now().UnixNano(),
			Sent:      int64(now),
			Echo:      o.echo,
			Held:      int64(now - o.echoAt),
			AnswerNow: o.answerNow,
		}
	}
	for a, problem := range o.reach {
		frame.Reach = append(frame.Reach, &wire.Reach{Address: a.String(), Error: problem})
	}
	sendHello := o.hello
	if sendHello {
		o.helloAt = now
	}
	sendProfile := o.profile
	sendNeighbours := o.neighbours
	o.beat = false
	o.answerNow = false
	o.hello = false
	o.profile = false
	o.neighbours = false
	o.reach = nil
	o.clone = ""
	o.Unlock()

	// The outbox must be unlocked by now. diffNeighbours takes host.mu, and others
	// post to the outbox while they hold that.
	if sendHello {
		frame.Hello = l.hello()
	}
	if sendProfile {
		frame.Profile = l.ownProfile()
	}
	if sendNeighbours {
		l.diffNeighbours(frame, told)
	}
	if wire.Empty(frame) {
		return nil
	}
	return frame
}

func (l *Link) readControl() {
	defer l.close()
	in := bufio.NewReaderSize(l.control, 512)
	for {
		var frame wire.Control
		if wire.Read(in, &frame, maxControl) != nil {
			return
		}
		l.Heard()
		if !l.apply(&frame) {
			return
		}
	}
}

// apply takes in one frame, and reports whether the link goes on.
func (l *Link) apply(frame *wire.Control) bool {
	h := l.host
	if at, err := addr.Parse(frame.GetClone()); err == nil {
		h.noteClone(h.id, at.String(), l.LocalMultiaddr().String())
	}
	if hello := frame.GetHello(); hello != nil && proto.Size(hello) <= maxHello {
		l.theirHello.Store(hello)
		l.readmit()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if l.ctx.Err() != nil {
		return false
	}
	if beat := frame.GetBeat(); beat != nil {
		l.applyBeat(beat)
		l.followMigration()
	}
	for _, reach := range frame.GetReach() {
		// Reports on other addresses are ignored, so that a peer cannot grow the map.
		a, err := addr.Parse(reach.GetAddress())
		if err == nil && slices.Contains(h.own.Load().advertised, a) {
			l.reach[a] = text.Clip(reach.GetError(), 256)
		}
	}
	if frame.GetProfile() != nil {
		l.setProfile(frame.GetProfile())
		h.choosePrimary(l.id, l)
	}
	if changesNeighbours(frame) {
		l.applyNeighbours(frame)
	}
	switch frame.GetGoodbye() {
	case wire.Goodbye_GOODBYE_LEAVING:
		l.end = link.Left
	case wire.Goodbye_GOODBYE_PARTING:
		l.end = link.Parted
	default:
		return true
	}
	return false
}
