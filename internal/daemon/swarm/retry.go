package swarm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
)

const (
	// managerPatience is how long one request is tried for. An election takes about 10 s.
	managerPatience = time.Minute
	// requestTimeout bounds one try. Without a leader, a manager answers after 20 s.
	requestTimeout = 30 * time.Second
)

// errManager marks a failure of the manager itself. It says nothing about an image,
// so nothing is rolled back because of it.
var errManager = errors.New("the manager does not answer")

// ask sends a request to the manager, and repeats it for as long as the manager is at
// fault. A request that failed may have been carried out, so it must be safe to repeat.
func ask[T any](ctx context.Context, s *Stack, request func(context.Context) (T, error)) (T, error) {
	return retry(ctx, s, func() (T, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return request(ctx)
	})
}

// retry is ask for a request that bounds its own time.
func retry[T any](ctx context.Context, s *Stack, request func() (T, error)) (T, error) {
	start := time.Now()
	for failed := false; ; failed = true {
		result, err := request()
		if ctx.Err() != nil && err != nil {
			return result, context.Cause(ctx)
		}
		if !transient(err) {
			if failed && s.outage.end() {
				s.say("the manager answers again")
			}
			return result, err
		}
		if s.outage.begin(start) {
			s.say("waiting for the manager: %v", err)
		}
		if time.Since(start) > managerPatience {
			return result, fmt.Errorf("%w: %w", errManager, err)
		}
		if err := pause(ctx); err != nil {
			return result, err
		}
	}
}

// transient reports whether a request may succeed later. The manager refuses a bad
// request with a status that names the kind of fault. It has none for "no leader".
func transient(err error) bool {
	if err == nil || errors.Is(err, errManager) {
		return false
	}
	if client.IsErrConnectionFailed(err) {
		return true
	}
	refused := errdefs.IsNotFound(err) || errdefs.IsInvalidArgument(err) || exists(err) ||
		errdefs.IsUnauthorized(err) || errdefs.IsPermissionDenied(err) || errdefs.IsNotImplemented(err)
	return !refused
}

func exists(err error) bool { return errdefs.IsConflict(err) || errdefs.IsAlreadyExists(err) }

// outage counts the time for which the manager has not answered.
type outage struct {
	mu    sync.Mutex
	since time.Time // zero while it answers
	ended time.Time
	total time.Duration
}

// begin reports whether the outage is a new one.
func (o *outage) begin(at time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.since.IsZero() {
		return false
	}
	o.since = at
	if at.Before(o.ended) {
		o.since = o.ended
	}
	return true
}

// end reports whether there was an outage.
func (o *outage) end() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.since.IsZero() {
		return false
	}
	o.ended = time.Now()
	o.total += o.ended.Sub(o.since)
	o.since = time.Time{}
	return true
}

// now reads a clock that stands still while the manager does not answer. Deadlines
// use it, so that an election is never held against an image.
func (s *Stack) now() time.Time {
	o := &s.outage
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.since.IsZero() {
		return o.since.Add(-o.total)
	}
	return time.Now().Add(-o.total)
}

// pause waits between two looks at the swarm.
func pause(ctx context.Context) error {
	select {
	case <-time.After(250 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
