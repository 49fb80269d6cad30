package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/client"
)

func healthcheckCommand() *cobra.Command {
	var ready bool
	var wait durationFlag
	o := newOptions()
	cmd := &cobra.Command{Use: "healthcheck", Short: "Exit 0 if the node runs, with or without peers", Args: takes(0, 0)}
	load := borrow(o, cmd, "api", "api-token-file")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := load(); err != nil {
			return err
		}
		// A node that is starting has not published its address, so each try looks again.
		deadline := time.Now().Add(time.Duration(wait))
		for {
			err := o.probe(cmd.Context(), cmd.Flags().Changed("api"), ready)
			_, usage := errors.AsType[usageError](err)
			if usage || !client.Transient(err) || time.Now().After(deadline) || !pause(cmd.Context()) {
				return err
			}
		}
	}
	cmd.Flags().Bool("json", false, "taken by every command that asks a node; this one prints nothing")
	cmd.Flags().BoolVar(&ready, "ready", false, "also require enough peers, and that it has caught up")
	cmd.Flags().Var(&wait, "wait", "keep asking for this long")
	return cmd
}

// probe asks the node once.
func (o options) probe(ctx context.Context, apiFlag, ready bool) error {
	if !apiFlag {
		info, err := runningNode()
		if err != nil {
			return err
		}
		if info == nil && o.api == "" {
			return notRunningWithoutAPI()
		}
		// In a container, MUSTER_API is the node's own variable, which the node's flag
		// may have overridden. A variable that differs was set to name another node.
		variable := os.Getenv("MUSTER_API")
		if info != nil && (variable == "" || variable == info.Variable) {
			if info.Address == "" && !ready {
				return nil // the API is off, and the node's lock shows that it runs
			}
			o.api = info.Address
		}
	}
	if o.api == "" {
		return usageError{errAPIOff}
	}

	path := "/healthz"
	if ready {
		path = "/readyz"
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	node := o.client()
	defer node.Transport.CloseIdleConnections()
	_, err := node.Get(ctx, path)
	return err
}

// notRunningWithoutAPI returns the error for a node whose API is off, and which has
// published nothing. If there is a folder to watch, the node may only be starting.
func notRunningWithoutAPI() error {
	dirs, err := sharedFolders()
	if err != nil {
		return err
	}
	if len(dirs) == 0 {
		return usageError{errAPIOff}
	}
	return fmt.Errorf("no node is running in %s; start one with `muster run`", strings.Join(dirs, " or "))
}
