package plain

import "time"

const (
	// No peer is taken to have a lower limit than this. A stream that ends
	// after only smaller frames has ended for some other reason.
	minPeerLimit = 1 << 10

	// rust-libp2p closes a stream where go-libp2p resets it. It takes four
	// streams on a connection, and a fifth turns its GossipSub off for good.
	rustStreams      = 4
	rustDefaultLimit = 64 << 10
)

// peerLimit infers a peer's size limit from the streams that it has ended.
type peerLimit struct {
	bytes   int // a larger frame is left out
	closes  int
	lastEnd time.Time
}

// mayExplain reports whether a stream can have ended because of its largest frame.
func mayExplain(largest frame) bool { return largest.size > minPeerLimit && !largest.stale() }

// learn notes that the peer has closed or reset a stream.
//
// The peer does not say which frame it refused, but if any was over its limit
// then the largest was. Should a smaller one be over it too, the next stream
// ends as well, and the limit falls again.
func (l *peerLimit) learn(largest frame, closed bool) {
	endedBefore := time.Since(l.lastEnd) < maxRecentAge
	l.lastEnd = time.Now()

	// One reset may have any cause, and a wrong limit would cost the peer
	// messages that it can take. So the frame gets a second try, except with a
	// peer that has few streams to spare.
	if !closed && !endedBefore {
		return
	}
	l.bytes = largest.size - 1

	if closed {
		l.closes++
	}
	// The next stream is the last that rust-libp2p takes, so stop probing.
	if l.closes == rustStreams-1 {
		l.bytes = min(l.bytes, rustDefaultLimit)
	}
}
