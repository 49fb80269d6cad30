// Package cli is the muster command. It reaches a node only through what package
// muster exports, or through the HTTP API.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster/muster/internal/daemon/setting"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/version"
)

// usageError is a bad setting or argument. It exits 2, and any other error 1.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// reported wraps an error that the command has already shown in its own way.
type reported struct{ error }

func (e reported) Unwrap() error { return e.error }

// Main runs a command line, and returns its exit code.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	root, started := newRoot(), false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if _, shown := errors.AsType[reported](err); !shown {
		printError(os.Stderr, err, args)
	}
	if _, usage := errors.AsType[usageError](err); usage || !started {
		return 2
	}
	return 1
}

// printError shows an error to a person. args is the command line.
func printError(w io.Writer, err error, args []string) {
	for i, line := range strings.Split(describe(err, args), "\n") {
		prefix := "  "
		if i == 0 {
			prefix = "muster: "
		}
		fmt.Fprintln(w, prefix+text.Printable(strings.ReplaceAll(line, "\t", " ")))
	}
}

// describe returns an error's text without credentials. Cobra, the system and the
// node all quote what they were given, so this is done once more at the way out.
func describe(err error, args []string) string {
	message := strings.TrimSpace(err.Error())
	// A password with a space in it is two words of the message, but one argument.
	for _, arg := range args {
		if strings.HasPrefix(arg, "--") {
			_, arg, _ = strings.Cut(arg, "=")
		}
		if masked := text.Redact(arg); masked != arg {
			message = strings.NewReplacer(strconv.Quote(arg), strconv.Quote(masked), arg, masked).Replace(message)
		}
	}
	return text.RedactWords(message)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:     "muster",
		Short:   "Turn a list of DNS names into a libp2p cluster",
		Long:    "Muster turns a list of DNS names into a libp2p cluster that forms itself, heals itself,\nand loses no message while its nodes restart. Try `muster demo`.",
		Version: version.String(), SilenceErrors: true, SilenceUsage: true,
	}
	root.SetVersionTemplate("muster {{.Version}}\n")
	root.SetFlagErrorFunc(flagError)
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, c := range commands {
			c.GroupID = title
			root.AddCommand(c)
		}
	}
	group("Run nodes", runCommand(), demoCommand(), swarmCommand())
	group("Send and receive", pubCommand(), subCommand(), unfollowCommand(), requestCommand(), callCommand(), valueCommand(), docCommand())
	group("Look inside", statusCommand(), membersCommand(), topicsCommand(), readersCommand(), peersCommand(), doctorCommand(), healthcheckCommand(), benchCommand())
	group("Control the cluster", inviteCommand(), banCommand(), unbanCommand(), bansCommand(), auditCommand(), reloadCommand())
	group("Manage peers and keys", tagCommand(), connectCommand(), forgetCommand(), idCommand(), keygenCommand(), secretCommand())
	root.AddCommand(versionCommand())
	return root
}

// parentCommand returns a command that only holds others. Cobra would answer one of those
// that is misspelt with the help, and exit 0.
func parentCommand(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true}}
	cmd.AddCommand(children...)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		var names []string
		for _, child := range children {
			names = append(names, child.Name())
		}
		return usagef("there is no command `%s %s`; write one of: %s", cmd.CommandPath(), args[0], strings.Join(names, ", "))
	}
	return cmd
}

func flagError(cmd *cobra.Command, err error) error {
	if name, unknown := strings.CutPrefix(err.Error(), "unknown flag: --"); unknown {
		var names []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
		if near, distance := setting.Nearest(name, names); distance <= 3 {
			return usagef("%w; did you mean --%s?", err, near)
		}
	}
	return usagef("%w; see `%s --help`", err, cmd.CommandPath())
}

// takes checks the number of arguments, and shows the usage if it is wrong.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usagef("wrong number of arguments; write `%s`", cmd.UseLine())
		}
		return nil
	}
}
