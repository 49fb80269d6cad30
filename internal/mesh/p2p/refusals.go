package p2p

import (
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/transport"
)

// refusalLog limits the warnings about refused connections to one a minute.
// Strangers retry for ever, and would otherwise fill the log.
type refusalLog struct {
	mu         sync.Mutex
	last       time.Time
	suppressed int
	total      uint64
}

func (h *Host) noteRefusal(conn transport.CapableConn, reason string) {
	r := &h.refused
	r.mu.Lock()
	defer r.mu.Unlock()
	r.total++
	if time.Since(r.last) < time.Minute {
		r.suppressed++
		return
	}
	h.log.Warn("refused a connection", "peer", conn.RemotePeer().String(), "address", conn.RemoteMultiaddr().String(),
		"reason", reason, "others_since_last_report", r.suppressed)
	r.last = time.Now()
	r.suppressed = 0
}

// Refused counts the inbound connections that were not admitted.
func (h *Host) Refused() uint64 {
	h.refused.mu.Lock()
	defer h.refused.mu.Unlock()
	return h.refused.total
}
