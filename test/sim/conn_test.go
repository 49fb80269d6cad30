package sim

import (
	"bytes"
	"context"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// conn is the sync stream at one end of a connection.
type conn struct {
	end     *end
	process *process
	arrived chan struct{}
	closed  bool

	in, out []byte
	unread  []*wire.Sync // the frames in in
	// offered is the last message of each stream that the peer has said it holds,
	// in the frames that the node has dealt with.
	offered map[stream.ID]uint64
	sent    []*wire.Sync // batches, for a liar to replay
}

func newConn(e *end, p *process) *conn {
	return &conn{end: e, process: p, arrived: make(chan struct{}, 1), offered: map[stream.ID]uint64{}}
}

func (c *conn) wake() {
	select {
	case c.arrived <- struct{}{}:
	default:
	}
	c.process.stir()
}

func (c *conn) hangUp() { _ = c.Reset() }

func (c *conn) Reset() error {
	c.closed = true
	c.wake()
	return nil
}

func (c *conn) Read(p []byte) (int, error) {
	for len(c.in) == 0 && !c.closed {
		c.noteOffers()
		c.process.Wait(context.Background(), c.arrived, time.Time{})
	}
	if c.closed {
		return 0, io.EOF
	}
	n := copy(p, c.in)
	c.in = c.in[n:]
	return n, nil
}

func (c *conn) noteOffers() {
	for _, frame := range c.unread {
		if frame.GetReplace() || frame.GetUnfollow() {
			clear(c.offered)
		}
		for _, h := range frame.GetHeads() {
			head := stream.Head{ID: stream.ID{Publisher: peer.ID(h.GetPublisher()), Epoch: h.GetEpoch()}, Last: h.GetLast()}
			for _, hole := range h.GetHoles() {
				head.Holes = head.Holes.With(stream.Range{First: hole.GetFirst(), Last: hole.GetLast()})
			}
			c.offered[head.ID] = head.LastHeld()
		}
	}
	c.unread = nil
}

// Write sends on each frame that is whole.
func (c *conn) Write(p []byte) (int, error) {
	if c.closed {
		return 0, io.ErrClosedPipe
	}
	c.out = append(c.out, p...)
	var frames []*wire.Sync
	for {
		rest := bytes.NewReader(c.out)
		raw, err := wire.ReadFrame(rest, make([]byte, 0, len(c.out)), wire.MaxFrame)
		if err != nil {
			break
		}
		c.out = c.out[len(c.out)-rest.Len():]
		frame := new(wire.Sync)
		if err := proto.Unmarshal(raw, frame); err != nil {
			panic(err)
		}
		frames = append(frames, c.distort(frame)...)
	}
	c.end.send(func(to *end) {
		for _, frame := range frames {
			to.conn.in = Must(wire.Append(to.conn.in, frame))
		}
		to.conn.unread = append(to.conn.unread, frames...)
		to.conn.wake()
	})
	return len(p), nil
}

// lies is the ways in which a node misleads its peers about the messages of others.
type lies struct{ withholds, forges, replays, boasts, denies bool }

// distort returns what a node sends in place of a frame.
func (c *conn) distort(frame *wire.Sync) []*wire.Sync {
	n := c.end.owner
	if n.lies == (lies{}) {
		return []*wire.Sync{frame}
	}
	for _, h := range frame.GetHeads() {
		if peer.ID(h.GetPublisher()) == n.id {
			continue
		}
		h.Fresh = true
		if n.lies.boasts || n.lies.denies {
			h.Last += 5
		}
		if n.lies.denies {
			h.Holes = []*wire.Range{{First: 1, Last: h.GetLast() - n.rand.Uint64N(2)}}
		}
	}
	if frame.GetBatch() == nil {
		return []*wire.Sync{frame}
	}

	c.sent = append(c.sent, frame)
	relayed := Must(batch.Decode(frame.GetBatch())).Stream.Publisher != n.id
	switch {
	case n.lies.withholds:
		return nil
	case n.lies.forges && relayed:
		forged := slices.Clone(frame.GetBatch())
		forged[len(forged)-1] ^= 1
		return []*wire.Sync{{Batch: forged}}
	case n.lies.replays:
		return []*wire.Sync{c.sent[n.rand.IntN(len(c.sent))], frame, frame}
	}
	return []*wire.Sync{frame}
}
