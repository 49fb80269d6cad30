package p2p

import (
	"slices"
	"sync"
)

// pendingLinks holds the inbound connections whose handshake is under way. When it
// is full the oldest is evicted, so strangers who stay silent cannot keep a member out.
type pendingLinks struct {
	mu    sync.Mutex
	links []*Link // the oldest first
}

// add returns the link that had to make room, or nil. The caller must close it.
func (p *pendingLinks) add(l *Link) (evicted *Link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.links = append(p.links, l)
	if len(p.links) > maxPending {
		evicted = p.links[0]
		p.links = slices.Delete(p.links, 0, 1)
	}
	return evicted
}

func (p *pendingLinks) remove(l *Link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.links = slices.DeleteFunc(p.links, func(other *Link) bool { return other == l })
}
