package swarm

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

const (
	// maxLine is where a line that never ends is broken.
	maxLine = 1 << 20
	// outputTimeout is how long an engine may send nothing of the past output that it
	// was asked for. One that has just gone down never answers.
	outputTimeout = 10 * time.Second
)

var errNoOutput = errors.New("its engine sends nothing")

type line struct {
	time time.Time
	text string
	// entries is how many entries of Docker's log it took, which is what a tail counts.
	entries int
}

// lineWriter puts lines together. Docker sends a long one in several frames,
// and each frame starts with a time.
type lineWriter struct {
	emit    func(line)
	pending []byte
	entries int
	time    time.Time
}

func (w *lineWriter) Write(frame []byte) (int, error) {
	for piece := range bytes.Lines(frame) {
		stamp, rest, _ := bytes.Cut(piece, []byte(" "))
		if t, err := time.Parse(time.RFC3339Nano, string(stamp)); err == nil {
			piece, w.time = rest, t
			w.entries++
		}
		w.pending = append(w.pending, piece...)
		if bytes.HasSuffix(piece, []byte("\n")) || len(w.pending) >= maxLine {
			w.flush()
		}
	}
	return len(frame), nil
}

func (w *lineWriter) flush() {
	if len(w.pending) > 0 {
		w.emit(line{w.time, strings.TrimRight(string(w.pending), "\r\n"), w.entries})
		w.pending, w.entries = w.pending[:0], 0
	}
}

// read gives emit each line of a task's output.
func (s *Stack) read(ctx context.Context, t swarm.Task, options client.TaskLogsOptions, emit func(line)) error {
	options.ShowStdout, options.ShowStderr, options.Timestamps = true, true, true
	var stream *watchedStream
	_, err := retry(ctx, s, func() (_ struct{}, err error) {
		stream, err = s.openOutput(ctx, t, options)
		return struct{}{}, err
	})
	if err != nil {
		return err
	}
	defer stream.close()

	stdout, stderr := &lineWriter{emit: emit}, &lineWriter{emit: emit}
	defer stdout.flush()
	defer stderr.flush()
	if t.Spec.ContainerSpec.TTY {
		return copyLines(stdout, stream)
	}
	_, err = stdcopy.StdCopy(stdout, stderr, stream)
	return err
}

// copyLines stands in for frames, which a terminal's output lacks. A read could
// otherwise end in the middle of a line's time.
func copyLines(to *lineWriter, from io.Reader) error {
	lines := bufio.NewReader(from)
	for {
		piece, err := lines.ReadSlice('\n')
		_, _ = to.Write(piece) // never fails
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

func (s *Stack) openOutput(ctx context.Context, t swarm.Task, options client.TaskLogsOptions) (*watchedStream, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	watchdog := time.AfterFunc(requestTimeout, func() { cancel(errNoOutput) })
	defer watchdog.Stop()
	body, err := s.docker.TaskLogs(ctx, t.ID, options)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	return &watchedStream{ctx: ctx, cancel: cancel, body: body, watchdog: watchdog, endless: options.Follow}, nil
}

// watchedStream bounds each wait for output and not the whole, since an engine sends a
// long log at 10 MB/s at most.
type watchedStream struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	body     io.ReadCloser
	watchdog *time.Timer
	endless  bool
}

func (w *watchedStream) Read(p []byte) (int, error) {
	if !w.endless {
		w.watchdog.Reset(outputTimeout)
		defer w.watchdog.Stop()
	}
	n, err := w.body.Read(p)
	if err != nil && w.ctx.Err() != nil {
		err = context.Cause(w.ctx)
	}
	return n, err
}

func (w *watchedStream) close() {
	_ = w.body.Close()
	w.cancel(nil)
}

// lastLines returns the end of a task's output, for an error.
func (s *Stack) lastLines(ctx context.Context, t swarm.Task) string {
	if !hasRun(t) {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, outputTimeout)
	defer cancel()
	var lines []string
	err := s.read(ctx, t, client.TaskLogsOptions{Tail: "15"}, func(l line) { lines = append(lines, "| "+l.text) })
	if err != nil {
		lines = append(lines, "(they cannot be read: "+err.Error()+")")
	}
	if len(lines) == 0 {
		return ""
	}
	return "\nThe task's last lines:\n" + strings.Join(lines, "\n")
}
