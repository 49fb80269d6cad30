package cli

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/daemon/setting"
)

// remote is a command's way to a running node.
type remote struct {
	*client.Client
	json bool
	out  *printer
}

// borrow returns the named settings of `muster run`, and the rest as ones that
// are passed over, so that another command can read the node's own config file.
func borrow(o *options, cmd *cobra.Command, names ...string) (load func() (setting.Set, error)) {
	all, config := o.settings(), ""
	var used setting.Set
	for _, name := range names {
		used = append(used, all.Get(name))
	}
	for _, s := range all {
		if used.Get(s.Name) == nil {
			s.Ignore()
		}
	}
	if api := used.Get("api"); api != nil {
		api.Usage, api.Apply = "host:port or URL of the node's HTTP API", store(&o.api, parseNodeAddress)
		used.Get("api-token-file").Usage = "a file with the API's token"
	}
	used.Bind(cmd.Flags())
	cmd.Flags().StringVar(&config, "config", "", "the node's YAML file, to take these settings from")
	return func() (setting.Set, error) {
		if err := all.Load(os.LookupEnv, configPath(config)); err != nil {
			return nil, usageError{err}
		}
		return used, nil
	}
}

// configPath returns the YAML file that --config or its variable names, if any.
func configPath(flag string) string {
	return setting.Unquote(cmp.Or(flag, os.Getenv("MUSTER_CONFIG")))
}

func parseNodeAddress(value string) (string, error) {
	if u, err := url.Parse(value); err == nil && strings.HasPrefix(u.Scheme, "http") && u.Host != "" {
		return value, nil
	}
	return parseAPI(value)
}

func (o *options) client() *client.Client {
	if len(o.tokens.Full) == 0 {
		return client.New(o.api, "")
	}
	return client.New(o.api, o.tokens.Full[0])
}

// withNode gives cmd the flags that lead to a node, and runs run with them.
func withNode(cmd *cobra.Command, run func(ctx context.Context, node remote, args []string) error) *cobra.Command {
	o, asJSON := newOptions(), false
	load := borrow(o, cmd, "api", "api-token-file")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, as the HTTP API returns it")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		set, err := load()
		if err != nil {
			return err
		}
		if err := o.findNode(set); err != nil {
			return err
		}
		out := newPrinter(cmd.OutOrStdout())
		out.Reset(interruptibleWriter{cmd.Context(), cmd.OutOrStdout()})
		err = run(cmd.Context(), remote{o.client(), asJSON, out}, args)
		if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Code == "invalid" {
			err = usageError{err}
		}
		return cmp.Or(err, out.Flush())
	}
	return cmd
}

// done ends a command that says nothing when it works, unless it is to print JSON.
func (r remote) done(raw []byte, err error) error {
	if err == nil && r.json {
		r.out.JSON(raw)
	}
	return err
}

// report prints a route's reply: as it is with --json, and else through show.
func report[T any](ctx context.Context, node remote, path string, show func(*printer, T)) error {
	raw, err := node.Get(ctx, path)
	reply, err := client.Decode[T](raw, err)
	switch {
	case err != nil:
		return err
	case node.json:
		node.out.JSON(raw)
	default:
		show(node.out, reply)
	}
	return nil
}
