//go:build unix

package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// awaitHangUp waits until the other end of a pipe or a socket is closed, and then
// returns true. It returns false when ctx ends, or if out cannot be watched. In that
// case the next write still finds the reader gone.
func awaitHangUp(ctx context.Context, out *os.File) bool {
	info, err := out.Stat()
	if err != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 {
		return false
	}

	// A context cannot interrupt poll, so its end closes a second pipe that is polled too.
	cancelled, cancel, err := os.Pipe()
	if err != nil {
		return false
	}
	defer cancelled.Close()
	defer cancel.Close()
	stop := context.AfterFunc(ctx, func() { _ = cancel.Close() })
	defer stop()

	// Linux reports an error or a hang-up unasked. macOS watches a descriptor only
	// if some event is asked for, so ask for the hang-up.
	watched := []unix.PollFd{
		{Fd: int32(out.Fd()), Events: unix.POLLHUP},
		{Fd: int32(cancelled.Fd()), Events: unix.POLLIN},
	}
	for {
		_, err := unix.Poll(watched, -1)
		if !errors.Is(err, unix.EINTR) {
			return err == nil && watched[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
		}
	}
}
