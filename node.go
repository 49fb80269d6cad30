package muster

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/routing"

	"github.com/muster/muster/internal/datadir"
	"github.com/muster/muster/internal/diagnose"
	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/mesh/p2p"
	"github.com/muster/muster/internal/mesh/rpc"
	"github.com/muster/muster/internal/mesh/seed"
	"github.com/muster/muster/internal/topics/plain"
	"github.com/muster/muster/internal/topics/replicator"
	"github.com/muster/muster/internal/topics/sched"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/topic"
	"github.com/muster/muster/internal/version"
	"github.com/muster/muster/internal/wire"
)

// A drain fits in Docker's 10 s with room to spare, even with the network cut.
const (
	// drainFor is for the requests under way and then the hand-over of messages. The
	// hand-over has handOverFor in any case.
	drainFor    = 5 * time.Second
	handOverFor = 2 * time.Second
	goodbyeFor  = time.Second
)

// Node is one running member of a cluster.
type Node struct {
	cfg     settings
	id      peer.ID
	log     *slog.Logger
	started time.Time

	dir      *datadir.Dir
	net      *p2p.Host
	members  *membership.Actor
	topics   *topic.Engine
	gossip   *plain.Gossip
	services *rpc.Server

	events    eventLog
	readiness readiness
	incidents incidents

	ctx      context.Context // ends when the node begins to drain
	stop     context.CancelFunc
	refusing atomic.Bool // the drain has got to where it takes no publish or request
	wg       sync.WaitGroup
	closing  sync.Once
	closeErr error
}

// Start starts a node, and returns once it listens. It does not wait for peers:
// [Node.WaitReady] does. ctx covers only the start; [Node.Close] stops the node.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	s, err := cfg.settle()
	if err != nil {
		return nil, err
	}
	return start(ctx, s)
}

func start(ctx context.Context, cfg settings) (*Node, error) {
	n := &Node{cfg: cfg, log: cfg.Logger, started: time.Now(), services: rpc.NewServer(cfg.MaxMessageBytes)}
	n.readiness.wake = make(chan struct{}, 1)
	n.ctx, n.stop = context.WithCancel(context.Background())
	openTopics := func() error { return n.openTopics(ctx) }
	for _, step := range []func() error{n.openFolder, openTopics, n.openNetwork} {
		err := ctx.Err()
		if err == nil {
			err = step()
		}
		if err != nil {
			return nil, errors.Join(err, n.release())
		}
	}
	n.log.Info("node started", "id", n.id.String(), "name", cfg.Name, "cluster", cfg.Cluster,
		"version", version.String(), "addresses", addr.Strings(n.net.Addrs()))
	if cfg.Open && len(cfg.Secrets)+len(cfg.Allow) > 0 {
		n.log.Warn("the node is open, so its secrets and its allow list keep nobody out")
	}
	n.members.Start()
	n.updateReadiness()
	n.wg.Go(n.watchReadiness)
	n.wg.Go(n.watchWarnings)
	n.wg.Go(n.joinFollowers)
	if cfg.StateLog != nil {
		n.wg.Go(n.reportState)
	}
	return n, nil
}

func (n *Node) openFolder() (err error) {
	if n.dir, err = datadir.Open(n.cfg.DataDir); err != nil {
		return err
	}
	if n.cfg.Key == nil {
		if n.cfg.Key, _, err = datadir.Key(n.dir.Path); err != nil {
			return err
		}
	}
	n.id, err = peer.IDFromPrivateKey(n.cfg.Key)
	return err
}

func (n *Node) openTopics(ctx context.Context) (err error) {
	n.topics, err = topic.Open(ctx, topic.Config{
		Dir: n.dir.Path, Key: n.cfg.Key, Self: n.id, Topics: n.cfg.Topics, Plain: n.cfg.PlainTopics,
		Retention: store.Retention{For: n.cfg.RetainFor, Bytes: n.cfg.RetainBytes}, GapAfter: n.cfg.GapAfter,
		Validate: n.validator(), OnProgress: n.readiness.progress, OnStall: n.readiness.poke, OnTrouble: n.incidents.noteFor,
		FS: n.cfg.fs, Scheduler: sched.Real{}, Clock: n.cfg.now,
	})
	return err
}

