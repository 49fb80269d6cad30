package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// bodyBudget bounds the large bodies in memory at once; others wait their turn.
	bodyBudget = 64 << 20
	smallBody  = 32 << 10
	// A body may pause for stallTimeout, and take bodyTimeout in all.
	stallTimeout = 10 * time.Second
	bodyTimeout  = 2 * time.Minute
	maxTimeout   = 10 * time.Minute
)

// await takes n of a budget, or gives up.
func await(ctx context.Context, budget *semaphore.Weighted, n int64) error {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	if budget.Acquire(ctx, n) != nil {
		return problem{http.StatusServiceUnavailable, "busy", "too many large bodies are being sent at once; try again"}
	}
	return nil
}

// readBody returns a body of at most limit bytes, and what to call when it is
// no longer needed.
func (s *Server) readBody(w http.ResponseWriter, r *http.Request, limit int) (body []byte, release func(), err error) {
	if r.ContentLength > int64(limit) {
		return nil, nil, tooLarge(limit)
	}
	control := http.NewResponseController(w)
	in := patientReader{http.MaxBytesReader(w, r.Body, int64(limit)), control, time.Now().Add(bodyTimeout)}
	buf := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), smallBody)+bytes.MinRead))
	// A body of unknown length is charged for only once it has turned out large,
	// and then for the most that it may be, until it has ended.
	release = func() {}
	if _, err = buf.ReadFrom(io.LimitReader(in, smallBody+1)); err == nil && buf.Len() > smallBody {
		size := r.ContentLength
		if size < 0 {
			size = int64(limit)
		}
		if err = await(r.Context(), s.bodies, size); err != nil {
			return nil, nil, err
		}
		buf.Grow(max(int(r.ContentLength)-buf.Len(), 0) + bytes.MinRead)
		_, err = buf.ReadFrom(in)
		kept := min(int64(buf.Cap()), size)
		s.bodies.Release(size - kept)
		release = func() { s.bodies.Release(kept) }
	}
	if err == nil {
		_ = control.SetReadDeadline(time.Time{})
		return buf.Bytes(), release, nil
	}
	release()
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, nil, tooLarge(limit)
	}
	return nil, nil, problem{http.StatusRequestTimeout, "incomplete-body", "the body did not arrive whole and in time; nothing was done"}
}

func tooLarge(limit int) error {
	return problem{http.StatusRequestEntityTooLarge, "too-large",
		fmt.Sprintf("the body is over this route's limit of %d bytes; send less at a time. The limit for one message is --max-message-bytes", limit)}
}

type patientReader struct {
	io.Reader
	control *http.ResponseController
	end     time.Time
}

func (r patientReader) Read(p []byte) (int, error) {
	_ = r.control.SetReadDeadline(time.Now().Add(min(stallTimeout, time.Until(r.end))))
	return r.Reader.Read(p)
}

func parseTimeout(text string) (time.Duration, error) {
	timeout, err := time.ParseDuration(cmp.Or(text, "10s"))
	if err != nil || timeout <= 0 || timeout > maxTimeout {
		return 0, invalid("timeout %.40q: give a time up to 10m, such as 500ms or 10s", text)
	}
	return timeout, nil
}

// withTimeout bounds a request's work by a timeout that its client gave.
func withTimeout(w http.ResponseWriter, r *http.Request, text string) (context.Context, context.CancelFunc, error) {
	timeout, err := parseTimeout(text)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := within(w, r, timeout)
	return ctx, cancel, nil
}

func within(w http.ResponseWriter, r *http.Request, timeout time.Duration) (context.Context, context.CancelFunc) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(timeout + writeTimeout))
	return context.WithTimeout(r.Context(), timeout)
}
