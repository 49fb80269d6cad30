package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/daemon/setting"
	"github.com/muster/muster/internal/datadir"
	"github.com/muster/muster/internal/text"
)

// authorityKey returns the setting of that name, which stores the key.
func authorityKey(key *crypto.PrivKey, usage string) *setting.Setting {
	read := func(path string) (crypto.PrivKey, error) {
		raw, err := text.ReadRaw(path)
		if err != nil {
			return nil, err
		}
		if parsed, ok := datadir.ParseKey(raw); ok {
			return parsed, nil
		}
		return nil, errors.New("the file is damaged, or is not a key; give the one that `muster keygen` wrote")
	}
	return &setting.Setting{Name: "authority-key", Kind: setting.Path, Usage: usage, Apply: store(key, discreetly(read, "muster keygen FILE"))}
}

// noVariables is for settings that only flags may give. On a node's host, MUSTER_SEEDS is that node's own.
func noVariables(string) (string, bool) { return "", false }

func inviteCommand() *cobra.Command {
	var key crypto.PrivKey
	terms := muster.Invitation{Expires: 24 * time.Hour}
	set := setting.Set{
		authorityKey(&key, "the authority's key, as muster keygen writes it"),
		{Name: "cluster", Kind: setting.Text, Default: "muster", Usage: "the cluster's name", Apply: store(&terms.Cluster, asIs)},
		{Name: "seed", Kind: setting.List, Usage: "where the new node looks for the cluster", Apply: collect(&terms.Seeds, asIs)},
		{Name: "expires", Kind: setting.Duration, Default: "24h", Usage: "for how long it can be used; a node that has joined stays", Apply: store(&terms.Expires, setting.ParseDuration)},
		{Name: "publish", Kind: setting.List, Usage: "topics or patterns that the node may publish to", Apply: collect(&terms.Publish, asIs)},
		{Name: "read", Kind: setting.List, Usage: "topics or patterns that the node may read", Apply: collect(&terms.Read, asIs)},
	}
	cmd := &cobra.Command{
		Use: "invite --authority-key FILE", Short: "Print an invite, which admits one node", Args: takes(0, 0),
		Long: "Print an invite for --invite-file. It admits one node, and is a secret until that has joined.\n" +
			"It needs no running node. With neither --publish nor --read, it grants everything.",
		Example: "  muster keygen authority.key\n  muster invite --authority-key authority.key --seed peers.example.com -o a.invite",
	}
	cmd.Flags().SortFlags = false
	set.Bind(cmd.Flags())
	asJSON := cmd.Flags().Bool("json", false, "print JSON, which has the invite's ID too")
	output := cmd.Flags().StringP("output", "o", "", "write the invite to this new `file`, which only you can read")
	cmd.MarkFlagsMutuallyExclusive("json", "output")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := set.Load(noVariables, ""); err != nil {
			return usageError{err}
		}
		if key == nil {
			return usagef("give --authority-key FILE; `muster keygen FILE` makes an authority")
		}
		// A script's empty variable must not turn a narrow invite into one that grants everything.
		if (set.Get("publish").Given() || set.Get("read").Given()) && len(terms.Publish)+len(terms.Read) == 0 {
			return usagef("--publish and --read name no topic; give one, or leave both out to grant everything")
		}
		invite, id, err := terms.Sign(key)
		if err != nil {
			return usageError{err}
		}
		if cmd.Flags().Changed("output") && *output != "-" {
			return writePrivate(*output, invite)
		}
		return printInvite(cmd, invite, id, time.Now().Add(terms.Expires).Truncate(time.Second), *asJSON)
	}
	return cmd
}

func printInvite(cmd *cobra.Command, invite string, id peer.ID, expires time.Time, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(struct {
			Invite  string    `json:"invite"`
			ID      peer.ID   `json:"id"`
			Expires time.Time `json:"expires"`
		}{invite, id, expires})
	}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		cmd.PrintErrf("# The invite %s admits one node until %s.\n", id, expires.Format(time.RFC3339))
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), invite)
	return err
}

const inviteMaker = "muster invite -o FILE"

func readInviteFile(path string) (string, error) {
	invite, err := discreetly(readInvite, inviteMaker)(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w. A node that has joined needs it no more, so there leave the setting out", err)
	}
	return invite, err
}

// readInvite joins the lines of a file, since mail and terminals wrap a long one.
func readInvite(path string) (string, error) {
	lines, err := readLines(path, "invite", inviteMaker)
	invite := strings.Join(lines, "")
	if len(text.Invite.FindAllString(strings.Join(lines, "\n"), 2)) > 1 {
		return "", errors.New("the file holds several invites; keep the one for this node")
	}
	return setting.Unquote(invite), err
}
