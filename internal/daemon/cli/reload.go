package cli

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/daemon/httpapi"
	"github.com/muster/muster/internal/daemon/setting"
)

// fixedAtStart is the settings that need a restart, beside those that the library names.
var fixedAtStart = []string{"api", "api-trust-proxy", "log-format", "report-state", "plain-message-id", "kademlia-protocol", "identify-protocol-version"}

// daemon is a node that `muster run` has started, with what it takes to reload it.
type daemon struct {
	node   *muster.Node
	api    *httpapi.Server // nil if it is off
	logger *slog.Logger
	level  *slog.LevelVar

	config  string
	flags   setting.Values
	started *options

	mu       sync.Mutex
	current  *options
	address  string // of the API
	withdraw func() // the note of that address
}

// load reads the settings as a start would.
func (d *daemon) load() (*options, setting.Set, error) {
	o := newOptions()
	set := o.settings()
	set.SetFlags(d.flags)
	if err := set.Load(os.LookupEnv, d.config); err != nil {
		return nil, nil, err
	}
	o.maxReply = d.started.maxReply
	return o, set, o.check(set)
}

// reload reads the files again and applies them, or else changes nothing. It logs what came of that.
func (d *daemon) reload() (muster.Reloaded, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	result, err := d.tryReload()
	if err != nil {
		reason := describe(err, os.Args)
		d.logger.Error("the reload failed, and nothing was changed", "reason", reason)
		return result, redacted{err, reason}
	}
	d.logger.Info("reloaded", "changed", strings.Join(result.Changed, ","))
	if len(result.NeedsRestart) > 0 {
		d.logger.Warn("some changes take effect only at a restart", "settings", strings.Join(result.NeedsRestart, ","))
	}
	return result, nil
}

// redacted is an error in words that hold no credentials.
type redacted struct {
	cause error
	text  string
}

func (e redacted) Error() string { return e.text }
func (e redacted) Unwrap() error { return e.cause }

func (d *daemon) tryReload() (muster.Reloaded, error) {
	next, set, err := d.load()
	if err != nil {
		return muster.Reloaded{}, err
	}
	fields, err := d.node.Reload(next.node)
	if bad, ok := errors.AsType[*muster.ConfigError](err); ok {
		err = set.Get(settingOf[bad.Field]).Fault(bad.Value, bad.Err)
	}
	if err != nil {
		return muster.Reloaded{}, err
	}

	result := d.inSettings(fields, next)
	d.level.Set(next.logLevel)
	if d.api != nil {
		d.api.SetTokens(next.tokens)
	}
	moved := next.tokenFile != d.current.tokenFile
	d.current = next
	if moved {
		d.publishAddress(d.address)
	}
	return result, nil
}

// inSettings puts what the library has reported in the words of the command line, and adds what
// only the command knows of.
func (d *daemon) inSettings(fields muster.Reloaded, next *options) muster.Reloaded {
	before := d.current
	changed := map[string]bool{
		"api-token-file":         !slices.Equal(before.tokens.Full, next.tokens.Full),
		"api-read-token-file":    !slices.Equal(before.tokens.Read, next.tokens.Read),
		"api-monitor-token-file": !slices.Equal(before.tokens.Monitor, next.tokens.Monitor),
		"log-level":              before.logLevel != next.logLevel,
		"service":                !maps.Equal(before.services, next.services),
		"topic-rule":             !slices.Equal(before.values["topic-rule"], next.values["topic-rule"]),
	}
	for _, field := range fields.Changed {
		changed[settingOf[field]] = true
	}
	needsRestart := map[string]bool{}
	for _, name := range fixedAtStart {
		needsRestart[name] = !slices.Equal(d.started.values[name], next.values[name])
	}
	for _, field := range fields.NeedsRestart {
		needsRestart[settingOf[field]] = true
	}
	return muster.Reloaded{Changed: namesIn(changed), NeedsRestart: namesIn(needsRestart)}
}

func namesIn(set map[string]bool) []string {
	maps.DeleteFunc(set, func(_ string, in bool) bool { return !in })
	return append([]string{}, slices.Sorted(maps.Keys(set))...)
}

func reloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "reload", Short: "Have the node read its config, secret, invite and token files again", Args: takes(0, 0),
		Long: "Have the node read its config, secret, invite and token files again, as SIGHUP does.\nIf any is bad, nothing changes.",
	}
	return withNode(cmd, func(ctx context.Context, node remote, _ []string) error {
		raw, err := node.Call(ctx, http.MethodPost, "/v1/reload", nil, nil)
		result, err := client.Decode[muster.Reloaded](raw, err)
		if err != nil || node.json {
			return node.done(raw, err)
		}
		if len(result.Changed) > 0 {
			node.out.Linef("changed: %s", strings.Join(result.Changed, ", "))
		} else {
			node.out.Linef("nothing has changed")
		}
		if len(result.NeedsRestart) > 0 {
			node.out.Linef("needs a restart: %s", strings.Join(result.NeedsRestart, ", "))
		}
		return nil
	})
}
