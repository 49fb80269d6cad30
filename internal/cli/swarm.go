package cli

import "github.com/spf13/cobra"

func swarmCommand() *cobra.Command { return &cobra.Command{Use: "swarm"} }
