package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/daemon/swarm"
)

func logsCommand() *cobra.Command {
	var options swarm.LogOptions
	cmd := &cobra.Command{
		Use: "logs STACK", Short: "Show the lines of the current tasks, each after its task's name", Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if n, err := strconv.Atoi(options.Tail); options.Tail != "all" && (err != nil || n < 1) {
				return usagef("--tail %q: write a number of lines, or all", options.Tail)
			}
			if err := splitServices(&options.Services); err != nil {
				return err
			}
			if options.All && len(options.Services) > 0 {
				return usagef("--all takes every service; give it or --service, and not both")
			}
			ctx, stop := untilOutputCloses(cmd.Context())
			defer stop()
			out := newPrinter(cmd.OutOrStdout())
			var writeErr error
			err := onStack(cmd, args[0], func(s *swarm.Stack) error {
				return s.Logs(ctx, options, func(name, text string) {
					_, _ = out.WriteString(out.paint(cell{name, bold}) + " | ") // Flush returns its error
					out.Body([]byte(text + "\n"))
					if writeErr = out.Flush(); writeErr != nil {
						stop()
					}
				})
			})
			return cmp.Or(writeErr, err)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&options.Follow, "follow", "f", false, "go on, and follow each new task from its first line")
	flags.StringVarP(&options.Tail, "tail", "n", "all", "how many of each task's past lines to show")
	flags.StringArrayVar(&options.Services, "service", nil, "show this service, node or not, in place of the nodes")
	flags.BoolVar(&options.All, "all", false, "show every service of the stack")
	return cmd
}

func swarmStatusCommand() *cobra.Command {
	var asJSON, check bool
	cmd := &cobra.Command{
		Use: "status STACK", Short: "Show each node's image, ID, readiness and peers", Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return onStack(cmd, args[0], func(s *swarm.Stack) error {
				status, err := s.Status(cmd.Context())
				if err != nil {
					return err
				}
				out := newPrinter(cmd.OutOrStdout())
				if asJSON {
					raw, _ := json.Marshal(status) // never fails
					out.JSON(raw)
				} else {
					showTasks(out, status.Nodes)
				}
				if err := out.Flush(); err != nil {
					return err
				}
				return remarkOn(cmd, status, check)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, which has the applications too")
	cmd.Flags().BoolVar(&check, "check", false, "exit 1 unless each node is ready and sees every other")
	return cmd
}

// remarkOn says on standard error what the table of nodes does not show.
func remarkOn(cmd *cobra.Command, status swarm.Status, check bool) error {
	var remarks []string
	for _, m := range status.Applications {
		if !m.Ready {
			remarks = append(remarks, fmt.Sprintf("the application %s is not ready: %s", m.Service, m.Problem))
		}
	}
	if len(status.Unfinished) > 0 {
		remarks = append(remarks, "a change to "+strings.Join(status.Unfinished, ", ")+" is under way or was interrupted; if so, run its command again")
	}
	notWhole := "the cluster is not whole: " + status.Problem
	if !status.Whole && !check {
		remarks = append(remarks, notWhole)
	}
	printNotes(cmd, slices.Compact(remarks))
	if !status.Whole && check {
		return errors.New(notWhole)
	}
	return nil
}

func showTasks(out *printer, nodes []swarm.Member) {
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
