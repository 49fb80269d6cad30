package muster_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/documents/transfer"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/wire"
)

func identityOf(data []byte) (chunks.Identity, chunks.Manifest) {
	h := chunks.NewHasher()
	Must(h.Write(data))
	return h.Finish()
}

// claims has a rogue say that it has put a document, and holds it.
func (r *rogue) claims(to *node, id chunks.Identity, proof chunks.Hash) {
	until := time.Now().Add(time.Hour).UnixNano()
	r.channel(to.id()).push("rogue", record.DocumentKey(id.Hash, ID("rogue")), &record.Document{
		Identity: id, PutUntil: until, Copy: record.Copy{State: record.Held, Until: until},
		Put: &record.Put{Time: 1, Expires: until, Copies: 1, Everyone: true, Proof: proof},
	})
}

func (r *rogue) asks(n *node, id chunks.Identity, ofManifest bool) transfer.Status {
	s := Must(r.Link(n.id()).Open(Context(r.t), wire.DocumentsProtocol))
	defer s.Close()
	Check(r.t, wire.Write(s, &wire.PartRequest{Hash: id.Hash[:], Manifest: id.Manifest[:], Size: id.Size, OfManifest: ofManifest}))
	Check(r.t, s.CloseWrite())
	return transfer.Status(Must(io.ReadAll(s))[0])
}

func TestAMemberCannotGetADocumentByClaimingToHavePutIt(t *testing.T) {
	t.Parallel()
	nodes := invitedCluster(t, 2)
	a, b := nodes[0], nodes[1]
	r := newRogue(t, invite(muster.Invitation{}))
	r.join(a)
	data := content(2 * chunk)
	id, manifest := identityOf(data)
	a.put(data, muster.For(b.id()))
	Equal(t, r.asks(a, id, false), transfer.Forbidden)
	Equal(t, r.asks(a, id, true), transfer.Forbidden)

	// It copies the putter's proof, and a later record shows when the node has that one.
	r.claims(a, id, manifest.Key().Proof(a.id()))
	marker, _ := identityOf(content(1))
	r.claims(a, marker, chunks.Hash{})
	a.listing(content(1), func(d muster.Document) bool { return d.Hash != "" })
	Equal(t, r.asks(a, id, false), transfer.Forbidden)
	a.stop().start()
	r.join(a)
	Equal(t, r.asks(a, id, true), transfer.Forbidden)

	r.claims(a, id, manifest.Key().Proof(ID("rogue")))
	Eventually(t, func() error { return Expect(r.asks(a, id, false) == transfer.OK, "a true claim is refused") })
}

func TestAMemberCannotPassOtherBytesOffUnderAHash(t *testing.T) {
	t.Parallel()
	nodes := invitedCluster(t, 2)
	a, b := nodes[0], nodes[1]
	r := newRogue(t, invite(muster.Invitation{}))
	r.join(b)
	r.channel(b.id()).push("rogue", string(ID("rogue")), &record.Member{Profile: record.Profile{Name: "rogue"}})

	for _, size := range []int{0, 3 * chunk} {
		real, forged := content(size+1), content(size)
		id, manifest := identityOf(forged)
		id.Hash = Must(chunks.ParseHash(hashOf(real)))
		server := transfer.NewServer(func(_ peer.ID, request transfer.Request, buf []byte) transfer.Status {
			if request.OfManifest {
				copy(buf, manifest)
			} else {
				copy(buf, forged[chunks.Offset(request.Index):])
			}
			return transfer.OK
		})
		r.Members().SetStreamHandler(wire.DocumentsProtocol, func(s network.Stream) { server.Serve(s.Conn().RemotePeer(), s) })
		r.claims(b, id, manifest.Key().Proof(ID("rogue")))
		b.seesCopies(real, 1)

		ctx, cancel := context.WithTimeout(Context(t), time.Second)
		reader, err := b.OpenDocument(ctx, hashOf(real))
		if err == nil {
			_, err = io.ReadAll(reader)
		}
		cancel()
		Check(t, Expect(err != nil, "forged bytes were taken for the whole"))
		b.warns("document-wrong-bytes", ID("rogue").String(), hashOf(real))
	}

	// With the true document beside the false one, a reader gets the true one from its first byte.
	real := content(3*chunk + 1)
	a.put(real, muster.Copies(1))
	Eventually(t, func() error { return Expect(len(Must(b.Documents(Context(t)))) == 3, "b has not heard of the put") })
	b.gets(real)
}
