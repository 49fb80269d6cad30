package cli

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/text"
)

func valueCommand() *cobra.Command {
	get := withNode(&cobra.Command{Use: "get KEY", Short: "Print a value, or exit 1 if there is none", Args: takes(1, 1)}, getValue)
	remove := withNode(&cobra.Command{
		Use: "rm KEY", Aliases: []string{"delete", "del"}, Short: "Delete a value on every node", Args: takes(1, 1),
	}, func(ctx context.Context, node remote, args []string) error {
		return node.done(node.Call(ctx, http.MethodDelete, client.ValuePath(args[0]), nil, nil))
	})
	list := withNode(&cobra.Command{
		Use: "ls [PREFIX]", Aliases: []string{"list"}, Short: "Show the values whose keys start with PREFIX", Args: takes(0, 1),
	}, listValues)
	cmd := parentCommand("value", "Set, get and watch the values that all nodes share", setValueCommand(), get, remove, list, watchValuesCommand())
	cmd.Long = "Set, get and watch the values that all nodes share. Of two writes to one key, the later wins.\nA value is no lock, and there is no compare-and-swap."
	cmd.SuggestFor = []string{"values", "kv"}
	return cmd
}

func setValueCommand() *cobra.Command {
	var ttl durationFlag
	cmd := &cobra.Command{
		Use: "set KEY [VALUE]", Aliases: []string{"put"}, Short: "Set a value on every node", Args: takes(1, 2),
		Long:    "Set a value on every node. With no VALUE, take standard input as it is.",
		Example: "  muster value set config/limit 10\n  muster value set config/rules < rules.json\n  muster value set --ttl 1h maintenance on",
	}
	withNode(cmd, func(ctx context.Context, node remote, args []string) error {
		if len(args) == 1 && term.IsTerminal(int(os.Stdin.Fd())) {
			return usagef("there is no value; write `muster value set KEY VALUE`, or pipe it in")
		}
		data, err := bodyOf(ctx, cmd, args[1:])
		if err != nil {
			return err
		}
		return node.done(node.SetValue(ctx, args[0], data, time.Duration(ttl)))
	})
	cmd.Flags().Var(&ttl, "ttl", "delete the value after this time")
	cmd.Flag("ttl").DefValue = ""
	return cmd
}

func getValue(ctx context.Context, node remote, args []string) error {
	value, err := node.Value(ctx, args[0])
	switch {
	case err != nil:
		return err
	case node.json:
		return node.done(json.Marshal(value))
	}
	node.out.WholeBody(value.Data)
	return nil
}

func listValues(ctx context.Context, node remote, args []string) error {
	prefix := strings.Join(args, "")
	raw, err := node.ListValues(ctx, prefix)
	list, err := client.Decode[client.ValueList](raw, err)
	switch {
	case err != nil || node.json:
		return node.done(raw, err)
	case len(list.Values) == 0 && prefix == "":
		node.out.Linef("There are no values.")
		return nil
	case len(list.Values) == 0:
		node.out.Linef("No key starts with %q.", prefix)
		return nil
	}
	var rows [][]cell
	for _, v := range list.Values {
		expires := ""
		if !v.Expires.IsZero() {
			expires = "in " + span(time.Until(v.Expires))
		}
		rows = append(rows, []cell{plain(v.Key), number(len(v.Data)), plain(span(time.Since(v.Time)) + " ago"), plain(expires), preview(v.Data)})
	}
	node.out.Table("KEY BYTES SET EXPIRES VALUE", rows)
	return nil
}

func preview(data []byte) cell {
	const most = 60
	line := strings.TrimSuffix(string(data), "\n")
	if len(line) > most {
		return plain(text.Clip(line, most) + "…")
	}
	return plain(line)
}

func watchValuesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "watch [PREFIX]", Short: "Print the values under PREFIX, and then each change", Args: takes(0, 1),
		Long: "Print the values under PREFIX, and then each change, a line for each. If the node restarts,\nwatch goes on with what has changed meanwhile. A program should read --json.",
	}
	return withNode(cmd, func(ctx context.Context, node remote, args []string) error {
		ctx, cancel := untilOutputCloses(ctx)
		defer cancel()
		notes := newPrinter(cmd.ErrOrStderr())
		err := node.WatchValues(ctx, client.ValueWatch{
			Prefix: strings.Join(args, ""),
			Lost:   notes.NoteLost,
			Line:   func(line client.ValueLine) error { return printChange(node, line) },
		})
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
}

func printChange(node remote, line client.ValueLine) error {
	switch {
	case node.json:
		if err := node.done(json.Marshal(line)); err != nil {
			return err
		}
	case line.Type == "deleted":
		node.out.Line(plain(line.Key), cell{" is deleted", wary})
	default:
		node.out.Line(plain(line.Key + " = " + strings.TrimSuffix(string(line.Data), "\n")))
	}
	return node.out.Flush()
}
