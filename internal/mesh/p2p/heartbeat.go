package p2p

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"github.com/multiformats/go-multistream"

	"github.com/muster/muster/internal/wire"
)

const (
	heartbeatEvery = time.Second
	// deadAfter is how long a peer may be silent before its link is closed.
	deadAfter = 3 * time.Second
)

// watch closes the link when the peer goes silent.
func (l *Link) watch() {
	for l.sleep(deadAfter - l.silence()) {
		if l.silence() >= deadAfter {
			l.close()
		}
	}
}

// requestBeat sends a heartbeat, and asks the peer to answer it at once.
func (l *Link) requestBeat() {
	l.post(func(o *outbox) {
		o.beat = true
		o.answerNow = true
	})
}

// applyBeat measures the round trip and the clock skew. It needs host.mu.
//
// A heartbeat echoes the time at which this node sent its own last one, and says
// how long the peer held that before replying. The rest of the time since then was
// spent on the network.
func (l *Link) applyBeat(beat *wire.Beat) {
	now := l.host.uptime()
	rtt := now - time.Duration(beat.GetEcho()+beat.GetHeld())
	hasEcho := beat.GetEcho() > 0
	plausible := rtt >= 0 && rtt < now
	if hasEcho && plausible {
		l.rtt = rtt
		l.noteTrip(rtt)
		// A beat that was held up on the way says little about the clock.
		if rtt < heartbeatEvery {
			peerNow := time.Unix(0, beat.GetWall()).Add(rtt / 2)
			l.skew = peerNow.Sub(l.host.cfg.Now())
		}
	}
	l.post(func(o *outbox) {
		o.echo = beat.GetSent()
		o.echoAt = now
		o.echoed = time.Duration(beat.GetEcho())
		if beat.GetAnswerNow() {
			o.beat = true
		}
	})
	select {
	case l.beatCame <- struct{}{}:
	default:
	}
}

// noteTrip tells the observer if a round trip changes the choice of transport. It needs host.mu.
func (l *Link) noteTrip(took time.Duration) {
	l.trips.Add(took)
	if chosen := l.chosen(); chosen != l.info.Chosen {
		l.info.Chosen = chosen
		l.host.choosePrimary(l.id, l)
	}
}

// pingPlain stands in for the heartbeat of a peer that sends none.
func (l *Link) pingPlain() {
	for l.sleep(heartbeatEvery) {
		ctx, cancel := context.WithTimeout(l.ctx, deadAfter)
		result, ok := <-ping.Ping(ctx, l.host.libp2p, l.id)
		cancel()
		// A peer that says that it has no ping has answered all the same.
		unsupported := errors.Is(result.Error, multistream.ErrNotSupported[protocol.ID]{})
		answered := ok && (result.Error == nil || unsupported)
		if answered {
			l.Heard()
			l.host.mu.Lock()
			l.rtt = result.RTT
			l.host.mu.Unlock()
		}
	}
}
