// Package p2p owns the libp2p host: transports, admission, heartbeats, Kademlia,
// relays and mDNS. It decides nothing about whom to dial.
//
// Admission happens inside the transports, before libp2p's swarm sees a
// connection. So identify, Kademlia, GossipSub and the application's protocols
// only ever meet admitted peers, and none of them has to be told.
//
// A member is a Muster node that has been admitted. A plain peer is a stock libp2p
// program, which may be let in but is no member. A link is one connection. There
// can be several to one peer for a while, and the one in use is the primary.
//
// Of Muster's packages it imports addr, gro, link, text and wire.
package p2p

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
)

// Config is what a Host needs. It is already checked.
type Config struct {
	Key       crypto.PrivKey
	Name      string
	Version   string
	Admission Admission
	Registry  Registry // may be nil
	Listen    []addr.Addr
	Advertise Advertise
	Transport addr.Transport // the preferred one, or addr.Auto
	Relay     bool
	MDNS      bool
	DNS       *net.Resolver
	Options   []libp2p.Option
	Kademlia  []dht.Option
	Now       func() time.Time // the wall clock that peers are told
	Logger    *slog.Logger
	// OnRefusal, if set, says that Refusals has a new one. It must not block.
	OnRefusal func()
}

// Observer hears what happens on the network. Calls about one peer come in
// order. Apart from Vet, they must not wait on the Host.
type Observer interface {
	// Vet may refuse a node before admission. dialed is zero if it called us.
	Vet(id peer.ID, dialed addr.Addr) error
	// Linked gives the connection now in use to a peer, when that is new or
	// the peer's profile has changed.
	Linked(link.Info)
	Unlinked(peer.ID, link.End)
	// Sees gives all the members that a peer is connected to.
	Sees(peer.ID, []link.Member)
	// Discovered gives addresses that mDNS found.
	Discovered([]addr.Addr)
	// Listening gives every address at which this node itself answers.
	Listening([]addr.Addr)
}

// Host is a libp2p host whose connections are all admitted.
type Host struct {
	cfg     Config
	id      peer.ID
	nonce   uint64 // tells this process from others with the same key; never zero
	started time.Time
	log     *slog.Logger

	libp2p   host.Host
	swarm    *swarm.Swarm
	upgrader transport.Upgrader
	kad      *dht.IpfsDHT
	observer Observer
	servers  []func(*Link)

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	admission atomic.Pointer[Admission]

	admitted chan *Link // on their way to the swarm
	pending  pendingLinks
	own      atomic.Pointer[ownAddrs]
	leaving  atomic.Bool
	refused  refusalLog

	holePunching sync.Once

	mu      sync.Mutex
	closers []func() error
	serial  uint64 // of the newest link
	peers   map[peer.ID]*remote
	changed chan struct{} // closed, and replaced, when peers changes
	clones  map[peer.ID]Clone
}

// New builds a host. It listens and dials only after Start.
func New(cfg Config) (*Host, error) {
	id, err := peer.IDFromPrivateKey(cfg.Key)
	if err != nil {
		return nil, err
	}
	h := &Host{
		cfg:      cfg,
		id:       id,
		nonce:    rand.Uint64() | 1,
		started:  time.Now(),
		log:      cfg.Logger,
		admitted: make(chan *Link),
		peers:    map[peer.ID]*remote{},
		changed:  make(chan struct{}),
		clones:   map[peer.ID]Clone{},
	}
	if cfg.Registry == nil {
		h.cfg.Registry = noRegistry{}
	}
	h.admission.Store(&cfg.Admission)
	h.own.Store(new(ownAddrs))
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.libp2p, err = libp2p.New(h.options()...)
	if err != nil {
		h.cancel()
		return nil, fmt.Errorf("libp2p: %w", err)
	}
	h.swarm.Notify(&network.NotifyBundle{ConnectedF: h.connected})
	if err := h.newKademlia(); err != nil {
		return nil, errors.Join(fmt.Errorf("kademlia: %w", err), h.Close())
	}
	return h, nil
}

// Start listens. It calls each server, in a goroutine of its own, for each admitted
// connection to a member; the connection closes when any of them returns.
func (h *Host) Start(observer Observer, servers ...func(*Link)) error {
	h.observer = observer
	h.servers = servers
	for _, id := range standing {
		h.Members().SetStreamHandler(id, acceptStanding)
	}
	if err := h.startCircuits(); err != nil {
		return err
	}
	if err := h.listen(); err != nil {
		return err
	}
	h.refreshAddrs()
	h.wg.Go(h.watchInterfaces)
	if h.cfg.MDNS {
		return h.startMDNS()
	}
	return nil
}

// ID returns this node's ID.
func (h *Host) ID() peer.ID { return h.id }

// Libp2p returns the host itself, which plain peers can reach too.
func (h *Host) Libp2p() host.Host { return h.libp2p }

// Leave refuses new connections, and tells each peer that this node is
// stopping. It returns when they have hung up, or when ctx ends.
func (h *Host) Leave(ctx context.Context) {
	h.leaving.Store(true)
	links := h.links()
	for _, l := range links {
		l.goodbye(link.Left)
	}
	for _, l := range links {
		select {
		case <-l.ctx.Done():
		case <-ctx.Done():
		}
	}
}

// Close closes every connection, and waits for the host's goroutines.
func (h *Host) Close() error {
	h.mu.Lock()
	h.cancel()
	closers := h.closers
	h.mu.Unlock()
	var errs []error
	for _, closer := range closers {
		errs = append(errs, closer())
	}
	errs = append(errs, h.libp2p.Close())
	h.wg.Wait()
	return errors.Join(errs...)
}

// onClose has Close call closer, or calls it now if that is too late.
func (h *Host) onClose(closer func() error) {
	h.mu.Lock()
	open := h.ctx.Err() == nil
	if open {
		h.closers = append(h.closers, closer)
	}
	h.mu.Unlock()
	if !open {
		_ = closer()
	}
}
