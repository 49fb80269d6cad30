package p2p

import (
	"errors"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	madns "github.com/multiformats/go-multiaddr-dns"
	"go.uber.org/fx"

	"github.com/muster/muster/internal/wire"
)

// options puts the application's options first, and then fills in what they
// leave open.
func (h *Host) options() []libp2p.Option {
	return []libp2p.Option{
		libp2p.ChainOptions(h.cfg.Options...),
		checkOptions,
		h.fillDefaults,
		limitMuxers,
		libp2p.Identity(h.cfg.Key),
		libp2p.NoListenAddrs, // also turns off the stock circuit transport, which has no gate
		libp2p.AddrsFactory(h.identifyAddrs),
		libp2p.WithFxOption(
			decorate(h.gateAll, `group:"transport"`),
			decorate(acceptAnyone, `name:"security"`),
			fx.Populate(&h.swarm, &h.upgrader),
		),
	}
}

// checkOptions refuses the application's options that Muster cannot work with.
func checkOptions(c *libp2p.Config) error {
	setsAddrs := len(c.ListenAddrs) > 0 || c.AddrsFactory != nil
	setsIdentity := c.PeerKey != nil
	if setsAddrs || setsIdentity || c.Insecure || c.EnableAutoRelay {
		return errors.New("options may not set the identity, the addresses, auto-relay or NoSecurity; use Key, Listen, Advertise and Relay")
	}
	if c.ConnectionGater != nil {
		// It would be asked about a seed before the ID is known, or not at all.
		return errors.New("options may not set a connection gater; use Secrets and Allow")
	}
	return nil
}

// fillDefaults makes Muster's choice wherever the application has made none.
func (h *Host) fillDefaults(c *libp2p.Config) error {
	var opts []libp2p.Option
	if c.Transports == nil {
		// With SO_REUSEPORT, two nodes on one port would share it in silence.
		opts = append(opts, libp2p.Transport(libp2pquic.NewTransport), libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport()))
	}
	if c.QUICReuse == nil {
		opts = append(opts, libp2p.QUICReuse(quicSockets))
	}
	if c.SecurityTransports == nil {
		// The first two work whatever the clocks say.
		opts = append(opts,
			libp2p.Security(wire.TLSProtocol, newTimelessTLS),
			libp2p.Security(noise.ID, noise.New),
			libp2p.Security(libp2ptls.ID, libp2ptls.New))
	}
	if c.ResourceManager == nil {
		opts = append(opts, resourceLimits)
	}
	if c.ConnManager == nil {
		opts = append(opts, libp2p.ConnectionManager(connmgr.NullConnMgr{}))
	}
	if c.PrometheusRegisterer == nil {
		opts = append(opts, libp2p.DisableMetrics())
	}
	if c.UserAgent == "" {
		opts = append(opts, libp2p.UserAgent("muster/"+h.cfg.Version))
	}
	if c.MultiaddrResolver == nil {
		dns, err := madns.NewResolver(madns.WithDefaultResolver(h.cfg.DNS))
		if err != nil {
			return err
		}
		opts = append(opts, libp2p.MultiaddrResolver(swarm.ResolverFromMaDNS{Resolver: dns}))
	}
	return c.Apply(opts...)
}

// decorate replaces a tagged value while libp2p builds its host.
func decorate[T any](f func(T) T, tag string) fx.Option {
	return fx.Decorate(fx.Annotate(f, fx.ParamTags(tag), fx.ResultTags(tag)))
}
