package p2p

import (
	"context"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/quic-go/quic-go"
	"go.uber.org/fx"

	"github.com/muster/muster/internal/mesh/gro"
)

// quicSockets gives QUIC sockets with receive offload. It takes the place of
// libp2p's own constructor, and so must apply the limits as that does: before a
// handshake has cost anything.
func quicSockets(reset quic.StatelessResetKey, token quic.TokenGeneratorKey, limits network.ResourceManager, life fx.Lifecycle) (*quicreuse.ConnManager, error) {
	reserve := func(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
		from, _ := quicreuse.ToQuicMultiaddr(client.RemoteAddr, quic.Version1) // a UDP address always converts
		scope, err := limits.OpenConnection(network.DirInbound, false, from)
		if err != nil {
			return ctx, err
		}
		context.AfterFunc(ctx, scope.Done)
		return network.WithConnManagementScope(ctx, scope), nil
	}
	sockets, err := quicreuse.NewConnManager(reset, token,
		quicreuse.OverrideListenUDP(gro.Listen),
		quicreuse.ConnContext(reserve),
		quicreuse.VerifySourceAddress(limits.VerifySourceAddress),
	)
	if err != nil {
		return nil, err
	}
	life.Append(fx.StopHook(sockets.Close))
	return sockets, nil
}
