package p2p

import (
	"context"
	"net"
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
	"github.com/muster/muster/internal/wire"
)

// Link is one connection, from its handshake to its close. The swarm holds it
// as the transport's connection.
type Link struct {
	transport.CapableConn
	host     *Host
	id       peer.ID   // the peer's
	via      addr.Addr // the peer's address when the connection was made
	outbound bool
	mtu      int

	ctx    context.Context
	close  context.CancelFunc // starts to close the link, and does not wait
	closed chan struct{}      // closed once that is done

	// The handshake sets these.
	role     string // this node's
	nonce    uint64 // the peer's
	plain    bool
	accepted bool
	control  network.MuxedStream
	taken    []acceptFunc // see awaitOpening

	theirHello atomic.Pointer[wire.Hello]
	admittedBy *Admission    // as it was before the handshake
	cleared    chan struct{} // closed by clear
	beatCame   chan struct{} // wakes awaitHelloHeard

	heard    atomic.Int64                        // the host's uptime when something last arrived
	incoming map[protocol.ID]chan network.Stream // each standing stream, if the peer opens it
	wake     chan struct{}                       // tells the writer that the outbox has changed
	outbox   outbox

	// host.mu guards these.
	serial   uint64
	conn     network.Conn // nil until the swarm has it
	info     link.Info
	observed addr.Addr // this node's address as the peer sees it
	peerMTU  int
	sees     map[peer.ID]link.Member // the peer's neighbours
	reach    map[addr.Addr]string    // see Health.Reach
	rtt      time.Duration
	trips    *addr.Trips    // shared by the links that lead to one process through one scope
	prefers  addr.Transport // the peer's own preference
	skew     time.Duration
	end      link.End
	retired  bool // a better link is in use, and this one will soon close
}

func (h *Host) newLink(conn transport.CapableConn, id peer.ID, outbound bool) *Link {
	l := &Link{
		CapableConn: conn,
		host:        h,
		id:          id,
		outbound:    outbound,
		closed:      make(chan struct{}),
		admittedBy:  h.admission.Load(),
		cleared:     make(chan struct{}),
		beatCame:    make(chan struct{}, 1),
		incoming:    map[protocol.ID]chan network.Stream{},
		wake:        make(chan struct{}, 1),
		sees:        map[peer.ID]link.Member{},
		reach:       map[addr.Addr]string{},
		trips:       new(addr.Trips),
	}
	for _, id := range standing {
		l.incoming[id] = make(chan network.Stream, 1)
	}
	remote := conn.RemoteMultiaddr()
	l.via, _ = addr.From(remote)
	if l.via.IsZero() {
		// The address of a relayed connection is complete only with the peer's ID.
		// On a transport of the application's, via stays zero.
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

// RemotePeer returns the ID that the handshake proved. The connection underneath
// does not have it if it was dialled with no ID expected.
func (l *Link) RemotePeer() peer.ID { return l.id }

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

func (h *Host) uptime() time.Duration { return time.Since(h.started) }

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

// standing is the protocols that have one stream for the whole life of a connection.
var standing = []protocol.ID{wire.SyncProtocol, wire.DirectoryProtocol}

// HasDirectory reports whether the peer's release has the directory.
func (l *Link) HasDirectory() bool {
	l.host.mu.Lock()
	defer l.host.mu.Unlock()
	return l.info.Directory
}

// HasLeft reports whether either end has said on this link that it is stopping.
func (l *Link) HasLeft() bool {
	l.host.mu.Lock()
	defer l.host.mu.Unlock()
	return l.end == link.Left
}

// StandingStream returns the connection's one stream for the topics or for the directory.
// The side with the lower ID opens it.
func (l *Link) StandingStream(id protocol.ID) (network.Stream, error) {
	if l.host.id < l.id {
		return l.Open(l.ctx, id)
	}
	select {
	case stream := <-l.incoming[id]:
		return stream, nil
	case <-l.ctx.Done():
		return nil, l.ctx.Err()
	}
}

// acceptStanding passes a stream to StandingStream, unless one is waiting already.
func acceptStanding(stream network.Stream) {
	select {
	case linkOf(stream.Conn()).incoming[stream.Protocol()] <- stream:
	default:
		_ = stream.Reset()
	}
}

// lazyStream names its protocol along with its first bytes, and does not wait for
// the peer to agree.
type lazyStream struct {
	network.Stream
	lazy multistream.LazyConn
}

func (s lazyStream) Read(p []byte) (int, error)  { return s.lazy.Read(p) }
func (s lazyStream) Write(p []byte) (int, error) { return s.lazy.Write(p) }

// followMigration notices that the peer's end of a QUIC connection has moved to
// another address, which libp2p does not report. It needs host.mu.
func (l *Link) followMigration() {
	var conn *quic.Conn
	if l.via.Transport != addr.QUIC || !l.CapableConn.As(&conn) {
		return
	}
	udp, ok := conn.RemoteAddr().(*net.UDPAddr)
	if !ok {
		return
	}
	remote := udp.AddrPort()
	via := l.via.At(remote.Addr().Unmap())
	via.Port = remote.Port()
	// An address with a zone is link-local, and means nothing to other nodes.
	if via != l.info.Via && via.IP.Zone() == "" {
		l.info.Via = via
		l.host.choosePrimary(l.id, l)
	}
}

// sleep waits, and reports whether the link is still open.
func (l *Link) sleep(d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-l.ctx.Done():
		return false
	}
}
