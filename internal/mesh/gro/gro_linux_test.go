package gro

import (
	"bytes"
	"net"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	. "github.com/muster/muster/internal/testkit"
)

func TestARunComesOutAsThePacketsThatWereSent(t *testing.T) {
	socket := Must(Listen("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer socket.Close()
	in, ok := socket.(*conn)
	if !ok {
		t.Skip("this kernel has no receive offload")
	}
	out := Must(net.DialUDP("udp4", nil, in.LocalAddr().(*net.UDPAddr)))
	defer out.Close()
	Check(t, Must(out.SyscallConn()).Control(func(fd uintptr) {
		Check(t, unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_SEGMENT, 3))
	}))
	for _, run := range []string{"aaabbbcccd", "", "ee"} {
		Must(out.Write([]byte(run)))
	}

	Check(t, in.SetReadDeadline(time.Now().Add(Patience)))
	var got [][]byte
	for len(got) < 5 {
		messages := make([]ipv4.Message, 3) // fewer than the run has
		for i := range messages {
			messages[i].Buffers, messages[i].OOB = [][]byte{make([]byte, 16)}, make([]byte, 128)
		}
		for _, m := range messages[:Must(in.ReadBatch(messages, 0))] {
			Equal(t, m.Addr.String(), out.LocalAddr().String())
			got = append(got, m.Buffers[0][:m.N])
		}
	}
	Equal(t, string(bytes.Join(got, []byte(" "))), "aaa bbb ccc d ee")
}
