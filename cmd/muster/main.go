// Command muster runs a node of a libp2p cluster, and talks to one.
package main

import (
	"os"

	"github.com/muster/muster/internal/daemon/cli"
)

func main() {
	abortOnCrash()
	os.Exit(cli.Main(os.Args[1:]))
}
