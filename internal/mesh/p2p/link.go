package p2p

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/multiformats/go-multistream"
	"github.com/quic-go/quic-go"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/wire"
)

// Link is one connection, from its handshake to its close. The swarm holds it
// as the transport's connection.
type Link struct {
	transport.CapableConn
	host     *Host
	id       peer.ID
	via      addr.Addr
	outbound bool
	mtu      int

	ctx    context.Context
	close  context.CancelFunc
	closed chan struct{}

	// Set by the handshake.
	nonce    uint64
	plain    bool
	accepted bool
	control  network.MuxedStream
	unread   chan network.MuxedStream // a plain peer's first stream

	heard    atomic.Int64 // the host's uptime when something last arrived
	incoming chan network.Stream
	wake     chan struct{}
	outbox   outbox

	// Guarded by host.mu.
	serial    uint64
	conn      network.Conn // nil until the swarm has it
	info      link.Info
	observed  addr.Addr
	peerMTU   int
	sees      map[peer.ID]link.Member
	reach     map[addr.Addr]string
	rtt, skew time.Duration
	end       link.End
	retired   bool
}

func (h *Host) newLink(conn transport.CapableConn, id peer.ID, outbound bool) *Link {
	l := &Link{
		CapableConn: conn, host: h, id: id, outbound: outbound,
		closed:   make(chan struct{}),
		unread:   make(chan network.MuxedStream, 1),
		incoming: make(chan network.Stream, 1),
		wake:     make(chan struct{}, 1),
		sees:     map[peer.ID]link.Member{},
		reach:    map[addr.Addr]string{},
	}
	remote := conn.RemoteMultiaddr()
	if l.via, _ = addr.From(remote); l.via.IsZero() {
		l.via, _ = addr.Parse(remote.String() + "/p2p/" + id.String())
	}
	l.mtu = h.own.Load().mtuTowards(l.via.IP)
	l.info = link.Info{Member: link.Member{ID: id}, Via: l.via, Outbound: outbound}
	l.Heard()
	l.ctx, l.close = context.WithCancel(h.ctx)
	h.wg.Go(func() {
		<-l.ctx.Done()
		h.remove(l)
		_ = conn.Close()
		close(l.closed)
	})
	return l
}

// linkOf returns the link under one of the swarm's connections, or nil.
func linkOf(conn network.Conn) (l *Link) {
	conn.As(&l)
	return l
}

// As lets linkOf see through the swarm's wrappers.
func (l *Link) As(target any) bool {
	if p, ok := target.(**Link); ok {
		*p = l
		return true
	}
	return l.CapableConn.As(target)
}

// RemotePeer returns the proven ID, which a dial to anyone leaves unset below.
func (l *Link) RemotePeer() peer.ID { return l.id }

// AcceptStream first gives the swarm the stream that the handshake looked into.
func (l *Link) AcceptStream() (network.MuxedStream, error) {
	select {
	case stream := <-l.unread:
		return stream, nil
	default:
		return l.CapableConn.AcceptStream()
	}
}

// Close closes the connection.
func (l *Link) Close() error {
	l.close()
	<-l.closed
	return nil
}

// CloseWithError closes the connection, and tells the peer the code.
func (l *Link) CloseWithError(code network.ConnErrorCode) error {
	defer l.close()
	return l.CapableConn.CloseWithError(code)
}

// Context ends when the connection closes.
func (l *Link) Context() context.Context { return l.ctx }

// Serial is higher for a newer connection.
func (l *Link) Serial() uint64 { return l.serial }

// Heard notes a sign of life. On a slow path, heartbeats can queue behind data.
func (l *Link) Heard() { l.heard.Store(int64(l.host.uptime())) }

func (l *Link) silence() time.Duration { return l.host.uptime() - time.Duration(l.heard.Load()) }

func (h *Host) uptime() time.Duration { return time.Since(h.born) }

