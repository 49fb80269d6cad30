package muster

import (
	"context"
	"time"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/documents/keeper"
)

// StartOn is Start for a node whose wall clock and waits the test sets, and whose logs are on
// a disk of the test's.
func StartOn(ctx context.Context, cfg Config, now func() time.Time, fsys disk.FS, timing keeper.Timing) (*Node, error) {
	s, err := cfg.settleInFolder()
	if err != nil {
		return nil, err
	}
	s.now = now
	s.fs = fsys
	s.documentTiming = timing
	return start(ctx, s)
}
