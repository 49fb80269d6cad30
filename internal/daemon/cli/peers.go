package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/daemon/setting"
	"github.com/muster/muster/internal/text"
)

func peersCommand() *cobra.Command {
	return withNode(&cobra.Command{Use: "peers", Short: "Show each peer, its addresses, and which one is in use", Args: takes(0, 0)},
		func(ctx context.Context, node remote, _ []string) error {
			return report(ctx, node, "/v1/peers", showPeers)
		})
}

func showPeers(out *printer, list client.PeerList) {
	if len(list.Peers) == 0 {
		out.Linef("This node knows no peers. `muster doctor` says why.")
		return
	}
	ago := func(t time.Time) cell {
		if t.IsZero() {
			return plain("")
		}
		return plain(span(time.Since(t)) + " ago")
	}
	var peers, addresses [][]cell
	for _, p := range list.Peers {
		rtt := ""
		if p.RTT > 0 {
			rtt = fmt.Sprintf("%.2f ms", p.RTT.Seconds()*1000)
		}
		if p.Plain {
			p.Version = "plain peer"
		}
		peers = append(peers, []cell{plain(p.Name), state(p.State), ago(p.Since), plain(p.Path), plain(p.Transport), plain(rtt), plain(p.Version), plain(p.ID.String())})

		name, listed := plain(p.Name), false
		for _, a := range p.Addresses {
			use := cell{tone: good}
			if a.Address == p.Via {
				use.text, listed = "in use", true
			}
			addresses = append(addresses, []cell{name, plain(a.Address), use, plain(a.Scope), plain(a.Source), ago(a.LastSuccess), ago(a.LastFailure)})
			name = plain("")
		}
		if !listed && p.Via != "" {
			addresses = append(addresses, []cell{name, plain(p.Via), {"in use", good}, plain(p.Path), plain("it dialled us")})
		}
	}
	out.Table("NAME STATE SINCE PATH TRANSPORT RTT VERSION ID", peers)
	out.Line()
	out.Table("NAME ADDRESS USE SCOPE SOURCE WORKED FAILED", addresses)
}

func forgetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "forget PEER", Short: "Remove a peer, by ID or name, from the address book", Args: takes(1, 1),
		Long: "Remove a peer, by ID or name, from this node's address book. With --everywhere, remove it\n" +
			"from the member list and the address book of every node. A peer that runs again comes back.",
	}
	everywhere := cmd.Flags().Bool("everywhere", false, "remove a member that has gone, on every node")
	return withNode(cmd, func(ctx context.Context, node remote, args []string) error {
		route := "/v1/peers/"
		if *everywhere {
			route = "/v1/members/"
		}
		raw, err := node.Call(ctx, http.MethodDelete, route+client.Escape(args[0]), nil, nil)
		forgotten, err := client.Decode[struct{ ID peer.ID }](raw, err)
		if err == nil && node.json {
			node.out.JSON(raw)
		} else if err == nil {
			node.out.Linef("forgot %s", forgotten.ID)
		}
		return err
	})
}

func connectCommand() *cobra.Command {
	var ids, addresses []string
	need, timeout := 1, durationFlag(10*time.Second)
	cmd := withNode(&cobra.Command{
		Use: "connect [ID | ADDRESS]...", Short: "Reach some of a set of nodes at a set of addresses",
		Long:    "Reach --need of the IDs, at any of the addresses, which take any spelling of a seed.\nWith no IDs, any member will do. With no addresses, the node uses its address book and Kademlia.",
		Example: "  muster connect --need 2 12D3…A 12D3…B 12D3…C seeds.example.com:4001",
	}, func(ctx context.Context, node remote, args []string) error {
		// A comma in a password would split it, and each piece would be quoted as an address.
		for _, value := range slices.Concat(args, ids, addresses) {
			if text.HasCredentials(value) {
				return usagef("%q: %w", text.Redact(value), text.ErrCredentials)
			}
		}
		target := struct {
			IDs       []string `json:"ids"`
			Addresses []string `json:"addresses"`
			Need      int      `json:"need"`
			Timeout   string   `json:"timeout"`
		}{splitAll(ids), splitAll(addresses), need, timeout.String()}
		for _, arg := range splitAll(args) {
			if _, err := peer.Decode(arg); err == nil {
				target.IDs = append(target.IDs, arg)
			} else {
				target.Addresses = append(target.Addresses, arg)
			}
		}
		body, _ := json.Marshal(target) // never fails
		raw, err := node.Call(ctx, http.MethodPost, "/v1/connect", nil, body)
		if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Code == "unreachable" {
			raw = refusal.Body
		} else if err != nil {
			return err
		}
		outcome, decodeErr := client.Decode[muster.Outcome](raw, nil)
		if node.json {
			node.out.JSON(raw)
		} else {
			showOutcome(node.out, outcome)
		}
		return errors.Join(err, decodeErr)
	})
	cmd.Flags().StringArrayVar(&ids, "id", nil, "a node that counts")
	cmd.Flags().StringArrayVar(&addresses, "address", nil, "where to look")
	cmd.Flags().IntVar(&need, "need", need, "how many nodes to reach")
	cmd.Flags().Var(&timeout, "timeout", "how long to try")
	return cmd
}

func splitAll(values []string) (items []string) {
	for _, value := range values {
		items = append(items, setting.SplitList(value)...)
	}
	return items
}

func showOutcome(out *printer, outcome muster.Outcome) {
	var rows [][]cell
	for _, c := range outcome.Connected {
		rows = append(rows, []cell{plain(c.Address), plain(c.ID.String()), state("connected")})
	}
	for _, a := range outcome.Attempts {
		if a.Error != "" {
			rows = append(rows, []cell{plain(a.Address), plain(a.Peer.String()), {a.Error, wary}})
		}
	}
	if len(rows) > 0 {
		out.Table("ADDRESS NODE OUTCOME", rows)
	}
}
