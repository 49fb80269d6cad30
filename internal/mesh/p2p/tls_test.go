package p2p

import (
	"bytes"
	"io"
	"net"
	"testing"
	"testing/synctest"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/sec"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/wire"
)

type countingConn struct {
	net.Conn
	writes int
}

func (c *countingConn) Write(p []byte) (int, error) {
	c.writes++
	return c.Conn.Write(p)
}

func TestTLSWorksWhateverTheClocksSay(t *testing.T) {
	a, b := Must(newTimelessTLS(wire.TLSProtocol, KeyOf("a"), nil)), Must(newTimelessTLS(wire.TLSProtocol, KeyOf("b"), nil))
	// The certificates are made today, and the clock in here says 2000.
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		socket := &countingConn{Conn: near}
		accepted := make(chan sec.SecureConn)
		go func() { accepted <- Must(b.SecureInbound(t.Context(), far, "")) }()
		out := Must(a.SecureOutbound(t.Context(), socket, b.self))
		in := <-accepted
		Equal(t, [2]peer.ID{out.RemotePeer(), in.RemotePeer()}, [2]peer.ID{b.self, a.self})

		t.Log("several records take one write")
		sent := bytes.Repeat([]byte("frame"), 13_000)
		socket.writes = 0
		go func() {
			Must(out.Write(sent))
			Check(t, out.Close())
		}()
		Equal(t, string(Must(io.ReadAll(in))), string(sent))
		Equal(t, socket.writes, 1)
	})
}

func TestTLSRefusesAnotherID(t *testing.T) {
	a, b := Must(newTimelessTLS(wire.TLSProtocol, KeyOf("a"), nil)), Must(newTimelessTLS(wire.TLSProtocol, KeyOf("b"), nil))
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	near := Must(net.Dial("tcp", listener.Addr().String()))
	defer near.Close()
	far := Must(listener.Accept())
	defer far.Close()
	go func() { _, _ = b.SecureInbound(t.Context(), far, "") }()
	_, err := a.SecureOutbound(t.Context(), near, a.self)
	Contains(t, err.Error(), "peer id mismatch")
}
