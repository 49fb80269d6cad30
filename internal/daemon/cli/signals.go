package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// surviveBrokenPipes makes a write to a closed standard output or error fail, where
// Go would otherwise end the process. It lasts until the process exits.
func surviveBrokenPipes() {
	// Unlike signal.Ignore, this is not passed on to child processes.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
}

// catchHangUps keeps SIGHUP from ending the process, for as long as that runs. One that comes
// while the node starts or reloads waits its turn.
func catchHangUps() <-chan os.Signal {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	return hangUps
}

// untilHangUp returns a context that SIGHUP ends, so that a command can clean up when its terminal
// closes. Under nohup the signal is ignored, and stays so.
func untilHangUp(ctx context.Context) (context.Context, context.CancelFunc) {
	if signal.Ignored(syscall.SIGHUP) {
		return context.WithCancel(ctx)
	}
	return signal.NotifyContext(ctx, syscall.SIGHUP)
}
