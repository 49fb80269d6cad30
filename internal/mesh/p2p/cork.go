package p2p

import (
	"net"
	"sync"

	pool "github.com/libp2p/go-buffer-pool"
)

// corkedConn gathers what is written between cork and uncork. It holds a buffer only meanwhile.
type corkedConn struct {
	net.Conn

	mu     sync.Mutex
	corked bool
	held   pool.Buffer
}

// cork makes room for so many bytes. More may be written.
func (c *corkedConn) cork(room int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.corked = true
	c.held.Grow(room)
}

func (c *corkedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.corked {
		return c.held.Write(p)
	}
	return c.Conn.Write(p)
}

func (c *corkedConn) uncork() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.held.Reset()
	c.corked = false
	_, err := c.Conn.Write(c.held.Bytes())
	return err
}
