package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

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
	cmd.AddCommand(deployCommand(), applyCommand(), upgradeCommand(), setCommand(), logsCommand(), swarmStatusCommand())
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

// rolloutFlags are those of every command that changes a stack.
type rolloutFlags struct {
	timeout durationFlag
	dryRun  bool
}

func (f *rolloutFlags) bind(cmd *cobra.Command, timeout time.Duration) {
	f.timeout = durationFlag(timeout)
	cmd.Flags().Var(&f.timeout, "timeout", "how long each task has to start, rejoin and catch up")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "print the plan, and change nothing")
}

func (f *rolloutFlags) options() swarm.Options {
	return swarm.Options{Timeout: time.Duration(f.timeout), DryRun: f.dryRun}
}

// splitServices splits the values of --service. An empty one, as from a shell variable
// that is not set, must not come to mean all the nodes.
func splitServices(values *[]string) error {
	for _, value := range *values {
		if len(splitAll([]string{value})) == 0 {
			return usagef("--service is empty; give a service's name, or leave the flag out to take all the nodes")
		}
	}
	*values = splitAll(*values)
	return nil
}

func printNotes(cmd *cobra.Command, notes []string) {
	for _, note := range notes {
		cmd.PrintErrln("muster:", text.Printable(note))
	}
}

func deployCommand() *cobra.Command {
	var layout swarm.Layout
	var printOnly bool
	var rollout rolloutFlags
	cmd := &cobra.Command{
		Use: "deploy STACK --image IMAGE", Short: "Make a cluster of one service for each node", Args: takes(1, 1),
		Long: "Make the secret, the API token, the network, the volumes and one service for each node, and\nreturn once every node sees every other. Run it again to change the cluster, a node at a time.",
		RunE: func(cmd *cobra.Command, args []string) error {
			layout.Stack, layout.Topics = args[0], splitAll(layout.Topics)
			if cmd.Flags().Changed("nodes") && (layout.Nodes < 1 || layout.Nodes > swarm.MaxNodes) {
				return usagef("--nodes %d: give 1 to %d; for more, use a global service", layout.Nodes, swarm.MaxNodes)
			}
			if err := cmp.Or(layout.Check(), checkTopics(layout.Topics), checkVariables(layout.Env), readLayoutTokens(&layout)); err != nil {
				return usageError{err}
			}
			printNotes(cmd, newOptions().settings().Misspelt(layout.Env))
			var err error
			if printOnly {
				err = printLayout(cmd, layout)
			} else {
				err = onStack(cmd, layout.Stack, func(s *swarm.Stack) error { return s.Deploy(cmd.Context(), layout, rollout.options()) })
			}
			if errors.Is(err, swarm.ErrNoImage) {
				return usageError{swarm.ErrNoImage}
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&layout.Image, "image", "", "the image to run; a stack that exists keeps its own without it")
	flags.IntVar(&layout.Nodes, "nodes", 0, "how many nodes (default: as many as the stack has, or 3)")
	flags.StringArrayVar(&layout.Topics, "topic", nil, "a topic for every node to follow")
	flags.StringArrayVar(&layout.Env, "env", nil, "NAME=VALUE for every node, such as MUSTER_RETAIN_FOR=2h")
	flags.StringVar(&layout.Network, "network", "", "an existing overlay network, in place of the stack's own")
	flags.StringVar(&layout.Secret, "secret", "", "an existing Docker secret, in place of the stack's own")
	flags.StringArrayVar(&layout.Constraints, "constraint", nil, "which hosts may get a node, such as node.labels.muster==true")
	flags.BoolVar(&printOnly, "print", false, "write the stack file, and change nothing")
	flags.IntVar(&layout.APIPort, "api-port", 0, "publish the API and the page on this port of each node's host")
	flags.StringVar(&layout.TokenFile, "api-token-file", "", "a file with your own token for the API, in place of one that is made up")
	rollout.bind(cmd, 2*time.Minute)
	return cmd
}

// printLayout needs no manager, but picks the hosts if one answers.
func printLayout(cmd *cobra.Command, layout swarm.Layout) error {
	stack, err := swarm.Connect(cmd.Context(), layout.Stack, cmd.ErrOrStderr())
	if err == nil {
		defer stack.Close()
	}
	return swarm.Print(cmd.Context(), cmd.OutOrStdout(), layout, stack)
}

func readLayoutTokens(layout *swarm.Layout) (err error) {
	if layout.TokenFile == "" {
		return nil
	}
	if layout.Tokens, err = discreetly(readTokens, secretMaker)(layout.TokenFile); err != nil {
		return fmt.Errorf("--api-token-file: %w", err)
	}
	layout.TokenFile, err = filepath.Abs(layout.TokenFile)
	return err
}

func checkTopics(names []string) error {
	for _, name := range names {
		if err := topic.CheckName(name); err != nil {
			return fmt.Errorf("--topic: %w", err)
		}
	}
	return nil
}

// checkVariables refuses what each node would, before anything is changed.
func checkVariables(variables []string) error {
	set := newOptions().settings()
	for _, s := range set {
		if s.Kind == setting.Path { // the files are in the containers
			s.Ignore()
		}
	}
	return set.Load(func(name string) (value string, found bool) {
		for _, v := range variables {
			if rest, ok := strings.CutPrefix(v, name+"="); ok {
				value, found = rest, true
			}
		}
		return value, found
	}, "")
}

func upgradeCommand() *cobra.Command {
	var to swarm.Release
	var rollout rolloutFlags
	cmd := &cobra.Command{
		Use: "upgrade STACK --image IMAGE", Short: "Move to another image, one task at a time", Args: takes(1, 1),
		Long: "Replace one node at a time, and go on only when it has rejoined and caught up. If one does\nnot, roll back and exit 1. After Ctrl-C, run it again to carry on.\n\n" +
			"With --service it takes an application too, whose tasks pass once they run steadily.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if to.Image == "" {
				return usagef("--image is missing; give the image to move to")
			}
			if err := splitServices(&to.Services); err != nil {
				return err
			}
			return onStack(cmd, args[0], func(s *swarm.Stack) error { return s.Upgrade(cmd.Context(), to, rollout.options()) })
		},
	}
	cmd.Flags().StringVar(&to.Image, "image", "", "the image to move to; its tag may be the same as before")
	cmd.Flags().StringVar(&to.Rollback, "rollback-image", "", "the image to roll back to, in place of the one that runs now")
	cmd.Flags().StringArrayVar(&to.Services, "service", nil, "upgrade this service, node or not, in place of all the nodes")
	rollout.bind(cmd, time.Minute)
	return cmd
}

