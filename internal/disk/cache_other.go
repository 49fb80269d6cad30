//go:build !linux

package disk

// Uncache does nothing on this system.
func Uncache(File, int64, int64) {}
