package p2p

import (
	"net"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
)

// maxBytesBeforeAdmission is how much is read from a stranger's connection.
//
// Without a limit, a stranger could have yamux buffer 256 KiB for each of 256 streams
// that nobody has accepted. QUIC needs no such help: its window for a whole
// connection starts at 768 KiB.
const maxBytesBeforeAdmission = 64 << 10

// limitMuxers puts the read limit under every multiplexer, the application's too.
func limitMuxers(c *libp2p.Config) error {
	if c.Muxers == nil {
		if err := c.Apply(libp2p.DefaultMuxers); err != nil {
			return err
		}
	}
	c.Muxers = slices.Clone(c.Muxers)
	for i := range c.Muxers {
		c.Muxers[i].Muxer = limitedMuxer{c.Muxers[i].Muxer}
	}
	return nil
}

type limitedMuxer struct{ network.Multiplexer }

func (m limitedMuxer) NewConn(conn net.Conn, server bool, scope network.PeerScope) (network.MuxedConn, error) {
	limited := &limitedConn{Conn: conn, remaining: maxBytesBeforeAdmission, lifted: make(chan struct{})}
	limited.lift = sync.OnceFunc(func() { close(limited.lifted) })
	muxed, err := m.Multiplexer.NewConn(limited, server, scope)
	if err != nil {
		return nil, err
	}
	return limitedMuxedConn{muxed, limited}, nil
}

// limitedMuxedConn lets a link find its limitedConn through libp2p's wrappers.
type limitedMuxedConn struct {
	network.MuxedConn
	limited *limitedConn
}

func (c limitedMuxedConn) As(target any) bool {
	if p, ok := target.(**limitedConn); ok {
		*p = c.limited
		return true
	}
	return c.MuxedConn.As(target)
}

// limitedConn is a connection from which only so many bytes can be read. After
// that, Read waits until the limit is lifted.
type limitedConn struct {
	net.Conn
	remaining int
	lift      func()
	lifted    chan struct{}
}

func (c *limitedConn) Read(p []byte) (int, error) {
	if c.remaining == 0 {
		<-c.lifted
		return c.Conn.Read(p)
	}
	n, err := c.Conn.Read(p[:min(len(p), c.remaining)])
	c.remaining -= n
	return n, err
}

// Close also lifts the limit, so that a Read that is waiting returns.
func (c *limitedConn) Close() error {
	defer c.lift()
	return c.Conn.Close()
}

// liftReadLimit lets a peer that has proven itself send as much as it likes.
func (l *Link) liftReadLimit() {
	var limited *limitedConn
	if l.As(&limited) {
		limited.lift()
	}
}
