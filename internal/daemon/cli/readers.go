package cli

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/client"
)

func readersCommand() *cobra.Command {
	cmd := withNode(&cobra.Command{
		Use: "readers", Short: "Show the named readers, and how far behind each is", Args: takes(0, 0),
		Long: "Show the named readers: the places that this node keeps for `muster sub --reader` and other programs.\n" +
			"LAG counts the messages that a reader has yet to handle. When RETENTION is 100% used, the first of them is dropped.",
		Example:    "  muster readers\n  muster readers rm billing",
		SuggestFor: []string{"reader", "consumers"},
	}, func(ctx context.Context, node remote, _ []string) error {
		return report(ctx, node, "/v1/readers", showReaders)
	})
	set := withNode(&cobra.Command{
		Use: "set NAME TOPIC [CURSOR]", Short: "Move a reader to a cursor, or to the oldest message", Args: takes(2, 3),
		Long:    "Move a reader to just after a cursor, or with none to the oldest message. This makes the reader\nif there is none. Stop its program first, or that will move it again.",
		Example: "  muster readers set billing orders",
	}, func(ctx context.Context, node remote, args []string) error {
		return node.done(node.CommitReader(ctx, args[0], args[1], strings.Join(args[2:], "")))
	})
	remove := withNode(&cobra.Command{
		Use: "rm NAME", Aliases: []string{"delete", "del"}, Short: "Remove a reader and its places", Args: takes(1, 1),
	}, func(ctx context.Context, node remote, args []string) error {
		return node.done(node.Call(ctx, http.MethodDelete, client.ReaderPath(args[0]), nil, nil))
	})
	cmd.AddCommand(set, remove)
	return cmd
}

func showReaders(out *printer, list client.ReaderList) {
	if len(list.Readers) == 0 {
		out.Linef("There are no named readers. `muster sub TOPIC --reader NAME` makes one.")
		return
	}
	var rows [][]cell
	for _, r := range list.Readers {
		rows = append(rows, []cell{plain(r.Name), plain(r.Topic), number(r.Lag), retentionUsed(r)})
	}
	out.Table("NAME TOPIC LAG RETENTION", rows)
}

func retentionUsed(r muster.ReaderStatus) cell {
	used := fmt.Sprintf("%.0f%% used", 100*r.RetentionUsed)
	switch {
	case r.Lost:
		return cell{"its log is gone", wrong}
	case r.Overtaken > 0:
		return cell{fmt.Sprintf("has dropped %d unread", r.Overtaken), wrong}
	case r.RetentionUsed >= 0.5:
		return cell{used, wary}
	}
	return plain(used)
}
