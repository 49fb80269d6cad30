package transfer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A stream is used again, since opening one costs about as much as moving a chunk. It is not kept
// for long, so that a transfer follows its holder to a better connection.
const (
	keepIdleFor = 250 * time.Millisecond
	maxUses     = 256
)

// streams keeps the streams to holders between requests. A holder has no more than its window.
type streams struct {
	open func(context.Context, peer.ID) (Stream, error)

	mu   sync.Mutex
	idle []*keptStream
}

type keptStream struct {
	Stream
	to     peer.ID
	uses   int
	expiry *time.Timer
}

// take returns an idle stream to a holder, or else a new one.
func (s *streams) take(ctx context.Context, to peer.ID) (*keptStream, error) {
	if kept := s.remove(func(k *keptStream) bool { return k.to == to }); kept != nil {
		return kept, nil
	}
	ctx, cancel := context.WithTimeout(ctx, idleFor)
	defer cancel()
	stream, err := s.open(ctx, to)
	if err != nil {
		return nil, err
	}
	return &keptStream{Stream: stream, to: to}, nil
}

// giveBack takes a stream whose last answer has been read whole.
func (s *streams) giveBack(kept *keptStream) {
	kept.uses++
	if kept.uses == maxUses {
		_ = kept.Close() // nothing more is expected on it
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, kept)
	kept.expiry = time.AfterFunc(keepIdleFor, func() {
		if s.remove(func(k *keptStream) bool { return k == kept }) != nil {
			_ = kept.Close()
		}
	})
}

// remove takes the first idle stream that matches out of the list, or returns nil.
func (s *streams) remove(matches func(*keptStream) bool) *keptStream {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.idle, matches)
	if i < 0 {
		return nil
	}
	kept := s.idle[i]
	kept.expiry.Stop()
	s.idle = slices.Delete(s.idle, i, i+1)
	return kept
}
