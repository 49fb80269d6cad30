package keeper

import (
	"sync"
	"sync/atomic"

	"github.com/muster/muster/internal/documents/chunks"
)

// maxChanges bounds the hashes that wait for a review. Past it, all are reviewed.
const maxChanges = 4096

// Changes collects what a keeper is to review. It is apart from the keeper, since the directory
// reports changes from its first moment. None of its methods blocks.
type Changes struct {
	wake        chan struct{}
	membersSeen atomic.Bool

	mu     sync.Mutex
	hashes map[chunks.Hash]bool
	all    bool
}

// NewChanges returns changes that ask for a review of everything.
func NewChanges() *Changes {
	return &Changes{wake: make(chan struct{}, 1), hashes: map[chunks.Hash]bool{}, all: true}
}

// Document asks for a review of one document.
func (c *Changes) Document(hash chunks.Hash) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.hashes) < maxChanges {
		c.hashes[hash] = true
	} else {
		c.all = true
	}
	c.poke()
}

// Cluster asks for a review of all, since the members, their rights or the settings have changed.
func (c *Changes) Cluster() {
	c.membersSeen.Store(false)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all = true
	c.poke()
}

func (c *Changes) poke() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Changes) take() (hashes map[chunks.Hash]bool, all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	hashes, all = c.hashes, c.all
	c.hashes = map[chunks.Hash]bool{}
	c.all = false
	return hashes, all
}
