package cli

import (
	"bytes"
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
	withNode(cmd, func(ctx context.Context, node remote, args []string) (err error) {
		var body []byte
		if len(args) == 3 {
			body = []byte(args[2])
		} else if !term.IsTerminal(int(os.Stdin.Fd())) {
			if body, err = readInput(ctx, cmd.InOrStdin()); err != nil {
				return err
			}
		}
		reply, err := node.Request(ctx, args[0], args[1], body, time.Duration(timeout))
		if node.out.Body(reply); err == nil && node.out.terminal && !bytes.HasSuffix(reply, []byte("\n")) {
			node.out.Line()
		}
		return err
	})
	cmd.Flags().Var(&timeout, "timeout", "how long to wait for the reply")
	return cmd
}
