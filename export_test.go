package muster

import (
	"context"
	"time"
)

// StartWithClock is Start for a node whose wall clock the test sets.
func StartWithClock(ctx context.Context, cfg Config, now func() time.Time) (*Node, error) {
	s, err := cfg.settle()
	if err != nil {
		return nil, err
	}
	s.now = now
	return start(ctx, s)
}
