//go:build !unix

package cli

import (
	"context"
	"os"
)

// awaitHangUp cannot watch a pipe here. The next write finds the reader gone.
func awaitHangUp(context.Context, *os.File) bool { return false }
