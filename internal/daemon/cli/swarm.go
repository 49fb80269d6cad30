package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/daemon/setting"
	"github.com/muster/muster/internal/daemon/swarm"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/topics/topic"
)

func swarmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "swarm", Short: "Deploy, upgrade and watch a cluster in Docker Swarm", Args: cobra.NoArgs,
		Long: "Deploy, upgrade and watch a cluster in Docker Swarm. These commands reach a manager\nas the docker command does: through DOCKER_HOST, or the current context.",
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(deployCommand(), upgradeCommand(), logsCommand(), swarmStatusCommand())
	return cmd
}

func onStack(cmd *cobra.Command, name string, run func(*swarm.Stack) error) error {
	stack, err := swarm.Connect(cmd.Context(), name, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	defer stack.Close()
	return run(stack)
}

func deployCommand() *cobra.Command {
	var layout swarm.Layout
	var printOnly bool
	timeout := durationFlag(2 * time.Minute)
	cmd := &cobra.Command{
		Use: "deploy STACK --image IMAGE", Short: "Make a cluster of one service for each node", Args: takes(1, 1),
		Long: "Make the secret, the API token, the network, the volumes and one service for each node, and\nreturn once every node sees every other. Run it again to change the cluster, a node at a time.",
		RunE: func(cmd *cobra.Command, args []string) error {
			layout.Stack, layout.Topics = args[0], splitAll(layout.Topics)
			if err := cmp.Or(layout.Check(), checkNodeSettings(layout)); err != nil {
				return usageError{err}
			}
			for _, note := range newOptions().settings().Misspelt(layout.Env) {
				cmd.PrintErrln("muster:", text.Printable(note))
			}
			if !printOnly {
				return onStack(cmd, layout.Stack, func(s *swarm.Stack) error { return s.Deploy(cmd.Context(), layout, time.Duration(timeout)) })
			}
			stack, err := swarm.Connect(cmd.Context(), layout.Stack, cmd.ErrOrStderr())
			if err == nil {
				defer stack.Close()
			}
			return swarm.Print(cmd.Context(), cmd.OutOrStdout(), layout, stack)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&layout.Image, "image", "", "the image to run")
	flags.IntVar(&layout.Nodes, "nodes", 3, "how many nodes")
	flags.StringArrayVar(&layout.Topics, "topic", nil, "a topic for every node to follow")
	flags.StringArrayVar(&layout.Env, "env", nil, "NAME=VALUE for every node, such as MUSTER_RETAIN_FOR=2h")
	flags.StringVar(&layout.Network, "network", "", "an existing overlay network, in place of the stack's own")
	flags.StringVar(&layout.Secret, "secret", "", "an existing Docker secret, in place of the stack's own")
	flags.StringArrayVar(&layout.Constraints, "constraint", nil, "which hosts may get a node, such as node.labels.muster==true")
	flags.BoolVar(&printOnly, "print", false, "write the stack file, and change nothing")
	flags.Var(&timeout, "timeout", "how long a node has to join")
	return cmd
}

// checkNodeSettings refuses what each node would, before anything is made.
func checkNodeSettings(layout swarm.Layout) error {
	for _, name := range layout.Topics {
		if err := topic.CheckName(name); err != nil {
			return fmt.Errorf("--topic: %w", err)
		}
	}
	set := newOptions().settings()
	for _, s := range set {
		if s.Kind == setting.Path { // the files are in the containers
			s.Ignore()
		}
	}
	return set.Load(func(name string) (value string, found bool) {
		for _, v := range layout.Env {
			if rest, ok := strings.CutPrefix(v, name+"="); ok {
				value, found = rest, true
			}
		}
		return value, found
	}, "")
}

func upgradeCommand() *cobra.Command {
	var to swarm.Release
	timeout := durationFlag(time.Minute)
	cmd := &cobra.Command{
		Use: "upgrade STACK --image IMAGE", Short: "Move to another image, one node at a time", Args: takes(1, 1),
		Long: "Replace one node at a time, and go on only when it has rejoined and caught up. If one does\nnot, roll back and exit 1. After Ctrl-C, run it again to carry on.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if to.Services = splitAll(to.Services); to.Image == "" {
				return usagef("--image is missing; give the image to move to")
			}
			return onStack(cmd, args[0], func(s *swarm.Stack) error {
				return s.Upgrade(cmd.Context(), to, time.Duration(timeout))
			})
		},
	}
	cmd.Flags().StringVar(&to.Image, "image", "", "the image to move to; its tag may be the same as before")
	cmd.Flags().StringVar(&to.Rollback, "rollback-image", "", "the image to roll back to, in place of the one that runs now")
	cmd.Flags().StringArrayVar(&to.Services, "service", nil, "upgrade only this service")
	cmd.Flags().Var(&timeout, "timeout", "how long a node has to rejoin and catch up")
	return cmd
}

func logsCommand() *cobra.Command {
	var follow bool
	var tail string
	cmd := &cobra.Command{
		Use: "logs STACK", Short: "Show the lines of the current tasks, each after its node's name", Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if n, err := strconv.Atoi(tail); tail != "all" && (err != nil || n < 1) {
				return usagef("--tail %q: write a number of lines, or all", tail)
			}
			out := newPrinter(cmd.OutOrStdout())
			return onStack(cmd, args[0], func(s *swarm.Stack) error {
				return s.Logs(cmd.Context(), tail, follow, func(label, text string) {
					_, _ = out.WriteString(out.paint(cell{label, bold}) + " | ")
					out.Body([]byte(text + "\n"))
					_ = out.Flush() // a closed pipe ends the process by its signal
				})
			})
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on, and follow each new task from its first line")
	cmd.Flags().StringVarP(&tail, "tail", "n", "all", "how many of each task's past lines to show")
	return cmd
}

func swarmStatusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "status STACK", Short: "Show each node's image, ID, readiness and peers", Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return onStack(cmd, args[0], func(s *swarm.Stack) error {
				nodes, err := s.Status(cmd.Context())
				if err != nil {
					return err
				}
				out := newPrinter(cmd.OutOrStdout())
				if asJSON {
					raw, _ := json.Marshal(struct { // never fails
						Nodes []swarm.Node `json:"nodes"`
					}{nodes})
					out.JSON(raw)
				} else {
					showTasks(out, nodes)
				}
				return out.Flush()
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func showTasks(out *printer, nodes []swarm.Node) {
	var rows [][]cell
	for _, n := range nodes {
		readiness, image := cell{"ready", good}, n.Image
		if !n.Ready {
			readiness = cell{n.Problem, wrong}
		}
		if _, digest, pinned := strings.Cut(n.Image, "sha256:"); pinned {
			image = fmt.Sprintf("%s (%.12s)", n.Tag, digest)
		}
		rows = append(rows, []cell{plain(n.Service), plain(n.Host), plain(fmt.Sprintf("%.12s", n.Task)), plain(image), plain(n.ID), number(n.Connected), readiness})
	}
	out.Table("SERVICE HOST TASK IMAGE ID PEERS STATE", rows)
}
