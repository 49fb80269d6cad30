package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/daemon/clusterbench"
	"github.com/muster/muster/internal/daemon/httpapi"
	"github.com/muster/muster/internal/text"
)

func runCommand() *cobra.Command {
	o, config := newOptions(), ""
	set := o.settings()
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run a node",
		Long: `Run a node until SIGTERM or SIGINT, and then drain it.

Each setting is a flag, a variable (--data-dir is MUSTER_DATA_DIR) and a key of
the YAML file given with --config. Flag beats variable beats file. For a list,
repeat the flag, or separate the items with commas, semicolons or white space.`,
		Example: "  muster secret > secret\n  muster run --secret-file secret --seed peers.example.com",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := set.Load(os.LookupEnv, cmp.Or(config, os.Getenv("MUSTER_CONFIG")))
			if err == nil {
				err = o.check(set)
			}
			notes := set.Misspelt(os.Environ())
			logger := newLogger(os.Stderr, o.logJSON, o.logLevel)
			if err != nil {
				err = usagef("%w%s", err, strings.Join(append([]string{""}, notes...), "\n"))
			} else {
				for _, note := range notes {
					logger.Warn(note)
				}
				err = o.run(cmd.Context(), logger)
			}
			if err != nil && o.logJSON {
				logger.Error(err.Error())
				return reported{err}
			}
			return err
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&config, "config", "", "a YAML file of settings")
	set.Bind(cmd.Flags())
	return cmd
}

func (o *options) run(ctx context.Context, logger *slog.Logger) error {
	o.node.Logger = logger
	if o.reportState {
		o.node.StateLog = os.Stderr
	}
	// A signal during the start is a stop like any other, just after it.
	node, err := muster.Start(context.WithoutCancel(ctx), o.node)
	if err != nil {
		return err
	}
	maxReply := node.Status().MaxMessageBytes
	for name, target := range o.services {
		node.Handle(name, forward(name, target, maxReply))
	}
	clusterbench.Serve(node)
	if o.api == "" {
		<-ctx.Done()
		return node.Close()
	}

	listener, err := new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", o.api)
	if err != nil {
		return errors.Join(fmt.Errorf("--api: %w; stop what holds the port, or give another", err), node.Close())
	}
	logger.Info("serving the API", "address", listener.Addr().String(), "token", len(o.tokens) > 0)
	api, served := httpapi.New(node, o.tokens, logger), make(chan error, 1)
	go func() { served <- api.Serve(listener) }()
	select {
	case <-ctx.Done():
	case err = <-served:
	}
	// The API outlives the drain, so that probes see the node turn unready.
	return errors.Join(err, node.Close(), api.Close())
}

// forward answers requests by posting them to a URL. The transport follows no
// redirect and uses no proxy.
func forward(service, target string, maxReply int) muster.Handler {
	transport := &http.Transport{MaxIdleConnsPerHost: 32}
	return func(ctx context.Context, from peer.ID, body []byte) ([]byte, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(body))
		if err != nil {
			return nil, errors.New("its URL is not usable")
		}
		request.Header.Set("Content-Type", "application/octet-stream")
		request.Header.Set("Muster-From", from.String())
		request.Header.Set("Muster-Service", url.PathEscape(service))
		if user := request.URL.User; user != nil {
			password, _ := user.Password()
			request.SetBasicAuth(user.Username(), password)
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return nil, fmt.Errorf("the program behind it did not answer: %w", err)
		}
		defer response.Body.Close()
		// One byte over, so that the node refuses the reply and does not cut it.
		reply, err := io.ReadAll(io.LimitReader(response.Body, int64(maxReply)+1))
		if err == nil && response.StatusCode/100 != 2 {
			return nil, fmt.Errorf("the program behind it answered %s: %s", response.Status, text.Clip(string(bytes.TrimSpace(reply)), 512))
		}
		return reply, err
	}
}
