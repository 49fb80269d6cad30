package p2p

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/upgrader"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
)

// timelessTLS is libp2p's TLS with a certificate that is valid at any time.
//
// TLS is faster than Noise, but libp2p's own certificates fail when two clocks differ by over an
// hour, and TCP must work then. It has a protocol ID of its own, so a peer without it gets Noise.
type timelessTLS struct {
	id       protocol.ID
	self     peer.ID
	identity *libp2ptls.Identity
	muxers   []string
}

func newTimelessTLS(id protocol.ID, key crypto.PrivKey, muxers []upgrader.StreamMuxer) (*timelessTLS, error) {
	self, err := peer.IDFromPrivateKey(key)
	if err != nil {
		return nil, err
	}
	identity, err := libp2ptls.NewIdentity(key, libp2ptls.WithCertTemplate(&x509.Certificate{
		Subject:   pkix.Name{CommonName: "libp2p"},
		NotBefore: time.Unix(0, 0),
		NotAfter:  time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC), // RFC 5280's "no expiry"
	}))
	if err != nil {
		return nil, err
	}
	t := &timelessTLS{id: id, self: self, identity: identity}
	for _, muxer := range muxers {
		t.muxers = append(t.muxers, string(muxer.ID))
	}
	return t, nil
}

func (t *timelessTLS) ID() protocol.ID { return t.id }

func (t *timelessTLS) SecureInbound(ctx context.Context, conn net.Conn, id peer.ID) (sec.SecureConn, error) {
	return t.handshake(ctx, tls.Server, conn, id)
}

func (t *timelessTLS) SecureOutbound(ctx context.Context, conn net.Conn, id peer.ID) (sec.SecureConn, error) {
	return t.handshake(ctx, tls.Client, conn, id)
}

// handshake leaves it to the upgrader to close conn after an error.
func (t *timelessTLS) handshake(ctx context.Context, side func(net.Conn, *tls.Config) *tls.Conn, conn net.Conn, id peer.ID) (sec.SecureConn, error) {
	config, provenKey := t.identity.ConfigForPeer(id)
	// To agree on the multiplexer here saves a round trip.
	config.NextProtos = slices.Concat(t.muxers, config.NextProtos)
	config.DynamicRecordSizingDisabled = true
	c := &tlsConn{self: t.self, socket: &corkedConn{Conn: conn}}
	c.Conn = side(c.socket, config)
	if err := c.HandshakeContext(ctx); err != nil {
		return nil, err
	}

	select {
	case c.key = <-provenKey:
	default:
	}
	if c.key == nil {
		return nil, errors.New("the TLS handshake proved no key")
	}
	var err error
	if c.peer, err = peer.IDFromPublicKey(c.key); err != nil {
		return nil, err
	}
	if muxer := c.ConnectionState().NegotiatedProtocol; slices.Contains(t.muxers, muxer) {
		c.state = network.ConnectionState{StreamMultiplexer: protocol.ID(muxer), UsedEarlyMuxerNegotiation: true}
	}
	return c, nil
}

type tlsConn struct {
	*tls.Conn
	socket     *corkedConn
	self, peer peer.ID
	key        crypto.PubKey
	state      network.ConnectionState
}

func (c *tlsConn) LocalPeer() peer.ID                 { return c.self }
func (c *tlsConn) RemotePeer() peer.ID                { return c.peer }
func (c *tlsConn) RemotePublicKey() crypto.PubKey     { return c.key }
func (c *tlsConn) ConnState() network.ConnectionState { return c.state }

// Write makes one system call, where TLS would make one for each record of 16 KiB.
func (c *tlsConn) Write(p []byte) (int, error) {
	const recordSize, overhead = 16 << 10, 22
	if len(p) <= recordSize {
		return c.Conn.Write(p)
	}
	c.socket.cork(len(p) + (len(p)/recordSize+1)*overhead)
	n, err := c.Conn.Write(p)
	if flushErr := c.socket.uncork(); flushErr != nil {
		return 0, flushErr
	}
	return n, err
}

// Close sends no alert, which could wait for seconds behind a stalled write. Each stream
// marks its own end, so a cut connection never passes for one.
func (c *tlsConn) Close() error { return c.socket.Close() }