func applyCommand() *cobra.Command {
	var paths []string
	var prune bool
	var rollout rolloutFlags
	cmd := &cobra.Command{
		Use: "apply STACK -c FILE", Short: "Bring in your own stack file, one task at a time", Args: takes(1, 1),
		Long: "Do what `docker stack deploy` does, but print a plan first, and replace one task at a time with\nthe checks and the rollback of `upgrade`. After Ctrl-C, run it again to carry on.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(paths) == 0 {
				return usagef("-c is missing; give the stack file, or - for standard input")
			}
			if err := swarm.CheckName(args[0]); err != nil {
				return usageError{err}
			}
			file, err := swarm.LoadFile(paths, cmd.InOrStdin(), os.Environ())
			if err != nil {
				return usageError{err}
			}
			return onStack(cmd, args[0], func(s *swarm.Stack) error { return s.Apply(cmd.Context(), file, prune, rollout.options()) })
		},
	}
	cmd.Flags().StringSliceVarP(&paths, "compose-file", "c", nil, "the stack file, or - for standard input; a later one overrides an earlier")
	cmd.Flags().BoolVar(&prune, "prune", false, "remove the services that the file lacks")
	rollout.bind(cmd, 2*time.Minute)
	return cmd
}

func setCommand() *cobra.Command {
	var edit swarm.Variables
	var rollout rolloutFlags
	cmd := &cobra.Command{
		Use: "set STACK [KEY=VALUE]...", Short: "Change variables, one node at a time, and keep all else", Args: takes(1, math.MaxInt),
		Example: "  muster swarm set app MUSTER_RETAIN_FOR=2h --unset MUSTER_LOG_LEVEL",
		RunE: func(cmd *cobra.Command, args []string) error {
			edit.Set, edit.Unset = args[1:], splitAll(edit.Unset)
			if err := splitServices(&edit.Services); err != nil {
				return err
			}
			if err := cmp.Or(checkEdit(edit), checkVariables(edit.Set)); err != nil {
				return usageError{err}
			}
			printNotes(cmd, newOptions().settings().Misspelt(edit.Set))
			return onStack(cmd, args[0], func(s *swarm.Stack) error { return s.Set(cmd.Context(), edit, rollout.options()) })
		},
	}
	cmd.Flags().StringArrayVar(&edit.Unset, "unset", nil, "a variable to take away")
	cmd.Flags().StringArrayVar(&edit.Services, "service", nil, "change this service, node or not, in place of all the nodes")
	rollout.bind(cmd, time.Minute)
	return cmd
}

func checkEdit(edit swarm.Variables) error {
	if len(edit.Set)+len(edit.Unset) == 0 {
		return errors.New("nothing to change; write KEY=VALUE, or --unset KEY")
	}
	names := slices.Clone(edit.Unset)
	for i, variable := range edit.Set {
		name, _, found := strings.Cut(variable, "=")
		if !found || name == "" {
			return fmt.Errorf("argument %d has no name or no =; write KEY=VALUE", i+2) // it may be a secret, so it is not shown
		}
		names = append(names, name)
	}
	for i, name := range names {
		if strings.Contains(name, "=") {
			return errors.New("--unset takes a name, with no value")
		}
		if strings.ContainsFunc(name, unicode.IsSpace) {
			return fmt.Errorf("the name %q has a space in it; write KEY=VALUE, with none before the =", name)
		}
		if slices.Contains(names[:i], name) {
			return fmt.Errorf("%s is given twice; give it once", name)
		}
		// As a variable, the flag's name would restart every node and change nothing.
		for _, s := range newOptions().settings() {
			if name == s.Name || name == s.Name+"s" {
				return fmt.Errorf("%s is the name of a flag; its variable is %s", name, s.Variable())
			}
			if name != s.Variable() && strings.EqualFold(name, s.Variable()) && i >= len(edit.Unset) {
				return fmt.Errorf("a node does not read %s; write %s", name, s.Variable())
			}
		}
	}
	return nil
}