// Open opens a stream on this very connection, where the swarm might pick a
// dead one to the same peer. It costs no round trip.
func (l *Link) Open(ctx context.Context, id protocol.ID) (network.Stream, error) {
	stream, err := l.conn.NewStream(network.WithAllowLimitedConn(ctx, "member"))
	if err != nil {
		return nil, err
	}
	if err := stream.SetProtocol(id); err != nil {
		_ = stream.Reset()
		return nil, err
	}
	return lazyStream{stream, multistream.NewMSSelect(stream, id)}, nil
}

// SyncStream returns the connection's one stream for topics. The side with the
// lower ID opens it.
func (l *Link) SyncStream() (network.Stream, error) {
	if l.host.id < l.id {
		return l.Open(l.ctx, wire.SyncProtocol)
	}
	select {
	case stream := <-l.incoming:
		return stream, nil
	case <-l.ctx.Done():
		return nil, l.ctx.Err()
	}
}

func acceptSync(stream network.Stream) {
	select {
	case linkOf(stream.Conn()).incoming <- stream:
	default:
		_ = stream.Reset()
	}
}

type lazyStream struct {
	network.Stream
	lazy multistream.LazyConn
}

func (s lazyStream) Read(p []byte) (int, error)  { return s.lazy.Read(p) }
func (s lazyStream) Write(p []byte) (int, error) { return s.lazy.Write(p) }

func (l *Link) ownProfile() *wire.Profile {
	h, own := l.host, l.host.own.Load()
	return &wire.Profile{
		Name: h.cfg.Name, Version: h.cfg.Version, Relay: h.cfg.Relay,
		Addresses: l.encodeAddrs(own.announced), Advertised: l.encodeAddrs(own.advertised),
		Observed: l.via.String(), Mtu: uint32(l.mtu),
	}
}

// setProfile needs host.mu.
func (l *Link) setProfile(p *wire.Profile) {
	l.info.Nonce, l.info.Relay = l.nonce, p.GetRelay()
	l.info.Name, l.info.Version = text.Clip(p.GetName(), maxLabel), text.Clip(p.GetVersion(), maxLabel)
	l.info.Addrs, l.info.Advertised = l.decodeAddrs(p.GetAddresses()), l.decodeAddrs(p.GetAdvertised())
	l.observed, _ = addr.Parse(p.GetObserved())
	l.peerMTU = int(p.GetMtu())
}

// followMigration notices that a QUIC connection has outlived its peer's address,
// which libp2p does not. It needs host.mu.
func (l *Link) followMigration() {
	var conn *quic.Conn
	if l.via.Transport != addr.QUIC || !l.CapableConn.As(&conn) {
		return
	}
	if remote, ok := conn.RemoteAddr().(*net.UDPAddr); ok {
		via := l.via.At(remote.AddrPort().Addr().Unmap())
		if via.Port = remote.AddrPort().Port(); via != l.info.Via && via.IP.Zone() == "" {
			l.info.Via = via
			l.host.elect(l.id, l)
		}
	}
}

// member is the peer as others are told of it. It needs host.mu.
func (l *Link) member() link.Member {
	m, via := l.info.Member, l.info.Via
	// A NAT or a port mapping that kept the port may let others in too.
	samePort := func(a addr.Addr) bool { return a.Port == via.Port && a.Transport == via.Transport }
	if !slices.Contains(m.Addrs, via) && (l.outbound || slices.ContainsFunc(m.Addrs, samePort)) {
		m.Addrs = append([]addr.Addr{via}, m.Addrs...)
	}
	return m
}

func (l *Link) encodeAddrs(addrs []addr.Addr) []string {
	var out []string
	for _, a := range addrs {
		if len(out) < maxAddrs && l.carries(a) {
			out = append(out, a.String())
		}
	}
	return out
}

func (l *Link) decodeAddrs(texts []string) []addr.Addr {
	var out []addr.Addr
	for _, s := range texts[:min(len(texts), maxAddrs)] {
		if a, err := addr.Parse(s); err == nil && l.carries(a) {
			out = append(out, a)
		}
	}
	return out
}

// carries reports whether a means the same at both ends of the link. Only such
// addresses are sent or believed.
func (l *Link) carries(a addr.Addr) bool {
	return a.Portable() || a.Scope() == addr.Loopback && l.via.Scope() == addr.Loopback
}
