package cli

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/client"
)

// verdictAfter is a little over the time that a dial has to fail.
const verdictAfter = 5 * time.Second

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Say what is wrong and how to fix it; exit 1 on a fault", Args: takes(0, 0),
		Long: "Say what is wrong with a node, and how to fix it. Exit 1 if there is a fault.\nIf first dials are still under way, wait a few seconds for them.",
	}
	return withNode(cmd, func(ctx context.Context, node remote, _ []string) error {
		var raw []byte
		var s muster.Status
		for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
			var err error
			raw, err = node.Get(ctx, "/v1/status")
			if s, err = client.Decode[muster.Status](raw, err); err != nil {
				return err
			}
			peers, err := node.Peers(ctx)
			if err != nil {
				return err
			}
			if time.Since(start) > verdictAfter || !undecided(s, peers) {
				break
			}
		}
		faulty := slices.ContainsFunc(s.Warnings, func(w muster.Warning) bool { return w.Fault })
		if node.json {
			node.out.JSON(raw)
		} else if showWarnings(node.out, s.Warnings); !faulty {
			node.out.Line(cell{"ok     ", good}, plain("no fault found: "+s.Name+" has "+count(s.Connected, "peer")+" and follows "+count(len(s.Topics), "topic")))
		}
		if faulty {
			return reported{errors.New("there is a fault")}
		}
		return nil
	})
}

// undecided reports whether a first look-up or dial is still under way.
func undecided(s muster.Status, peers []muster.Peer) bool {
	for _, seed := range s.Seeds {
		first := func(a muster.SeedAddress) bool { return a.State == "dialing" && a.Error == "" }
		if seed.Error == "" && len(seed.Addresses) == 0 || slices.ContainsFunc(seed.Addresses, first) {
			return true
		}
	}
	// A fresh connection over TCP may still be trying for QUIC.
	return len(s.Warnings) == 0 && slices.ContainsFunc(peers, func(p muster.Peer) bool {
		return p.Transport == "tcp" && p.ChosenTransport == "quic" && time.Since(p.Since) < verdictAfter
	})
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n).text + " " + noun
}
