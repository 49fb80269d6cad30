// Package child prepares the processes that the demo and the tests start. It
// imports nothing else of Muster's.
package child

import (
	"os"
	"slices"
	"strings"
)

// Environ returns the environment without Muster's own settings.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "MUSTER_") })
}
