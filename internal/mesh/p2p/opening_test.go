package p2p

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	"github.com/multiformats/go-multistream"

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
