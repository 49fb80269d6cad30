package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/daemon/setting"
	"github.com/muster/muster/internal/text"
)

func banCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "ban PEER", Short: "Put a node out of the cluster, everywhere", Args: takes(1, 1),
		Long: "Put a node, by ID or name, out of the cluster. The ID of an invite bans that invite.\n" +
			"Where there is an authority, this command signs with its key, which is not sent to the node.",
		Example: "  muster ban worker-3 --authority-key authority.key",
	}
	d := newDecision(cmd, false)
	cmd.Flags().BoolVar(&d.order.Purge, "purge", false, "also hide the node's messages from readers")
	return withNode(cmd, d.run)
}

func unbanCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "unban PEER", Short: "Lift a ban", Args: takes(1, 1)}
	return withNode(cmd, newDecision(cmd, true).run)
}

// decision is a ban or an unban on its way to a node.
type decision struct {
	cmd      *cobra.Command
	order    muster.Order
	key      crypto.PrivKey
	settings setting.Set
	signOnly bool
	signed   string
}

func newDecision(cmd *cobra.Command, unban bool) *decision {
	d := &decision{cmd: cmd, order: muster.Order{Unban: unban}}
	d.settings = setting.Set{authorityKey(&d.key, "the authority's key, where the cluster has one")}
	d.settings.Bind(cmd.Flags())
	cmd.Flags().BoolVar(&d.signOnly, "sign-only", false, "print the signed order and ask no node, for a key that is kept offline")
	cmd.Flags().StringVar(&d.order.Cluster, "cluster", "muster", "with --sign-only, the cluster's name")
	cmd.Flags().StringVar(&d.signed, "order", "", "the line that --sign-only printed, in place of the key")
	return d
}

func (d *decision) run(ctx context.Context, node remote, args []string) error {
	if err := d.settings.Load(noVariables, ""); err != nil {
		return usageError{err}
	}
	if d.signOnly {
		return d.printOrder(node, args[0])
	}
	subject, err := client.Decode[client.Subject](node.Get(ctx, fmt.Sprintf("/v1/bans/%s?unban=%t", client.Escape(args[0]), d.order.Unban)))
	if err != nil {
		return err
	}
	if d.order.Unban && !subject.Banned {
		return fmt.Errorf("%s is not banned on this node; `muster bans` shows who is", subject.ID)
	}
	if d.key != nil {
		d.order.Cluster, d.order.Peer, d.order.Name, d.order.Invite = subject.Cluster, subject.ID, subject.Name, subject.Invite
		if d.signed, err = d.order.Sign(d.key); err != nil {
			return err
		}
	}

	method, verb := http.MethodPut, "banned"
	if d.order.Unban {
		method, verb = http.MethodDelete, "unbanned"
	}
	body, _ := json.Marshal(client.BanBody{Order: d.signed, Purge: d.order.Purge}) // never fails
	raw, err := node.Call(ctx, method, "/v1/bans/"+subject.ID.String(), nil, body)
	if err != nil || node.json {
		return node.done(raw, err)
	}
	if subject.Name != "" {
		node.out.Linef("%s %s (%s)", verb, subject.Name, subject.ID)
	} else {
		node.out.Linef("%s %s", verb, subject.ID)
	}
	return d.sayWhatIsLeft(ctx, node)
}

func (d *decision) printOrder(node remote, subject string) (err error) {
	d.order.Peer, err = peer.Decode(subject)
	if err != nil || d.key == nil {
		return usagef("--sign-only asks no node, so it takes --authority-key, and an ID and not a name")
	}
	signed, err := d.order.Sign(d.key)
	if err == nil {
		node.out.Linef("%s", signed)
	}
	return err
}

// sayWhatIsLeft warns of the ways in which an order that was taken does not do all that it seems to.
func (d *decision) sayWhatIsLeft(ctx context.Context, node remote) error {
	status, err := node.Status(ctx)
	if err != nil {
		return err
	}
	if status.Connected == 0 {
		d.cmd.PrintErrln("muster: this node has no peers now; the others get the order when they connect to it")
	}
	if d.order.Unban {
		return nil
	}
	for _, w := range status.Warnings {
		if w.Code == "old-member" {
			d.cmd.PrintErrln("muster:", text.Printable(w.Message))
		}
	}
	if d.signed == "" {
		d.cmd.PrintErrln("muster: if that node has the cluster's secret, it can return under a new key; rotate the secret too")
	}
	return nil
}

func bansCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "bans", Short: "Show the bans that are in force", Args: takes(0, 0)}
	return withNode(cmd, func(ctx context.Context, node remote, _ []string) error {
		return report(ctx, node, "/v1/bans", showBans)
	})
}

func showBans(out *printer, list struct{ Bans []muster.Ban }) {
	if len(list.Bans) == 0 {
		out.Linef("Nobody is banned.")
		return
	}
	var rows [][]cell
	for _, ban := range list.Bans {
		messages := "kept"
		if ban.Purge {
			messages = "hidden"
		}
		rows = append(rows, []cell{plain(ban.Name), moment(ban.Time), plain(messages), plain(ban.ID.String()), plain(ban.Signer.String())})
	}
	out.Table("NAME SINCE MESSAGES ID SIGNER", rows)
}

func moment(t time.Time) cell { return plain(t.UTC().Format(time.RFC3339)) }

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "audit", Short: "Show each join by invite, ban and unban, with its time and its signer", Args: takes(0, 0)}
	return withNode(cmd, func(ctx context.Context, node remote, _ []string) error {
		return report(ctx, node, "/v1/audit", showAudit)
	})
}

func showAudit(out *printer, list struct{ Entries []muster.AuditEntry }) {
	if len(list.Entries) == 0 {
		out.Linef("No node has joined by invite, and none has been banned.")
		return
	}
	var rows [][]cell
	for _, e := range list.Entries {
		var details []string
		if e.Purge {
			details = append(details, "purge")
		}
		if e.Rights != nil {
			details = append(details, "publish="+strings.Join(e.Rights.Publish, ","), "read="+strings.Join(e.Rights.Read, ","))
		}
		rows = append(rows, []cell{moment(e.Time), plain(e.Type), plain(e.Name), plain(e.Peer.String()), plain(e.Signer.String()), plain(strings.Join(details, " "))})
	}
	out.Table("TIME WHAT NAME ID SIGNER DETAILS", rows)
}
