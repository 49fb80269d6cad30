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
	"golang.org/x/sync/semaphore"

	"github.com/muster/muster/internal/datadir"
	"github.com/muster/muster/internal/diagnose"
	"github.com/muster/muster/internal/directory"
	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/documents/keeper"
	"github.com/muster/muster/internal/documents/store"
	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/mesh/p2p"
	"github.com/muster/muster/internal/mesh/rpc"
	"github.com/muster/muster/internal/mesh/seed"
	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/plain"
	"github.com/muster/muster/internal/topics/readers"
	"github.com/muster/muster/internal/topics/replicator"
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
	// cfg is as at the start. What a reload can change is read from live.
	cfg       settings
	live      atomic.Pointer[settings]
	reloading sync.Mutex

	id      peer.ID
	log     *slog.Logger
	started time.Time

	dir      *datadir.Dir
	net      *p2p.Host
	members  *membership.Actor
	topics   *topic.Engine
	readers  *readers.Registry
	gossip   *plain.Gossip
	services *rpc.Server

	directory *directory.Directory
	profile   profile
	routes    routes
	patterns  patterns
	turns     turns

	documents       *keeper.Keeper
	documentFiles   *store.Store
	documentChanges *keeper.Changes

	policyChanged signal
	validators    validators
	diskCap       diskCap

	events    eventLog
	readiness readiness
	incidents incidents

	ctx         context.Context // ends when the node begins to drain
	stop        context.CancelFunc
	running     context.Context // ends after the drain
	stopRunning context.CancelFunc
	refusing    atomic.Bool         // the drain has got to where it takes no publish or request
	writers     *semaphore.Weighted // the Publishers that have something to write
	wg          sync.WaitGroup
	closing     sync.Once
	closeErr    error
}

// Start starts a node, and returns once it listens. It does not wait for peers:
// [Node.WaitReady] does. ctx covers only the start; [Node.Close] stops the node.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	s, err := cfg.settleInFolder()
	if err != nil {
		return nil, err
	}
	return start(ctx, s)
}

func start(ctx context.Context, cfg settings) (*Node, error) {
	n := &Node{cfg: cfg, log: cfg.Logger, started: time.Now(), services: rpc.NewServer(cfg.MaxMessageBytes)}
	n.writers = semaphore.NewWeighted(allWriters)
	n.readiness.wake = newSignal()
	n.routes.wake = newSignal()
	n.diskCap.wake = newSignal()
	n.policyChanged = newSignal()
	n.documentChanges = keeper.NewChanges()
	n.routes.acks = map[string]ackNeed{}
	n.patterns.unfollowed = map[string]bool{}
	n.profile.tags = cfg.Tags
	for service, handler := range cfg.Handlers {
		n.services.Handle(service, rpc.Handler(handler))
	}
	n.running, n.stopRunning = context.WithCancel(context.Background())
	n.ctx, n.stop = context.WithCancel(context.Background())
	openStores := func() error {
		n.openDirectory(ctx)
		if err := n.keepPass(&n.cfg); err != nil {
			return err
		}
		budget := disk.NewBudget()
		if err := n.openDocuments(budget); err != nil {
			return err
		}
		return n.openTopics(ctx, budget)
	}
	for _, step := range []func() error{n.openFolder, openStores, n.openNetwork} {
		err := ctx.Err()
		if err == nil {
			err = step()
		}
		if err != nil {
			return nil, errors.Join(datadir.Explain(cfg.DataDir, err), n.release())
		}
	}
	n.log.Info("node started", "id", n.id.String(), "name", cfg.Name, "cluster", cfg.Cluster,
		"version", version.String(), "addresses", addr.Strings(n.net.Addrs()))
	if cfg.Open && len(cfg.Secrets)+len(cfg.Allow)+len(cfg.Authorities) > 0 {
		n.log.Warn("the node is open, so its secrets, its allow list and its invites keep nobody out")
	}
	n.fitFolder()
	n.announce()
	n.members.Start()
	n.updateReadiness()
	n.documents.Start()
	n.wg.Go(n.watchReadiness)
	n.wg.Go(n.watchWarnings)
	n.wg.Go(func() { n.route(n.running) })
	n.wg.Go(func() { n.enforcePolicy(n.running) })
	n.wg.Go(func() { n.keepWithinCap(n.running) })
	n.wg.Go(n.dropIdleTopics)
	n.wg.Go(n.joinOldRings)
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
	if n.id, err = peer.IDFromPrivateKey(n.cfg.Key); err != nil {
		return err
	}
	if err := n.cfg.makePass(n.id); err != nil {
		return err
	}
	n.live.Store(&n.cfg)
	return nil
}

