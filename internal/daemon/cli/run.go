package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/daemon/clusterbench"
	"github.com/muster/muster/internal/daemon/httpapi"
	"github.com/muster/muster/internal/daemon/setting"
)

func runCommand() *cobra.Command {
	o, config := newOptions(), ""
	set := o.settings()
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run a node",
		Long: `Run a node until SIGTERM or SIGINT, and then drain it. SIGHUP reads its files again.

Each setting is a flag, a variable (--data-dir is MUSTER_DATA_DIR) and a key of
the YAML file given with --config. Flag beats variable beats file. For a list,
repeat the flag, or separate the items with commas, semicolons or white space.`,
		Example: "  muster secret secret\n  muster run --secret-file secret --seed peers.example.com",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return o.loadAndRun(cmd.Context(), set, configPath(config))
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&config, "config", "", "a YAML file of settings")
	set.Bind(cmd.Flags())
	return cmd
}

// loadAndRun sends all that it has to say through the log's queue, even its last
// error. A direct write to a full pipe would keep the process from exiting.
func (o *options) loadAndRun(ctx context.Context, set setting.Set, config string) error {
	surviveBrokenPipes()
	hangUps := catchHangUps()
	d := &daemon{config: config, flags: set.Values(), started: o, current: o, level: new(slog.LevelVar)}
	err := set.Load(os.LookupEnv, config)
	if err == nil {
		err = o.check(set)
	}
	notes := append(set.Misspelt(os.Environ()), set.Notes()...)

	output := newLogQueue(os.Stderr, o.logJSON)
	defer output.Close()
	d.level.Set(o.logLevel)
	logger := newLogger(output, o.logJSON, d.level)
	d.logger = logger
	o.node.Logger = logger
	if o.reportState {
		o.node.StateLog = output.States()
	}

	if err != nil {
		err = usagef("%w%s", err, strings.Join(append([]string{""}, notes...), "\n"))
	} else {
		for _, note := range notes {
			logger.Warn(note)
		}
		err = d.run(ctx, hangUps)
	}
	switch {
	case err == nil:
		return nil
	case o.logJSON:
		logger.Error(describe(err, os.Args))
	default:
		printError(output, err, os.Args)
	}
	return reported{err}
}

// settledAfter is when a node has usually met its peers.
const settledAfter = time.Second

// run starts the node, and returns once it has stopped.
func (d *daemon) run(ctx context.Context, hangUps <-chan os.Signal) (err error) {
	o := d.started
	// A signal during the start is a stop like any other, just after it.
	d.node, err = muster.Start(context.WithoutCancel(ctx), o.node)
	if bad, ok := errors.AsType[*muster.ConfigError](err); ok {
		return usagef("--%s: %w", settingOf[bad.Field], bad.Err)
	}
	if err != nil {
		return err
	}
	clusterbench.Serve(d.node)
	defer time.AfterFunc(settledAfter, func() {
		if err := releaseStartupMemory(); err != nil {
			d.logger.Debug("some memory of the start is kept", "reason", err)
		}
	}).Stop()
	if o.api == "" {
		d.publishAddress("")
		defer d.withdrawAddress()
		return errors.Join(d.reloadUntil(ctx, hangUps, nil), d.node.Close())
	}

	listener, err := new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", o.api)
	if err != nil {
		return errors.Join(fmt.Errorf("--api: %w; stop what holds the port, or give another", err), d.node.Close())
	}
	d.publishAddress(listener.Addr().String())
	defer d.withdrawAddress()
	d.logger.Info("serving the API", "address", listener.Addr().String(), "token", len(o.tokens.Full) > 0)
	d.api = httpapi.New(d.node, o.tokens, d.logger)
	d.api.TrustProxy = o.trustProxy
	d.api.Reload = d.reload
	served := make(chan error, 1)
	go func() { served <- d.api.Serve(listener) }()
	// The API outlives the drain, so that probes see the node turn unready.
	return errors.Join(d.reloadUntil(ctx, hangUps, served), d.node.Close(), d.api.Close())
}

// reloadUntil reloads at each SIGHUP, until ctx ends or the API fails.
func (d *daemon) reloadUntil(ctx context.Context, hangUps <-chan os.Signal, served <-chan error) error {
	for {
		select {
		case <-hangUps:
			d.logger.Info("SIGHUP: reading the settings again")
			_, _ = d.reload() // it logs what came of it
		case <-ctx.Done():
			return nil
		case err := <-served:
			return err
		}
	}
}
