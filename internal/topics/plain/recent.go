package plain

import "time"

// GossipSub has no acknowledgements, so what a peer has not read can only be
// guessed. These bound what is kept to send to one peer again.
const (
	maxRecentFrames = 8192
	maxRecentBytes  = 4 << 20
	// A peer drops a repeat only while it remembers the message, and
	// rust-libp2p remembers for a minute.
	maxRecentAge = 30 * time.Second
)

// frame is one RPC, with at most one message in it.
type frame struct {
	encoded []byte // with the length prefix
	size    int    // without it, which is what a peer's limit counts
	topic   string // of the message, or "" if there is none
	made    time.Time
}

func (f frame) stale() bool { return time.Since(f.made) > maxRecentAge }

// recent is the latest messages that were written to a stream, oldest first.
type recent struct {
	frames []frame
	bytes  int
}

func (r *recent) add(f frame) {
	r.frames = append(r.frames, f)
	r.bytes += f.size
}

// trim drops the oldest frames until the rest are within the bounds.
func (r *recent) trim() {
	for len(r.frames) > 0 {
		oldest := r.frames[0]
		if len(r.frames) <= maxRecentFrames && r.bytes <= maxRecentBytes && !oldest.stale() {
			return
		}
		r.frames[0] = frame{} // lets go of its bytes
		r.frames = r.frames[1:]
		r.bytes -= oldest.size
	}
}

// take removes all frames, and returns them.
func (r *recent) take() []frame {
	frames := r.frames
	*r = recent{}
	return frames
}
