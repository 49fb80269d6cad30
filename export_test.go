package muster

import (
	"context"
	"time"

	"github.com/muster/muster/internal/disk"
)

// StartOn is Start for a node whose wall clock the test sets, and whose logs are on
// a disk of the test's.
func StartOn(ctx context.Context, cfg Config, now func() time.Time, fsys disk.FS) (*Node, error) {
	s, err := cfg.settle()
	if err != nil {
		return nil, err
	}
	s.now = now
	s.fs = fsys
	return start(ctx, s)
}
