// Package demo is `muster demo`: five real node processes on loopback behind one
// DNS name, restarted in turn under traffic.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/datadir"
	"github.com/muster/muster/internal/demo/dnsserver"
	"github.com/muster/muster/internal/demo/nodeproc"
	"github.com/muster/muster/internal/demo/traffic"
	"github.com/muster/muster/internal/disk"
)

const (
	size    = 5
	name    = "peers.demo.test"
	topic   = "demo"
	downFor = time.Second
	// stepLimit ends a demo that is stuck. It is for each step and not for the whole, so
	// that a slow or emulated machine, where a restart takes 5 s, still gets through.
	stepLimit = 25 * time.Second
)

type demo struct {
	out        io.Writer
	dir        string
	dns        *dnsserver.Server
	seed       string
	service    *http.Server
	serviceURL string
	document   string // its hash
	nodes      []*nodeproc.Node
}

// Run runs the demo with the given muster binary, and removes all that it made.
// With keep, the cluster stays up until ctx ends.
func Run(ctx context.Context, out io.Writer, binary string, keep bool) (err error) {
	d := &demo{out: out}
	d.dir, err = os.MkdirTemp("", "muster-demo-")
	if err != nil {
		return fmt.Errorf("cannot make the demo's folder in TMPDIR: %w", disk.Explain(err))
	}
	defer os.RemoveAll(d.dir)
	if d.dns, err = dnsserver.Start("127.0.0.1"); err != nil {
		return err
	}
	defer d.dns.Close()
	if err := d.serve(); err != nil {
		return err
	}
	defer d.service.Close()
	defer func() {
		for _, n := range d.nodes {
			n.Kill()
		}
	}()
	if err := d.lay(binary); err != nil {
		return err
	}
	if err := d.show(ctx); ctx.Err() != nil {
		return errors.New("the demo was interrupted")
	} else if err != nil {
		return fmt.Errorf("the demo failed: %w", err)
	}
	if keep {
		d.stay(ctx)
	}
	return nil
}

func (d *demo) say(format string, args ...any) { fmt.Fprintf(d.out, format+"\n", args...) }

// lay gives each node an address and a command line.
func (d *demo) lay(binary string) error {
	secret := filepath.Join(d.dir, "secret")
	if err := os.WriteFile(secret, []byte(datadir.NewSecret()), 0o600); err != nil {
		return err
	}
	listen, err := d.publishName()
	if err != nil {
		return err
	}
	for i, at := range listen {
		port, err := nodeproc.FreePort("127.0.0.1")
		if err != nil {
			return err
		}
		label, api := fmt.Sprint("node", i+1), fmt.Sprint("127.0.0.1:", port)
		d.nodes = append(d.nodes, &nodeproc.Node{Name: label, API: client.New(api, ""), Command: []string{
			binary, "run", "--name", label, "--data-dir", filepath.Join(d.dir, label), "--listen", at, "--api", api,
			"--seed", d.seed, "--dns-server", d.dns.Addr(), "--secret-file", secret, "--topic", topic,
			"--service", service + "=" + d.serviceURL,
		}})
	}
	return nil
}

// publishName puts the nodes in DNS: as five addresses with one port or, where
// loopback has only one address, as five SRV records.
func (d *demo) publishName() (listen []string, err error) {
	var records []string
	for i := range size {
		records = append(records, fmt.Sprint("127.0.0.", i+1))
	}
	if port, err := nodeproc.FreePort(records...); err == nil {
		for _, ip := range records {
			listen = append(listen, net.JoinHostPort(ip, strconv.Itoa(port)))
		}
		d.seed = fmt.Sprint(name, ":", port)
		return listen, d.dns.Set(name, records...)
	}
	for i := range records {
		port, err := nodeproc.FreePort("127.0.0.1")
		if err != nil {
			return nil, err
		}
		listen, records[i] = append(listen, fmt.Sprint("127.0.0.1:", port)), fmt.Sprintf("SRV 0 0 %d host.%s.", port, name)
	}
	d.seed = "srv://" + name
	return listen, errors.Join(d.dns.Set(name, records...), d.dns.Set("host."+name, "127.0.0.1"))
}

func (d *demo) show(ctx context.Context) error {
	d.say("Starting %d nodes. Each is given one seed, %s, and no IDs.", size, d.seed)
	formed, err := d.form(ctx)
	if err != nil {
		return err
	}
	if err := d.share(ctx); err != nil {
		return err
	}
	d.say("\nEach node now publishes and reads, while each in turn is down for %s.", downFor)
	flow := traffic.Start(topic, 5*time.Millisecond, d.apis())
	defer flow.Stop()
	var slowest time.Duration
	for i, n := range d.nodes {
		rejoined, err := d.restart(ctx, n, i%2 == 1)
		if err != nil {
			return err
		}
		slowest = max(slowest, rejoined)
	}
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	tally, err := flow.Finish(ctx)
	d.say("\n  time to form    %s after the last node started", ms(formed))
	d.say("  time to rejoin  %s at most, catch-up included", ms(slowest))
	d.say("  messages        %d sent, %d received by the %d nodes, %d lost, %d repeated, %d out of order",
		tally.Sent, tally.Received, size, tally.Lost, tally.Repeated, tally.OutOfOrder)
	if err != nil {
		return err
	}
	return d.checkShared(ctx)
}

func (d *demo) form(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	var last time.Time
	for _, n := range d.nodes {
		last = time.Now()
		if err := n.Start(ctx); err != nil {
			return 0, err
		}
	}
	for _, n := range d.nodes {
		if err := n.AwaitPeers(ctx, size-1); err != nil {
			return 0, err
		}
	}
	formed := time.Since(last)
	for _, n := range d.nodes {
		s, err := n.API.Status(ctx)
		if err != nil {
			return 0, err
		}
		d.say("  %s  %s  %d peers  %s", n.Name, s.ID, s.Connected, s.Addresses[0])
	}
	return formed, nil
}

func (d *demo) restart(ctx context.Context, n *nodeproc.Node, crash bool) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	how := "drained"
	if sleep(ctx, downFor/4); crash {
		how = "killed "
		n.Kill()
	} else if err := n.Stop(); err != nil {
		return 0, err
	}
	sleep(ctx, downFor)
	answered, err := d.callBeside(ctx, n)
	if err != nil {
		return 0, err
	}
	start := time.Now()
	if err := errors.Join(n.Start(ctx), n.AwaitPeers(ctx, size-1)); err != nil {
		return 0, err
	}
	rejoined := time.Since(start)
	s, err := n.API.Status(ctx)
	if err == nil {
		d.say("  %s  %s  back in %s, and has fetched %d messages; meanwhile %s answered a call", n.Name, how, ms(rejoined), s.Topics[0].Received, answered)
	}
	return rejoined, err
}

func (d *demo) stay(ctx context.Context) {
	flow := traffic.Start("chatter", 200*time.Millisecond, d.apis())
	defer flow.Stop()
	api := d.nodes[0].API.Address
	d.say("\nThe cluster stays up until Ctrl-C. Its page is at http://%s/", api)
	d.say("Try `muster peers --api %s`, or kill a node and watch the page:", api)
	for _, n := range d.nodes {
		d.say("  %s  pid %d  --api %s", n.Name, n.Pid(), n.API.Address)
	}
	<-ctx.Done()
}

func (d *demo) apis() (apis []*client.Client) {
	for _, n := range d.nodes {
		apis = append(apis, n.API)
	}
	return apis
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func ms(d time.Duration) string { return fmt.Sprintf("%d ms", d.Milliseconds()) }
