//go:build race

package sim

// The simulator runs one goroutine at a time, so the race detector only makes it slow.
func init() { *seeds, *size = 2, 12 }
