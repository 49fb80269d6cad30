package gro

import (
	"encoding/binary"
	"net"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

// conn splits each run again. Only ReadBatch may read from it, as quic-go does.
type conn struct {
	*net.UDPConn
	buf [1 << 16]byte
	oob [128]byte

	// The run that is being handed out.
	rest    []byte
	size    int
	control []byte
	from    *net.UDPAddr
}

func offload(socket *net.UDPConn) net.PacketConn {
	on := false
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { on = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_GRO, 1) == nil })
	}
	if !on {
		return socket
	}
	return &conn{UDPConn: socket}
}

// ReadBatch waits for a run, and fills a message for each of its packets.
func (c *conn) ReadBatch(messages []ipv4.Message, _ int) (n int, err error) {
	for len(c.rest) == 0 {
		length, controls, _, from, err := c.ReadMsgUDP(c.buf[:], c.oob[:])
		if err != nil {
			return 0, err
		}
		c.rest, c.control, c.from = c.buf[:length], c.oob[:controls], from
		c.size = packetSize(c.control, length)
	}
	for ; n < len(messages) && len(c.rest) > 0; n++ {
		m, size := &messages[n], min(c.size, len(c.rest))
		m.N, m.NN, m.Addr = copy(m.Buffers[0], c.rest[:size]), copy(m.OOB, c.control), c.from
		c.rest = c.rest[size:]
	}
	return n, nil
}

// packetSize returns the size of each packet of a run but the last.
func packetSize(control []byte, whole int) int {
	for len(control) > 0 {
		header, body, rest, err := unix.ParseOneSocketControlMessage(control)
		if err != nil {
			break
		}
		if control = rest; header.Level == unix.IPPROTO_UDP && header.Type == unix.UDP_GRO && len(body) >= 4 {
			return max(int(binary.NativeEndian.Uint32(body)), 1)
		}
	}
	return whole
}
