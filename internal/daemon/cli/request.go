package cli

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func requestCommand() *cobra.Command {
	timeout := durationFlag(10 * time.Second)
	cmd := &cobra.Command{
		Use: "request PEER SERVICE [BODY]", Short: "Send a request to one node, and print its reply", Args: takes(2, 3),
		Long:    "Send a request to one node, by ID or name, and print its reply. With no BODY, send standard input.",
		Example: "  muster request node2 ping hello",
	}
	withNode(cmd, func(ctx context.Context, node remote, args []string) error {
		body, err := bodyOf(ctx, cmd, args[2:])
		if err != nil {
			return err
		}
		reply, err := node.Request(ctx, args[0], args[1], body, time.Duration(timeout))
		if err == nil {
			node.out.WholeBody(reply)
		}
		return err
	})
	cmd.Flags().Var(&timeout, "timeout", "how long to wait for the reply")
	return cmd
}

// bodyOf returns the one argument that is left, or else standard input unless that is a terminal.
func bodyOf(ctx context.Context, cmd *cobra.Command, rest []string) ([]byte, error) {
	switch {
	case len(rest) > 0:
		return []byte(rest[0]), nil
	case term.IsTerminal(int(os.Stdin.Fd())):
		return nil, nil
	}
	return readInput(ctx, cmd.InOrStdin())
}
