package p2p

import (
	"net"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
)

// strangerBytes is how much is read from a connection before it is admitted.
// yamux would buffer 256 KiB for each of 256 streams that nobody has accepted.
// QUIC needs no such help: its window for a whole connection starts at 768 KiB.
const strangerBytes = 64 << 10

// rationMuxers puts each multiplexed connection on a ration, the application's too.
func rationMuxers(c *libp2p.Config) error {
	if c.Muxers == nil {
		if err := c.Apply(libp2p.DefaultMuxers); err != nil {
			return err
		}
	}
	c.Muxers = slices.Clone(c.Muxers)
	for i := range c.Muxers {
		c.Muxers[i].Muxer = rationedMuxer{c.Muxers[i].Muxer}
	}
	return nil
}

type rationedMuxer struct{ network.Multiplexer }

func (m rationedMuxer) NewConn(conn net.Conn, server bool, scope network.PeerScope) (network.MuxedConn, error) {
	r := &ration{Conn: conn, left: strangerBytes, lifted: make(chan struct{})}
	r.lift = sync.OnceFunc(func() { close(r.lifted) })
	muxed, err := m.Multiplexer.NewConn(r, server, scope)
	if err != nil {
		return nil, err
	}
	return rationedConn{muxed, r}, nil
}

// rationedConn lets a link find its ration, through libp2p's wrappers.
type rationedConn struct {
	network.MuxedConn
	ration *ration
}

func (c rationedConn) As(target any) bool {
	if r, ok := target.(**ration); ok {
		*r = c.ration
		return true
	}
	return c.MuxedConn.As(target)
}

// ration is a connection that is read no further than left, until that is lifted.
type ration struct {
	net.Conn
	left   int
	lift   func()
	lifted chan struct{}
}

func (r *ration) Read(p []byte) (int, error) {
	if r.left == 0 {
		<-r.lifted
		return r.Conn.Read(p)
	}
	n, err := r.Conn.Read(p[:min(len(p), r.left)])
	r.left -= n
	return n, err
}

func (r *ration) Close() error {
	defer r.lift()
	return r.Conn.Close()
}

// liftRation lets a peer that has proven itself send as much as it likes.
func (l *Link) liftRation() {
	if r := (*ration)(nil); l.As(&r) {
		r.lift()
	}
}
