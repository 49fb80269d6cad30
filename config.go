package muster

import (
	"io"
	"log/slog"
	"time"

	"github.com/libp2p/go-libp2p"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// Config describes a node. It needs DataDir, and one of Secrets, Allow, Open and Invite.
// Every other field may be left zero.
type Config struct {
	// Name is a label for people. It defaults to the host name.
	Name string
	// Cluster keeps clusters apart: nodes with different names never merge. It
	// defaults to "muster".
	Cluster string
	// DataDir holds the key, the address book, the message logs and the documents. One
	// node at a time can use it.
	DataDir string
	// Key is the node's identity. By default an Ed25519 key is made in DataDir.
	Key crypto.PrivKey

	// Tags describe the node to the other members, such as "role": "api". There can be 64.
	Tags map[string]string
	// Handlers are the services that the node has from its first moment, by name.
	Handlers map[string]Handler

	// Listen is where to listen: "host:port" for QUIC and TCP, or a multiaddr.
	// It defaults to ":4001". Port 0 picks a free one.
	Listen []string
	// Advertise gives further names or addresses at which others reach this
	// node. An interface name or a CIDR instead picks which of the addresses
	// that it listens on are announced.
	Advertise []string
	// Seeds says where to look for the cluster. Each is "host", "host:port",
	// "ID@host:port", "srv://name" or a multiaddr, /dnsaddr included. The list
	// may include this node.
	Seeds []string
	// Trust, if set, lists the only nodes through which this one enters.
	Trust []peer.ID
	// DNSServer is the "host:port" of a DNS server to ask in place of the system's.
	DNSServer string
	// MDNS finds members on the local network, with no seed.
	MDNS bool
	// Relay carries traffic between members that cannot reach each other.
	Relay bool
	// Transport is "quic" or "tcp" to prefer that on every path; the other stays as a fallback.
	// The default, "auto", takes TCP where the round trip is short, and QUIC where it is long.
	Transport string
	// MinPeers is how many peers make the node ready. It defaults to 1 if there
	// are seeds, and else to none. Make it negative for none in any case.
	MinPeers int
	// ForgetAfter is for how long, of this node's running time, a peer or an
	// address is sought in vain before it is dropped. It defaults to 72 hours.
	ForgetAfter time.Duration

	// Secrets admits the nodes that hold any of these. Each needs 16 bytes or
	// more, and should be random. A second one is for rotation.
	Secrets [][]byte
	// Allow admits these nodes, with or without a secret.
	Allow []peer.ID
	// Open admits anyone who can reach the node.
	Open bool
	// Invite is the line from [Invitation.Sign]. It brings the cluster's name, seeds and an
	// authority, and admits the other nodes that have an invite. The data folder keeps all of
	// it but the secret, so a later start can leave it out.
	Invite string
	// Authorities are the keys whose invites and bans count, beside that of Invite.
	// With any, no member can ban.
	Authorities []peer.ID

	// Topics are followed from the start. Publishing or subscribing follows a
	// topic too, and it stays followed across restarts until [Node.Unfollow].
	// A name with a * in it, such as "jobs.*", is a pattern in which * stands for any
	// text. Each topic that matches is followed as soon as any member follows it.
	Topics []string
	// PlainTopics are carried as bare GossipSub, for libp2p programs that Allow
	// or Open admits. Such a topic can lose messages.
	PlainTopics []string
	// PlainMaxMessageBytes bounds what this node publishes to a plain topic. Set it
	// below the limit of the other programs. It defaults to MaxMessageBytes.
	PlainMaxMessageBytes int
	// RetainFor and RetainBytes bound each topic's log, and so how long a node
	// can be away and miss nothing. More costs disk, not memory. They default to
	// an hour and 256 MiB.
	RetainFor   time.Duration
	RetainBytes int64
	// GapAfter is how long to wait for an absent member that may hold a missing
	// message, before the message becomes a gap. Later messages of that publisher
	// wait as long. It defaults to 15 seconds.
	GapAfter time.Duration
	// TopicRules gives some topics settings of their own, by name or pattern. Where several
	// match, the narrowest wins each field.
	TopicRules map[string]TopicRule
	// MaxDiskBytes, if set, caps the data folder. Cached documents give way first, and then the largest logs.
	MaxDiskBytes int64
	// DocumentQuota bounds the bytes of the documents that this node has put, and those of the copies
	// that it keeps for any one other member. It defaults to 32 GiB.
	DocumentQuota int64
	// MaxMessageBytes bounds what this node publishes, and the requests and
	// replies that it sends or receives. It defaults to 1 MiB, and can be up to 16 MiB.
	MaxMessageBytes int
	// Validator, if set, sees each message before this node's readers do. An
	// error refuses a publish, or hides a peer's message from them. It is called
	// from many goroutines, must be quick, and must not keep the message's Data.
	Validator func(Message) error

	// Logger defaults to [slog.Default]. The node waits for each call, so give it a
	// handler that does not block if the log's reader can stall.
	Logger *slog.Logger
	// StateLog, if set, gets a line of JSON when the node's readiness or peers
	// change. Set it to [os.Stderr] in a program that `muster swarm` upgrades.
	// A write that blocks holds nothing up, and one that fails is tried again.
	StateLog io.Writer

	// HostOptions go to libp2p. They may not set the identity, the addresses or a
	// connection gater. Transports given here replace QUIC and TCP, and admission
	// covers them too.
	HostOptions []libp2p.Option
	// KademliaOptions go to Kademlia, after Muster's own: for a record
	// validator, or the protocol ID of an existing network.
	KademliaOptions []dht.Option
	// GossipSubOptions go to the router for PlainTopics, after Muster's own: for
	// the message ID or the signature policy of an existing network.
	GossipSubOptions []pubsub.Option
}

// Validate returns a [*ConfigError] for the first field that [Start] would
// refuse. It touches neither the disk nor the network, so it knows nothing of an invite
// that the data folder has kept.
func (c Config) Validate() error {
	_, err := c.settle(nil)
	return err
}