func (n *Node) openTopics(ctx context.Context, budget disk.Budget) (err error) {
	n.topics, err = topic.Open(ctx, topic.Config{
		Dir: n.dir.Path, Cluster: n.cfg.Cluster, Key: n.cfg.Key, Self: n.id, Topics: n.cfg.topics, Plain: n.cfg.PlainTopics,
		Rule: n.topicRule, Policy: n.directory.Policy,
		OnProgress: n.readiness.progress, OnStall: n.readiness.wake.poke, OnTrouble: n.incidents.noteFor, OnTopics: n.routes.wake.poke, OnStored: n.noteStored,
		OnRemoved: func(topic string) { n.readers.Forget(topic) },
		FS:        n.cfg.fs, Budget: budget, Scheduler: sched.Real{}, Clock: n.cfg.now,
	})
	if err != nil {
		return err
	}
	n.openReaders()
	// Until the member list has come, any topic may have a follower that is away.
	n.topics.SetComplete(map[string]bool{})
	return nil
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
		Admission: cfg.admission(), Registry: n.directory,
		Transport: cfg.transport, Relay: cfg.Relay, MDNS: cfg.MDNS, DNS: resolver.DNS(), Options: cfg.HostOptions, Kademlia: cfg.KademliaOptions,
		Now: cfg.now, Logger: n.log, OnRefusal: n.readiness.wake.poke,
	})
	if err != nil {
		return err
	}
	n.members = membership.NewActor(
		membership.Config{Self: n.id, Seeds: cfg.seeds, Trust: cfg.Trust, Transport: cfg.transport, MinPeers: cfg.MinPeers, ForgetAfter: cfg.ForgetAfter},
		membership.Environment{
			Network: n.net, Resolver: resolver, Book: book, BookPath: n.dir.BookPath(), Logger: n.log,
			OnChange: n.peerChanged, OnSummary: n.summaryChanged,
		})
	n.net.Members().SetStreamHandler(wire.RequestProtocol, n.services.Serve)
	n.net.Members().SetStreamHandler(wire.DocumentsProtocol, n.serveDocuments)
	if len(cfg.PlainTopics) > 0 {
		logs := slices.DeleteFunc(n.topics.Topics(), func(t *topic.Topic) bool { return !slices.Contains(cfg.PlainTopics, t.Name()) })
		n.gossip, err = plain.Start(plain.Config{
			Host: n.net.Libp2p(), Topics: logs, MaxMessage: cfg.MaxMessageBytes, Validate: n.plainValidator(), Policy: n.directory.Policy, Options: cfg.GossipSubOptions,
			OnTooLarge: func(warning string) { n.incidents.note(diagnose.PlainTooLarge, warning) },
		})
		if err != nil {
			return err
		}
	}
	return n.net.Start(n.members, n.serveTopics, n.serveDirectory)
}

func (n *Node) serveTopics(l *p2p.Link) {
	if !l.AwaitCleared() {
		return
	}
	stream, err := l.StandingStream(wire.SyncProtocol)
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
// refuses new publishes, hands over the messages and values that only this node holds, and says
// goodbye to its peers. That usually takes milliseconds. It waits on handlers and on
// the network for 8 seconds at most.
func (n *Node) Close() error {
	n.closing.Do(func() {
		n.stop()
		n.updateReadiness()
		n.log.Info("draining")
		n.announce()
		n.directory.Leave()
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
	_ = n.writers.Acquire(ctx, allWriters) // one that takes longer fails, and says so itself
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		if !n.directory.Drain(ctx) {
			n.log.Warn("no peer confirmed the last changes to the values; they stay on this node's disk until it returns")
		}
	})
	n.awaitFollowers(ctx)
	if unsafe := n.topics.Drain(ctx); len(unsafe) > 0 {
		n.log.Warn("no peer confirmed the last messages; they stay in the log until this node returns", "topics", unsafe)
	}
}

// release closes whatever has been opened.
func (n *Node) release() error {
	n.stop()
	n.stopRunning()
	n.wg.Wait()
	var errs []error
	if n.documents != nil {
		n.documents.Close()
		n.documentFiles.Close()
	}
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
		errs = append(errs, n.topics.Close(), n.readers.Close())
	}
	if n.directory != nil {
		errs = append(errs, n.directory.Close())
	}
	if n.dir != nil {
		errs = append(errs, n.dir.Close())
	}
	n.events.close()
	return errors.Join(errs...)
}
