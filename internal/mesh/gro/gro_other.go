//go:build !linux

package gro

import "net"

func offload(socket *net.UDPConn) net.PacketConn { return socket }
