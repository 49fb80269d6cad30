package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/client"
)

func callCommand() *cobra.Command {
	var call client.ServiceCall
	all, timeout := false, durationFlag(10*time.Second)
	cmd := &cobra.Command{
		Use: "call SERVICE [BODY]", Short: "Ask any member that serves a service, or all of them", Args: takes(1, 2),
		Long: "Ask one of the members that serve a service, and print its reply. With no BODY, send standard input.\n" +
			"With --all, ask each of them, and exit 1 if any gives no reply.",
		Example: "  muster call price BTC\n  muster call --all --tag role=api ping hello",
	}
	withNode(cmd, func(ctx context.Context, node remote, args []string) (err error) {
		call.Service = args[0]
		call.Timeout = time.Duration(timeout)
		call.Body, err = bodyOf(ctx, cmd, args[1:])
		switch {
		case err != nil:
			return err
		case all:
			return callAll(ctx, node, call)
		}
		return callAny(ctx, node, call)
	})
	cmd.Flags().BoolVar(&all, "all", false, "ask every member that serves it")
	cmd.Flags().StringArrayVar(&call.Tags, "tag", nil, "only members with this `KEY=VALUE`; repeat it for several")
	cmd.Flags().Var(&timeout, "timeout", "how long to wait for replies")
	return cmd
}

func callAny(ctx context.Context, node remote, call client.ServiceCall) error {
	reply, err := node.CallAny(ctx, call)
	switch {
	case err != nil:
		return err
	case node.json:
		return node.done(json.Marshal(reply))
	}
	node.out.WholeBody(reply.Data)
	return nil
}

func callAll(ctx context.Context, node remote, call client.ServiceCall) error {
	raw, err := node.CallAll(ctx, call)
	list, err := client.Decode[client.ReplyList](raw, err)
	if err != nil {
		return err
	}
	var rows [][]cell
	failed := 0
	for _, reply := range list.Replies {
		answer := plain(strings.TrimSuffix(string(reply.Data), "\n"))
		if reply.Error != "" {
			answer = cell{"error: " + reply.Error, wrong}
			failed++
		}
		rows = append(rows, []cell{plain(reply.Name), plain(reply.ID.String()), answer})
	}
	if node.json {
		node.out.JSON(raw)
	} else {
		node.out.Table("NAME ID REPLY", rows)
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d members gave no reply", failed, len(list.Replies))
	}
	return nil
}
