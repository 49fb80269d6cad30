package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"syscall"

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
			// However it is ended, the demo stops its nodes and removes their folders.
			surviveBrokenPipes()
			ctx, stop := untilHangUp(cmd.Context())
			defer stop()
			ctx, cancel := untilOutputCloses(ctx)
			defer cancel()
			out := &watchedWriter{to: cmd.OutOrStdout(), failed: cancel}
			err = demo.Run(ctx, out, self, keep)
			if errors.Is(context.Cause(ctx), errOutputClosed) || errors.Is(out.err, syscall.EPIPE) {
				return nil
			}
			return cmp.Or(out.err, err)
		},
	}
	cmd.Flags().BoolVar(&keep, "keep", false, "leave the cluster up until Ctrl-C, and print its page's address")
	return cmd
}
