package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster"
)

func statusCommand() *cobra.Command {
	return withNode(&cobra.Command{Use: "status", Short: "Show a node, its seeds, its topics and its warnings", Args: takes(0, 0)},
		func(ctx context.Context, node remote, _ []string) error {
			return report(ctx, node, "/v1/status", showStatus)
		})
}

func showStatus(out *printer, s muster.Status) {
	readiness := cell{"ready", good}
	if !s.Ready {
		readiness = cell{"not ready: " + s.NotReady, wary}
	}
	out.Table("", [][]cell{
		{{"Node", bold}, plain(fmt.Sprintf("%s, in the cluster %s", s.Name, s.Cluster))},
		{{"ID", bold}, plain(s.ID.String())},
		{{"Version", bold}, plain(fmt.Sprintf("%s, up %s", s.Version, span(time.Since(s.Started))))},
		{{"State", bold}, readiness},
		{{"Peers", bold}, plain(fmt.Sprintf("%d connected, %d in the routing table", s.Connected, s.RoutingTable))},
		{{"Addresses", bold}, plain(strings.Join(s.Addresses, "  "))},
	})
	if d := s.Documents; d.Count > 0 {
		out.Line()
		out.Line(cell{"Documents ", bold}, plain(fmt.Sprintf("%d in the cluster. This node holds %d in %s, caches %s, and has put %s of its %s.",
			d.Count, d.Held, size(d.HeldBytes), size(d.CacheBytes), size(d.PutBytes), size(d.Quota))))
	}
	for _, seed := range s.Seeds {
		out.Line()
		showSeed(out, seed)
	}
	if len(s.Topics) > 0 {
		out.Line()
		showTopics(out, s.Topics)
	}
	if len(s.Warnings) > 0 {
		out.Line()
		showWarnings(out, s.Warnings)
	}
}

func showSeed(out *printer, seed muster.SeedStatus) {
	next := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return "in " + span(time.Until(t))
	}
	title := []cell{{"Seed ", bold}, plain(seed.Seed)}
	if seed.Error != "" {
		title = append(title, cell{" does not resolve: " + seed.Error, wrong})
	}
	if !seed.NextLookup.IsZero() {
		title = append(title, cell{" (next look-up " + next(seed.NextLookup) + ")", faint})
	}
	out.Line(title...)
	var rows [][]cell
	for _, a := range seed.Addresses {
		rows = append(rows, []cell{plain(a.Address), state(a.State), number(a.Attempts), plain(next(a.NextTry)), plain(a.Peer.String()), plain(a.Error)})
	}
	if len(rows) > 0 {
		out.Table("ADDRESS STATE DIALS NEXT NODE PROBLEM", rows)
	}
}

func showTopics(out *printer, topics []muster.TopicStatus) {
	notable := func(n uint64) cell {
		if n > 0 {
			return cell{fmt.Sprint(n), wary}
		}
		return number(n)
	}
	var rows [][]cell
	for _, t := range topics {
		if t.Plain {
			t.Name += " (plain)"
		}
		rows = append(rows, []cell{
			plain(t.Name), number(len(t.Followers)), notable(t.Lag), number(t.Published), number(t.Received),
			notable(t.Gaps), number(t.Retained), plain(size(t.LogBytes)),
		})
	}
	out.Table("TOPIC FOLLOWERS LAG PUBLISHED RECEIVED GAPS RETAINED LOG", rows)
}

func showWarnings(out *printer, warnings []muster.Warning) {
	for _, w := range warnings {
		kind := cell{"note   ", wary}
		if w.Fault {
			kind = cell{"fault  ", wrong}
		}
		out.Line(kind, cell{w.Code, bold}, plain(": "+w.Message))
		out.Line(plain("       "), cell{"fix: ", faint}, plain(w.Fix))
	}
}
