package p2p

import (
	"io"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/multiformats/go-multistream"

	"github.com/muster/muster/internal/mesh/addr"
	. "github.com/muster/muster/internal/testkit"
)

func overEachTransport(t *testing.T, test func(t *testing.T, open func() network.MuxedStream)) {
	for i, transport := range []string{"quic", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			h := newHost(t, "host")
			h.admission.Store(&Admission{Cluster: "c", Plain: true, Open: true})
			conn, _, err := newHost(t, "plain").dialTransport(Context(t), h.Addrs()[i], false)
			Check(t, err)
			defer conn.Close()
			test(t, func() network.MuxedStream { return Must(conn.OpenStream(Context(t))) })
		})
	}
}

// A go-libp2p program does this when it opens a stream just as the connection is made.
func TestAPlainPeerMayKeepItsFirstStreamSilentUntilItsSecondIsAnswered(t *testing.T) {
	overEachTransport(t, func(t *testing.T, open func() network.MuxedStream) {
		first, second := open(), open()
		Check(t, multistream.SelectProtoOrFail(identify.ID, second))
		Check(t, multistream.SelectProtoOrFail(identify.ID, first))
		Check(t, multistream.SelectProtoOrFail(identify.ID, open()))
	})
}

func TestAPlainPeerMayGiveUpItsFirstStream(t *testing.T) {
	overEachTransport(t, func(t *testing.T, open func() network.MuxedStream) {
		Check(t, open().Reset())
		Check(t, multistream.SelectProtoOrFail(identify.ID, open()))
	})
}

// py-libp2p does this.
func TestAPlainPeerMayAwaitTheHeaderBeforeItNamesAProtocol(t *testing.T) {
	overEachTransport(t, func(t *testing.T, open func() network.MuxedStream) {
		stream := open()
		for _, token := range []string{"\x13/multistream/1.0.0\n", "\x0f/ipfs/id/1.0.0\n"} {
			Must(io.WriteString(stream, token))
			echo := make([]byte, len(token))
			_, err := io.ReadFull(stream, echo)
			Check(t, err)
			Equal(t, string(echo), token)
		}
	})
}

func TestAMalformedFirstStreamEndsTheHandshakeWithItsCause(t *testing.T) {
	h, stranger := newHost(t, "host"), newHost(t, "stranger")
	// With a listener that has no gate, the test runs the handshake and sees its outcome.
	loopback := ma.StringCast("/ip4/127.0.0.1/tcp/0")
	listener := Must(h.swarm.TransportForListening(loopback).(*gate).Transport.Listen(loopback))
	defer listener.Close()
	at, _ := addr.From(listener.Multiaddr())
	out, _, err := stranger.dialTransport(Context(t), at, false)
	Check(t, err)
	defer out.Close()
	Must(io.WriteString(Must(out.OpenStream(Context(t))), "\x03abc"))
	Contains(t, h.newLink(Must(listener.Accept()), stranger.id, false).answer().Reason, "is not libp2p")
}
