package p2p

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"github.com/multiformats/go-multistream"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/wire"
)

const (
	beatEvery = time.Second
	deadAfter = 3 * time.Second
	// gossipPause, for each neighbour, is how long news of neighbours waits behind
	// the last. A wave of joins becomes a few frames, and not one for each join.
	gossipPause = 10 * time.Millisecond
)

// outbox is what a link's writer still has to say. It holds the latest state
// and not a queue, so a slow peer cannot make it grow.
type outbox struct {
	sync.Mutex
	beat, ask bool
	echo      int64
	echoAt    time.Duration
	profile   bool
	roster    bool
	reach     map[addr.Addr]string
	clone     string
	goodbye   wire.Goodbye
}

func (l *Link) post(change func(*outbox)) {
	l.outbox.Lock()
	change(&l.outbox)
	l.outbox.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// goodbye asks the peer to hang up, so that it has surely heard why.
func (l *Link) goodbye(end link.End) {
	l.host.mu.Lock()
	l.end = end
	l.host.mu.Unlock()
	if l.plain {
		l.close()
		return
	}
	l.post(func(o *outbox) {
		if o.goodbye = wire.Goodbye_GOODBYE_PARTING; end == link.Left {
			o.goodbye = wire.Goodbye_GOODBYE_LEAVING
		}
	})
}

// watch closes the link when the peer goes silent.
func (l *Link) watch() {
	for l.sleep(deadAfter - l.silence()) {
		if l.silence() >= deadAfter {
			l.close()
		}
	}
}

// sleep waits, and reports whether the link is still open.
func (l *Link) sleep(d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-l.ctx.Done():
		return false
	}
}

func (l *Link) writeControl() {
	defer l.close()
	beat := time.NewTicker(beatEvery)
	defer beat.Stop()
	told := map[peer.ID]*link.Member{}
	l.post(func(o *outbox) { o.beat, o.ask, o.roster = true, true, true })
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
				l.sleep(deadAfter)
				return
			}
			if len(frame.GetLinked())+len(frame.GetUnlinked()) > 0 {
				l.sleep(min(time.Duration(len(told))*gossipPause, beatEvery/2))
			}
		}
	}
}

// nextControl empties the outbox into a frame, or returns nil.
func (l *Link) nextControl(told map[peer.ID]*link.Member) *wire.Control {
	o, now := &l.outbox, l.host.uptime()
	o.Lock()
	frame := &wire.Control{Clone: o.clone, Goodbye: o.goodbye}
	if o.beat {
		frame.Beat = &wire.Beat{
			Wall: l.host.cfg.Now().UnixNano(), Sent: int64(now),
			Echo: o.echo, Held: int64(now - o.echoAt), AnswerNow: o.ask,
		}
	}
	for a, problem := range o.reach {
		frame.Reach = append(frame.Reach, &wire.Reach{Address: a.String(), Error: problem})
	}
	profile, roster := o.profile, o.roster
	o.beat, o.ask, o.profile, o.roster, o.reach, o.clone = false, false, false, false, nil, ""
	o.Unlock()

	if profile {
		frame.Profile = l.ownProfile()
	}
	if roster {
		l.diffRoster(frame, told)
	}
	if wire.Empty(frame) {
		return nil
	}
	return frame
}

// diffRoster adds to frame how this node's neighbours differ from told.
func (l *Link) diffRoster(frame *wire.Control, told map[peer.ID]*link.Member) {
	h := l.host
	h.mu.Lock()
	defer h.mu.Unlock()
	for id := range told {
		if r := h.peers[id]; r == nil || r.member == nil {
			delete(told, id)
			frame.Unlinked = append(frame.Unlinked, []byte(id))
		}
	}
	for id, r := range h.peers {
		m := r.member
		if m == told[id] || id == l.id || told[id] == nil && len(told) == maxNeighbours {
			continue
		}
		told[id] = m
		frame.Linked = append(frame.Linked, &wire.Neighbour{
			Id: []byte(id), Name: m.Name, Version: m.Version, Addresses: l.encodeAddrs(m.Addrs),
		})
	}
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
		if a, err := addr.Parse(reach.GetAddress()); err == nil && slices.Contains(h.own.Load().advertised, a) {
			l.reach[a] = text.Clip(reach.GetError(), 256)
		}
	}
	if frame.GetProfile() != nil {
		l.setProfile(frame.GetProfile())
		h.elect(l.id, l)
	}
	if len(frame.GetLinked())+len(frame.GetUnlinked()) > 0 {
		l.applyRoster(frame)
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

func (l *Link) applyBeat(beat *wire.Beat) {
	now := l.host.uptime()
	if rtt := now - time.Duration(beat.GetEcho()+beat.GetHeld()); beat.GetEcho() > 0 && rtt >= 0 && rtt < now {
		l.rtt = rtt
		// A beat that was held up on the way says little about the clock.
		if rtt < beatEvery {
			l.skew = time.Unix(0, beat.GetWall()).Add(rtt / 2).Sub(l.host.cfg.Now())
		}
	}
	l.post(func(o *outbox) {
		o.echo, o.echoAt = beat.GetSent(), now
		o.beat = o.beat || beat.GetAnswerNow()
	})
}

func (l *Link) applyRoster(frame *wire.Control) {
	for _, id := range frame.GetUnlinked() {
		delete(l.sees, peer.ID(id))
	}
	for _, n := range frame.GetLinked() {
		id, err := peer.IDFromBytes(n.GetId())
		_, known := l.sees[id]
		if err != nil || len(id) > wire.MaxID || id == l.host.id || id == l.id || !known && len(l.sees) == maxNeighbours {
			continue
		}
		l.sees[id] = link.Member{
			ID: id, Name: text.Clip(n.GetName(), maxLabel), Version: text.Clip(n.GetVersion(), maxLabel),
			Addrs: l.decodeAddrs(n.GetAddresses()),
		}
	}
	if l.host.peers[l.id].primary == l {
		l.host.observer.Sees(l.id, l.neighbours())
	}
}

// neighbours needs host.mu.
func (l *Link) neighbours() []link.Member {
	return slices.SortedFunc(maps.Values(l.sees), func(a, b link.Member) int { return cmp.Compare(a.ID, b.ID) })
}

// pingPlain stands in for the heartbeat of a peer that sends none.
func (l *Link) pingPlain() {
	for l.sleep(beatEvery) {
		ctx, cancel := context.WithTimeout(l.ctx, deadAfter)
		result, ok := <-ping.Ping(ctx, l.host.libp2p, l.id)
		cancel()
		// A peer that says that it has no ping has answered all the same.
		if ok && (result.Error == nil || errors.Is(result.Error, multistream.ErrNotSupported[protocol.ID]{})) {
			l.Heard()
			l.host.mu.Lock()
			l.rtt = result.RTT
			l.host.mu.Unlock()
		}
	}
}
