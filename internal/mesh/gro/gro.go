// Package gro makes UDP sockets with generic receive offload: Linux hands over a
// run of packets from one sender in one piece, which about halves what the kernel
// spends on a busy QUIC connection. quic-go sends such runs, but does not ask for
// them. The package imports nothing else of Muster's.
package gro

import "net"

// Listen is net.ListenUDP for quic-go. Where there is no offload, it is just that.
func Listen(network string, at *net.UDPAddr) (net.PacketConn, error) {
	socket, err := net.ListenUDP(network, at)
	if err != nil {
		return nil, err
	}
	return offload(socket), nil
}
