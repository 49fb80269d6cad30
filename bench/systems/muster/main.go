// Muster is an application that embeds the library.
package main

import (
	"github.com/muster/muster/bench/systems/internal/library"
	w "github.com/muster/muster/bench/worker"
)

func main() {
	w.Main(func(spec w.Spec, deliver func([]byte)) w.System {
		s := library.Start(spec)
		s.Read(spec, deliver)
		return s
	})
}
