package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/daemon/clusterbench"
)

func benchCommand() *cobra.Command {
	plan := clusterbench.Plan{Messages: 100_000, Size: 256}
	cmd := withNode(&cobra.Command{
		Use: "bench", Short: "Measure your running cluster on a scratch topic", Args: takes(0, 0),
		Long: "Publish through this node to every connected peer, on a scratch topic, and report the rate at\nwhich all of them read it and the time until all confirm one message. Then drop the topic everywhere.",
	}, func(ctx context.Context, node remote, _ []string) error {
		if plan.Messages < 1 || plan.Size < 1 {
			return usagef("--messages and --size must be 1 or more")
		}
		result, err := clusterbench.Run(ctx, node.Client, plan)
		if err != nil {
			return err
		}
		if node.json {
			raw, err := json.Marshal(result)
			node.out.JSON(raw)
			return err
		}
		ms := func(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }
		node.out.Table("", [][]cell{
			{{"Followers", bold}, plain(fmt.Sprintf("%d, and %d peers that do not run `muster run`", result.Followers, result.Skipped))},
			{{"Throughput", bold}, plain(fmt.Sprintf("%.0f messages a second of %d bytes, in batches over HTTP", result.PerSecond, plan.Size))},
			{{"Confirmed by all", bold}, plain(fmt.Sprintf("%s at the median, %s at the 99th percentile", ms(result.Median), ms(result.P99)))},
			{{"Lost", bold}, number(result.Lost)},
		})
		return nil
	})
	cmd.Flags().IntVar(&plan.Messages, "messages", plan.Messages, "how many to publish")
	cmd.Flags().IntVar(&plan.Size, "size", plan.Size, "bytes in each")
	return cmd
}
