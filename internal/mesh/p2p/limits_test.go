package p2p

import (
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/ipfs/go-datastore"
	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/multiformats/go-multistream"

	"github.com/muster/muster/internal/mesh/link"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/wire"
)

func TestAStrangerCannotMakeANodeBufferItsStreams(t *testing.T) {
	t.Parallel()
	h, stranger := newHost(t, "host"), newHost(t, "stranger")
	conn, _, err := stranger.dialTransport(Context(t), h.Addrs()[1], false)
	Check(t, err)
	defer conn.Close()
	// The handshake now waits for a hello on this stream.
	Check(t, multistream.SelectProtoOrFail(wire.LinkProtocol, Must(conn.OpenStream(Context(t)))))
	sent, window := 0, make([]byte, 256<<10)
	for i := 0; i < 250 && err == nil; i++ {
		var stream network.MuxedStream
		if stream, err = conn.OpenStream(Context(t)); err == nil {
			n, _ := stream.Write(window)
			sent += n
		}
	}
	// The kernel's buffers and the sender's own queue take some.
	if sent > 32<<20 {
		t.Fatalf("%d bytes were taken", sent)
	}
}

func TestConnectionsFromOneAddressAreBounded(t *testing.T) {
	// libp2p exempts loopback, so this asks the host's limits, and dials nothing.
	limits := newHost(t, "host").swarm.ResourceManager()
	open := func(ip string) error {
		scope, err := limits.OpenConnection(network.DirInbound, true, ma.StringCast("/ip4/"+ip+"/tcp/1"))
		if err == nil {
			t.Cleanup(scope.Done)
		}
		return err
	}
	for range maxConnsPerIP {
		Check(t, open("192.0.2.1"))
	}
	Contains(t, fmt.Sprint(open("192.0.2.1")), "per ip")
	Check(t, open("192.0.2.2"))
}

func TestKademliaKeepsTheNewestRecordsThatFit(t *testing.T) {
	log := new(Buffer)
	store, value := newRecords(slog.New(slog.NewTextHandler(log, nil))), make([]byte, maxRecordBytes/4)
	batch := Must(store.Batch(t.Context()))
	for _, key := range []string{"a", "a", "a", "b", "c", "a", "d"} {
		Check(t, batch.Put(t.Context(), datastore.NewKey(key), value))
		Check(t, batch.Commit(t.Context()))
		batch = Must(store.Batch(t.Context()))
	}
	for key, want := range map[string]bool{"a": true, "b": false, "c": true, "d": true} {
		Equal(t, Must(store.Has(t.Context(), datastore.NewKey(key))), want)
	}
	Contains(t, log.String(), "oldest records are dropped")
}

func TestAFailedDialDoesNotDelayTheNext(t *testing.T) {
	h, late := newHost(t, "host"), newHost(t, "late")
	for _, at := range late.Addrs() {
		// What libp2p notes when a dial of its own has failed.
		h.swarm.Backoff().AddBackoff(late.id, at.Multiaddr())
	}
	Equal(t, h.Dial(Context(t), late.Addrs()[0], false, anybody).Cause, link.None)
}

// answerTo sends a stranger's first bytes, and returns when the host has hung up.
func answerTo(t testing.TB, h, stranger *Host, negotiate bool, data []byte) {
	conn, _, err := stranger.dialTransport(Context(t), h.Addrs()[1], false)
	Check(t, err)
	defer conn.Close()
	stream := Must(conn.OpenStream(Context(t)))
	if Check(t, stream.SetDeadline(time.Now().Add(Patience))); negotiate {
		Check(t, multistream.SelectProtoOrFail(wire.LinkProtocol, stream))
	}
	_, _ = stream.Write(data[:min(len(data), maxBytesBeforeAdmission/2)])
	_ = stream.CloseWrite()
	for err == nil {
		_, err = stream.Read(make([]byte, maxHello))
	}
	Equal(t, os.IsTimeout(err), false)
}

func TestAHelloIsBoundedEvenWithTheRightProof(t *testing.T) {
	h, member := newHost(t, "host"), newHost(t, "member")
	for junk, admitted := range map[int]bool{maxHello: false, maxHello / 2: true} {
		hello := &wire.Hello{Cluster: "c", Nonce: 1, Proofs: append(admission.proofs(roleDialer, member.id, h.id), make([]byte, junk))}
		conn, _, err := member.dialTransport(Context(t), h.Addrs()[1], false)
		Check(t, err)
		stream := Must(conn.OpenStream(Context(t)))
		Check(t, multistream.SelectProtoOrFail(wire.LinkProtocol, stream))
		Check(t, wire.Write(stream, hello))
		Equal(t, wire.Read(stream, hello, maxHello) == nil && hello.GetVerdict() == accepted, admitted)
		_ = conn.Close()
	}
}

func TestADialerThatGivesUpIsNotTakenForAPlainPeer(t *testing.T) {
	h, member := newHost(t, "host"), newHost(t, "member")
	answerTo(t, h, member, false, []byte("\x13/multistream/1.0.0\n"))
	// An answer to a later dial shows that the first has been dealt with.
	Equal(t, member.Dial(Context(t), h.Addrs()[0], false, anybody).Cause, link.None)
	Equal(t, h.Refused(), 0)
}

func TestAHandshakeThatRunsOutOfTimeHadNoAnswer(t *testing.T) {
	h, member := newHost(t, "host"), newHost(t, "member")
	// The host takes connections, but cannot begin a handshake.
	h.pending.mu.Lock()
	defer h.pending.mu.Unlock()
	outcomes := make(chan link.Outcome)
	for _, a := range h.Addrs() {
		go func() { outcomes <- member.Dial(t.Context(), a, false, anybody) }()
	}
	for range h.Addrs() {
		Equal(t, (<-outcomes).Reason, "the handshake broke off: no answer")
	}
}

func TestAHandshakeThatIsCutSaysSo(t *testing.T) {
	h, member := newHost(t, "host"), newHost(t, "member")
	for _, a := range h.Addrs() {
		conn, _, err := member.dialTransport(Context(t), a, false)
		Check(t, err)
		Eventually(t, func() error {
			h.pending.mu.Lock()
			defer h.pending.mu.Unlock()
			for _, l := range h.pending.links {
				l.close()
			}
			return Expect(conn.IsClosed(), "the connection is still open")
		})
		outcome := member.newLink(conn, h.id, true).greet(Context(t), anybody)
		Contains(t, outcome.Reason, "the connection was closed, by that node or by a proxy")
	}
}

func FuzzHandshake(f *testing.F) {
	h, stranger := newHost(f, "host"), newHost(f, "stranger")
	hello := Must(wire.Append(nil, &wire.Hello{Cluster: "c", Nonce: 1, Proofs: [][]byte{make([]byte, 32)}}))
	f.Add(true, Must(wire.Append(Must(wire.Append(hello, &wire.Hello{})), &wire.Control{})))
	f.Add(false, []byte("\x13/multistream/1.0.0\n\x0f/ipfs/id/1.0.0\n"))
	f.Fuzz(func(t *testing.T, negotiate bool, data []byte) {
		answerTo(t, h, stranger, negotiate, data)
		Equal(t, len(h.libp2p.Network().Peers())+len(h.links()), 0)
	})
}
