package muster_test

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/p2p"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// rogue is a member with a good invite and modified code: the test writes its every frame.
type rogue struct {
	*p2p.Host
	t    *testing.T
	key  crypto.PrivKey
	pass *access.Pass
	own  stream.ID

	mu       sync.Mutex
	channels map[peer.ID]*channel
}

// channel is a rogue's connection to one node.
type channel struct {
	t *testing.T

	mu      sync.Mutex
	link    *p2p.Link // that the streams belong to
	streams map[protocol.ID]network.Stream
	frames  []*wire.Sync // that have come
}

func newRogue(t *testing.T, invite string) *rogue {
	r := &rogue{t: t, key: KeyOf("rogue"), own: stream.ID{Publisher: ID("rogue"), Epoch: 1}, channels: map[peer.ID]*channel{}}
	r.pass = Must(Must(access.ParseInvite(invite)).Use(r.key, "rogue"))
	// It has QUIC alone, since a move to another transport would end the streams that a test holds.
	listen := Must(addr.ParseLoose(asQUIC("127.0.0.1:0"), 0))
	r.Host = Must(p2p.New(p2p.Config{
		Key: r.key, Name: "rogue", Admission: p2p.Admission{Cluster: "muster", Open: true}, Registry: r,
		Transport: addr.QUIC, Listen: listen, DNS: net.DefaultResolver, Now: time.Now, Logger: slog.New(slog.DiscardHandler),
	}))
	t.Cleanup(func() { _ = r.Close() })
	Check(t, r.Start(r, r.serveTopics, r.serveDirectory))
	return r
}

func (r *rogue) Credentials() (pass, join []byte)    { return r.pass.Raw, nil }
func (*rogue) AwaitCleared(context.Context, peer.ID) {}
func (*rogue) Vet(peer.ID, addr.Addr) error          { return nil }
func (*rogue) Linked(link.Info)                      {}
func (*rogue) Unlinked(peer.ID, link.End)            {}
func (*rogue) Sees(peer.ID, []link.Member)           {}
func (*rogue) Discovered([]addr.Addr)                {}
func (*rogue) Listening([]addr.Addr)                 {}

func (*rogue) Judge(peer.ID, *wire.Hello, bool) (wire.Verdict, string) {
	return wire.Verdict_VERDICT_ACCEPTED, ""
}

func (r *rogue) channel(id peer.ID) *channel {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.channels[id] == nil {
		r.channels[id] = &channel{t: r.t, streams: map[protocol.ID]network.Stream{}}
	}
	return r.channels[id]
}

func (r *rogue) dial(n *node) link.Outcome {
	return r.Dial(Context(r.t), Must(addr.Parse(n.Addresses()[0])), false, func(peer.ID) error { return nil })
}

// join connects to a node that is the first to hear of the rogue, or waits for one that has heard.
func (r *rogue) join(first *node, others ...*node) {
	Equal(r.t, r.dial(first).Cause, link.None)
	for _, n := range append(others, first) {
		c := r.channel(n.id())
		Eventually(r.t, func() error {
			inUse := r.Link(n.id())
			c.mu.Lock()
			defer c.mu.Unlock()
			return Expect(c.link == inUse && len(c.streams) == 2, "%s has not opened its streams", n.cfg.Name)
		})
	}
}

func (r *rogue) open(l *p2p.Link, id protocol.ID, first proto.Message) (*channel, io.Reader) {
	c := r.channel(l.RemotePeer())
	s, err := l.StandingStream(id)
	if err != nil || wire.Write(s, first) != nil {
		return c, eof{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != l {
		c.link = l
		clear(c.streams)
	}
	c.streams[id] = s
	return c, bufio.NewReader(s)
}

type eof struct{}

func (eof) Read([]byte) (int, error) { return 0, io.EOF }

func (r *rogue) serveTopics(l *p2p.Link) {
	c, in := r.open(l, wire.SyncProtocol, &wire.Sync{})
	for {
		frame := new(wire.Sync)
		if wire.Read(in, frame, wire.MaxFrame) != nil {
			return
		}
		c.mu.Lock()
		c.frames = append(c.frames, frame)
		c.mu.Unlock()
	}
}

func (r *rogue) serveDirectory(l *p2p.Link) {
	_, in := r.open(l, wire.DirectoryProtocol, &wire.Exchange{Summary: &wire.Summary{Clock: time.Now().UnixNano()}})
	_, _ = io.Copy(io.Discard, in)
}

func (c *channel) write(id protocol.ID, frames ...proto.Message) {
	c.t.Helper()
	c.mu.Lock()
	s := c.streams[id]
	c.mu.Unlock()
	Check(c.t, wire.Write(s, frames...))
}

func (c *channel) send(frames ...proto.Message) { c.write(wire.SyncProtocol, frames...) }

// claim says that the rogue follows a topic, and holds just one stream of it.
func (c *channel) claim(topic string, id stream.ID, last uint64) {
	head := &wire.Head{Publisher: []byte(id.Publisher), Epoch: id.Epoch, Last: last}
	c.send(&wire.Sync{Topic: topic, Follow: true, Replace: true, Complete: true, Heads: []*wire.Head{head}})
}

func (c *channel) want(topic string, id stream.ID) {
	wants := []*wire.Want{{Publisher: []byte(id.Publisher), Epoch: id.Epoch, From: 1}}
	c.send(&wire.Sync{Topic: topic, Wants: wants, Fetches: wants})
}

// got returns the first frame that has come and matches, or nil.
func (c *channel) got(matches func(*wire.Sync) bool) *wire.Sync {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, frame := range c.frames {
		if matches(frame) {
			return frame
		}
	}
	return nil
}

func (c *channel) await(matches func(*wire.Sync) bool) *wire.Sync {
	c.t.Helper()
	Eventually(c.t, func() error { return Expect(c.got(matches) != nil, "no such frame has come") })
	return c.got(matches)
}

// offer claims a stream, and waits to be asked for it.
func (c *channel) offer(topic string, id stream.ID, last uint64) {
	c.t.Helper()
	c.claim(topic, id, last)
	c.await(func(m *wire.Sync) bool {
		return m.GetTopic() == topic && len(m.GetWants()) > 0 && m.GetWants()[0].GetFrom() > 0
	})
}

func isBatchOf(topic string) func(*wire.Sync) bool {
	return func(m *wire.Sync) bool {
		b, err := batch.Decode(m.GetBatch())
		return err == nil && b.Topic == topic
	}
}

// signedBatch returns a frame with one batch, and its hash.
func signedBatch(signer crypto.PrivKey, h batch.Header, bodies ...string) (*wire.Sync, batch.Hash) {
	var messages [][]byte
	for _, body := range bodies {
		messages = append(messages, []byte(body))
	}
	encoded, seal, err := batch.Encode(nil, h, messages, signer)
	return &wire.Sync{Batch: Must(encoded, err)}, batch.HashOf(seal)
}

func at(topic string, id stream.ID, seq uint64, previous batch.Hash) batch.Header {
	return batch.Header{Topic: topic, Stream: id, Range: stream.Range{First: seq}, Previous: previous}
}

// push writes a record into the directory, with a version that beats any honest one.
func (c *channel) push(writer, key string, content record.Content) {
	version := record.Version{Generation: 7, Time: time.Now().UnixNano()}
	if control, ok := content.(record.Control); ok {
		key, version = control.Place()
	}
	signed := Must(record.Signer{Cluster: "muster", ID: ID(writer), Key: KeyOf(writer)}.Sign(key, version, content))
	c.write(wire.DirectoryProtocol, &wire.Exchange{Records: [][]byte{signed.Raw}})
}
