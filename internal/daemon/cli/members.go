package cli

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/client"
)

func membersCommand() *cobra.Command {
	var tags, services []string
	cmd := withNode(&cobra.Command{
		Use: "members", Short: "Show every node of the cluster, with its tags, services and topics", Args: takes(0, 0),
		Example: "  muster members --tag role=api",
	}, func(ctx context.Context, node remote, _ []string) error {
		return report(ctx, node, "/v1/members?"+url.Values{"tag": tags, "service": services}.Encode(), showMembers)
	})
	cmd.Flags().StringArrayVar(&tags, "tag", nil, "only those with this `KEY=VALUE`; repeat it for several")
	cmd.Flags().StringArrayVar(&services, "service", nil, "only those that serve this")
	return cmd
}

func showMembers(out *printer, list client.MemberList) {
	if len(list.Members) == 0 {
		out.Linef("No member matches.")
		return
	}
	var rows [][]cell
	for _, m := range list.Members {
		var tags []string
		for _, key := range slices.Sorted(maps.Keys(m.Tags)) {
			tags = append(tags, key+"="+m.Tags[key])
		}
		tagCell := few(tags)
		if m.Old {
			tagCell = cell{"(its release has none)", faint}
		}
		rows = append(rows, []cell{
			plain(m.Name), state(m.State), plain(span(time.Since(m.Since)) + " ago"),
			tagCell, few(m.Services), few(m.Topics), plain(m.Version), plain(m.ID.String()),
		})
	}
	out.Table("NAME STATE SINCE TAGS SERVICES TOPICS VERSION ID", rows)
}

// few joins the first items of a list, and counts the rest. --json has them all.
func few(items []string) cell {
	const most = 6
	if len(items) <= most {
		return plain(strings.Join(items, ","))
	}
	return plain(strings.Join(items[:most], ",") + " and " + number(len(items)-most).text + " more")
}

func topicsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "topics", Short: "Show every topic of the cluster, and who follows it", Args: takes(0, 0)}
	return withNode(cmd, func(ctx context.Context, node remote, _ []string) error {
		members, err := node.Members(ctx)
		if err != nil {
			return err
		}
		return report(ctx, node, "/v1/topics", func(out *printer, list struct{ Topics []muster.Topic }) {
			showClusterTopics(out, list.Topics, members)
		})
	})
}

func showClusterTopics(out *printer, topics []muster.Topic, members []muster.Member) {
	if len(topics) == 0 {
		out.Linef("No member follows a topic.")
		return
	}
	var rows [][]cell
	for _, t := range topics {
		var names []string
		for _, m := range members {
			if slices.Contains(t.Followers, m.ID) {
				names = append(names, m.Name)
			}
		}
		rows = append(rows, []cell{plain(t.Name), number(len(t.Followers)), few(names)})
	}
	out.Table("TOPIC FOLLOWERS NAMES", rows)
}

func tagCommand() *cobra.Command {
	set := withNode(&cobra.Command{
		Use: "set KEY=VALUE", Short: "Give the node a tag, until it restarts", Args: takes(1, 2),
		Example: "  muster tag set role=api",
	}, func(ctx context.Context, node remote, args []string) error {
		key, value, isPair := strings.Cut(args[0], "=")
		switch {
		case isPair == (len(args) == 2):
			return usagef("write one tag, as KEY=VALUE")
		case !isPair:
			value = args[1]
		}
		return node.done(node.Call(ctx, http.MethodPut, "/v1/tags/"+client.Escape(key), nil, []byte(value)))
	})
	remove := withNode(&cobra.Command{
		Use: "rm KEY", Aliases: []string{"delete"}, Short: "Take a tag from the node, until it restarts", Args: takes(1, 1),
	}, func(ctx context.Context, node remote, args []string) error {
		return node.done(node.Call(ctx, http.MethodDelete, "/v1/tags/"+client.Escape(args[0]), nil, nil))
	})
	return parentCommand("tag", "Change a running node's tags", set, remove)
}
