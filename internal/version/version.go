// Package version says which Muster this is. It imports nothing else of Muster's.
package version

import (
	"runtime/debug"
	"sync"
)

const module = "github.com/muster/muster"

// stamp is set by the linker in packaged builds.
var stamp string

// String returns the stamp of a packaged build, or else the module version that
// the go command recorded, or else "devel".
var String = sync.OnceValue(func() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Replace == nil && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "devel"
})
