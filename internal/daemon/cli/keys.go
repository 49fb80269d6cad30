package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/datadir"
	"github.com/muster/muster/internal/version"
)

func idCommand() *cobra.Command {
	o := newOptions()
	cmd := &cobra.Command{
		Use: "id", Short: "Print a node's ID", Args: takes(0, 0),
		Long: "Print the ID of the key in --key-file or --data-dir, and make that folder's key if it has none.\nWith neither, ask the running node.",
	}
	load := borrow(o, cmd, "data-dir", "key-file", "api", "api-token-file")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		set, err := load()
		if err != nil {
			return err
		}
		key, local := o.node.Key, set.Get("data-dir").Given() || set.Get("key-file").Given()
		if !local || cmd.Flags().Changed("api") {
			if err := o.findNode(set); err != nil {
				return err
			}
			status, err := o.client().Status(cmd.Context())
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), status.ID)
			}
			if !errors.Is(err, client.ErrNoNode) || set.Get("api").Given() || o.node.DataDir == "" {
				return err
			}
		}
		if key == nil {
			var made bool
			if key, made, err = datadir.Key(o.node.DataDir); err != nil {
				return datadir.Explain(o.node.DataDir, err)
			} else if made {
				cmd.PrintErrln("muster: made a new key in", filepath.Clean(o.node.DataDir))
			}
		}
		return printID(cmd, key)
	}
	return cmd
}

func printID(cmd *cobra.Command, key crypto.PrivKey) error {
	id, err := peer.IDFromPrivateKey(key)
	if err == nil {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), id)
	}
	return err
}

func keygenCommand() *cobra.Command {
	return &cobra.Command{
		Use: "keygen FILE", Short: "Write a new key for --key-file or --authority-key, and print its ID", Args: takes(1, 1),
		Example: "  muster keygen authority.key",
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := datadir.NewKey(args[0])
			if err != nil {
				return explainCreate(args[0], err)
			}
			return printID(cmd, key)
		},
	}
}

func secretCommand() *cobra.Command {
	return &cobra.Command{
		Use: "secret [FILE]", Short: "Make a random secret, for --secret-file or --api-token-file", Args: takes(0, 1),
		Long:    "Write a random secret to a new FILE that only you can read. With no FILE, print it.",
		Example: "  muster secret secret\n  muster secret | docker secret create muster-secret -",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && args[0] != "-" {
				return writePrivate(args[0], datadir.NewSecret())
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), datadir.NewSecret())
			return err
		},
	}
}

// writePrivate writes a line to a new file that only its owner can read. With the shell's >, anyone usually can.
func writePrivate(path, line string) error {
	return explainCreate(path, atomicfile.Create(path, []byte(line+"\n")))
}

func explainCreate(path string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("%s exists, and is never overwritten; name another file", path)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("cannot write %s: there is no folder %s; make it first", path, filepath.Dir(path))
	}
	return fmt.Errorf("cannot write %s: %w", path, err)
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "muster", version.String())
			return err
		},
	}
}
