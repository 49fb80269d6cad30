//go:build !linux

package cli

import "runtime/debug"

// releaseStartupMemory gives back the garbage of the start.
func releaseStartupMemory() error {
	debug.FreeOSMemory()
	return nil
}
