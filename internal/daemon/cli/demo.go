package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/demo"
)

func demoCommand() *cobra.Command {
	var keep bool
	cmd := &cobra.Command{
		Use: "demo", Short: "Run five nodes on this machine, and restart each under traffic", Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			return demo.Run(cmd.Context(), cmd.OutOrStdout(), self, keep)
		},
	}
	cmd.Flags().BoolVar(&keep, "keep", false, "leave the cluster up until Ctrl-C, and print its page's address")
	return cmd
}
