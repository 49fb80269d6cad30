//go:build race

package sim

// The simulator has one goroutine, so the race detector only makes it slow.
func init() { *seeds, *size = 20, 20 }