func (n *Node) openNetwork() error {
	cfg, resolver := n.cfg, seed.NewResolver(n.cfg.DNSServer)
	book, damage, err := addrbook.Load(n.dir.BookPath())
	if err != nil {
		return err
	}
	if damage != "" {
		n.incidents.note(diagnose.BookDamaged, damage)
	}
	n.net, err = p2p.New(p2p.Config{
		Key: cfg.Key, Name: cfg.Name, Version: version.String(), Listen: cfg.listen, Advertise: cfg.advertise,
		Admission: p2p.Admission{Cluster: cfg.Cluster, Secrets: cfg.Secrets, Allow: cfg.Allow, Open: cfg.Open, Plain: len(cfg.PlainTopics) > 0},
		Relay:     cfg.Relay, MDNS: cfg.MDNS, DNS: resolver.DNS(), Options: cfg.HostOptions, Kademlia: cfg.KademliaOptions,
		Now: cfg.now, Logger: n.log,
	})
	if err != nil {
		return err
	}
	n.members = membership.NewActor(
		membership.Config{Self: n.id, Seeds: cfg.seeds, Trust: cfg.Trust, MinPeers: cfg.MinPeers, ForgetAfter: cfg.ForgetAfter},
		membership.Environment{
			Network: n.net, Resolver: resolver, Book: book, BookPath: n.dir.BookPath(), Logger: n.log,
			OnChange: n.peerChanged, OnSummary: n.summaryChanged,
		})
	n.net.Members().SetStreamHandler(wire.RequestProtocol, n.services.Serve)
	if len(cfg.PlainTopics) > 0 {
		logs := slices.DeleteFunc(n.topics.Topics(), func(t *topic.Topic) bool { return !slices.Contains(cfg.PlainTopics, t.Name()) })
		n.gossip, err = plain.Start(plain.Config{
			Host: n.net.Libp2p(), Topics: logs, MaxMessage: cfg.MaxMessageBytes, Validate: n.validator(), Options: cfg.GossipSubOptions,
			OnTooLarge: func(warning string) { n.incidents.note(diagnose.PlainTooLarge, warning) },
		})
		if err != nil {
			return err
		}
	}
	return n.net.Start(n.members, n.serveTopics)
}

func (n *Node) serveTopics(l *p2p.Link) {
	stream, err := l.SyncStream()
	if err == nil {
		err = n.topics.Serve(l.Context(), replicator.Source{Peer: l.RemotePeer(), Link: l.Serial()}, stream, l.Heard)
	}
	if errors.Is(err, topic.ErrProtocol) {
		n.incidents.note(diagnose.BadPeer, l.RemotePeer().String()+" was disconnected: "+err.Error())
	}
}

// ID returns the node's identity.
func (n *Node) ID() peer.ID { return n.id }

// Addresses returns the multiaddrs that the node announces. Each is a seed.
func (n *Node) Addresses() []string { return addr.Strings(n.net.Addrs()) }

// Host returns the libp2p host, for an application's own protocols. Every
// connection on it is admitted, and the handlers set through it serve members
// only. Its Close does nothing.
func (n *Node) Host() host.Host { return n.net.Members() }

// Routing returns the cluster's Kademlia, for records, providers and peers.
func (n *Node) Routing() routing.Routing { return n.net.Routing() }

// Close drains the node and stops it. It lets the requests under way finish, then
// refuses new publishes, hands over the messages that only this node holds, and says
// goodbye to its peers. That usually takes milliseconds. It waits on handlers and on
// the network for 8 seconds at most.
func (n *Node) Close() error {
	n.closing.Do(func() {
		n.stop()
		n.updateReadiness()
		n.log.Info("draining")
		n.drain()
		n.members.Retire()
		ctx, cancel := context.WithTimeout(context.Background(), goodbyeFor)
		defer cancel()
		n.net.Leave(ctx)
		n.closeErr = n.release()
		n.log.Info("node stopped")
	})
	return n.closeErr
}

// drain waits for the handlers first, since they may still publish.
func (n *Node) drain() {
	deadline := time.Now().Add(drainFor)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	n.services.Drain(ctx)
	n.refusing.Store(true)

	ctx, cancel = context.WithTimeout(context.Background(), max(time.Until(deadline), handOverFor))
	defer cancel()
	if unsafe := n.topics.Drain(ctx); len(unsafe) > 0 {
		n.log.Warn("no peer confirmed the last messages; they stay in the log until this node returns", "topics", unsafe)
	}
}

// release closes whatever has been opened.
func (n *Node) release() error {
	n.stop()
	n.wg.Wait()
	var errs []error
	if n.gossip != nil {
		n.gossip.Close()
	}
	if n.members != nil {
		errs = append(errs, n.members.Close())
	}
	if n.net != nil {
		errs = append(errs, n.net.Close())
	}
	if n.topics != nil {
		errs = append(errs, n.topics.Close())
	}
	if n.dir != nil {
		errs = append(errs, n.dir.Close())
	}
	n.events.close()
	return errors.Join(errs...)
}
