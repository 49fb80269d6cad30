// Ceiling sends signed batches on a bare QUIC stream to each peer, which checks
// each signature. It has no log, no order and no recovery.
package main

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"log"
	"slices"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/muster/muster/bench/systems/internal/stock"
	w "github.com/muster/muster/bench/worker"
)

const protocol = "/ceiling/1"

type system struct {
	host   host.Host
	key    ed25519.PrivateKey
	queues []chan []byte
}

func main() { w.Main(start) }

func start(spec w.Spec, deliver func([]byte)) w.System {
	s := &system{host: stock.Host(spec, stock.QUIC), key: w.Key(spec.Index)}
	s.host.SetStreamHandler(protocol, func(stream network.Stream) { _ = receive(stream, deliver) })
	stock.KeepConnected(s.host, spec, stock.QUIC)
	for i := range w.Size {
		if i == spec.Index {
			continue
		}
		queue := make(chan []byte, 64)
		s.queues = append(s.queues, queue)
		go func() {
			var stream network.Stream
			w.Retry(func() (err error) {
				stream, err = s.host.NewStream(network.WithNoDial(context.Background(), ""), stock.Peer(spec, stock.QUIC, i).ID, protocol)
				return err
			})
			for frame := range queue {
				_, _ = stream.Write(frame) // it fails only as the cluster ends
			}
		}()
	}
	return s
}

func receive(stream network.Stream, deliver func([]byte)) error {
	key, in := w.Must(stream.Conn().RemotePublicKey().Raw()), bufio.NewReader(stream)
	var frame []byte
	for {
		var size uint32
		if err := binary.Read(in, binary.BigEndian, &size); err != nil {
			return err
		}
		frame = slices.Grow(frame[:0], int(size))[:size]
		if _, err := io.ReadFull(in, frame); err != nil {
			return err
		}
		body := frame[ed25519.SignatureSize:]
		if digest := sha256.Sum256(body); !ed25519.Verify(key, digest[:], frame[:ed25519.SignatureSize]) {
			log.Fatal("a signature does not match")
		}
		for len(body) > 0 {
			message, n := protowire.ConsumeBytes(body)
			deliver(message)
			body = body[n:]
		}
	}
}

func (s *system) Publish(messages [][]byte) error {
	const front = 4 + ed25519.SignatureSize
	frame := make([]byte, front, front+len(messages)*(len(messages[0])+4))
	for _, m := range messages {
		frame = protowire.AppendBytes(frame, m)
	}
	digest := sha256.Sum256(frame[front:])
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	copy(frame[4:], ed25519.Sign(s.key, digest[:]))
	for _, queue := range s.queues {
		queue <- frame
	}
	return nil
}

func (s *system) Close() { w.Check(s.host.Close()) }
