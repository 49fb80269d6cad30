package p2p

import (
	"context"
	"crypto/sha256"
	"math/rand/v2"
	"time"

	"github.com/ipfs/go-cid"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/routing"
	"github.com/multiformats/go-multihash"

	"github.com/muster/muster/internal/mesh/addr"
)

// The bounds of one search for a topic's followers.
const (
	maxFollowers = 256
	queryTimeout = 30 * time.Second
)

// newKademlia needs no bootstrap list: the table takes in each peer as it
// connects, and it is membership's job to connect.
func (h *Host) newKademlia() error {
	options := []dht.Option{
		dht.Mode(dht.ModeServer),
		dht.ProtocolPrefix("/muster"),
		dht.AddressFilter(h.shareable),
		dht.Datastore(newRecords(h.log)),
	}
	// Plain peers do not tell of their neighbours, so only a refresh finds more of
	// them. A node that admits them therefore keeps Kademlia's own eager refresh.
	slowRefresh := !h.cfg.Admission.Plain
	if slowRefresh {
		options = append(options, dht.DisableAutoRefresh())
	}
	options = append(options, h.cfg.Kademlia...)
	kad, err := dht.New(h.libp2p, options...)
	if err != nil {
		return err
	}
	h.kad = kad
	h.onClose(kad.Close)
	if slowRefresh {
		h.wg.Go(h.refreshRoutes)
	}
	return nil
}

// refreshRoutes replaces Kademlia's own refresh, which runs for each of the first
// ten peers. When a cluster starts, those queries and their dials swamp the joins.
func (h *Host) refreshRoutes() {
	every := time.Minute
	for {
		// The jitter keeps nodes that started together from refreshing together.
		wait := every/2 + rand.N(every)
		select {
		case <-time.After(wait):
			h.kad.RefreshRoutingTable()
		case <-h.ctx.Done():
			return
		}
		every = 10 * time.Minute
	}
}

// Routing returns Kademlia.
func (h *Host) Routing() routing.Routing { return h.kad }

// RoutingTableSize counts the peers in the Kademlia table.
func (h *Host) RoutingTableSize() int { return h.kad.RoutingTable().Size() }

// dropRoute takes a dead peer out of the table, where it would otherwise stay
// until the next refresh and slow each query.
func (h *Host) dropRoute(id peer.ID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r := h.peers[id]; r == nil || r.primary == nil {
		h.kad.RoutingTable().RemovePeer(id)
	}
}

// Find asks Kademlia where a node is. The query itself dials the node.
func (h *Host) Find(ctx context.Context, id peer.ID) ([]addr.Addr, error) {
	h.swarm.Backoff().Clear(id)
	found, err := h.kad.FindPeer(ctx, id)
	return addrsOf(found), err
}

func topicKey(topic string) cid.Cid {
	digest := sha256.Sum256([]byte("muster topic " + topic))
	hash, _ := multihash.Encode(digest[:], multihash.SHA2_256) // never fails
	return cid.NewCidV1(cid.Raw, hash)
}

// Announce tells Kademlia that this node follows a topic, and reports whether
// that worked. The record lasts two days.
func (h *Host) Announce(ctx context.Context, topic string) bool {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return h.kad.Provide(ctx, topicKey(topic), true) == nil
}

// Followers returns the other nodes that have announced a topic.
func (h *Host) Followers(ctx context.Context, topic string) []peer.ID {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var ids []peer.ID
	for found := range h.kad.FindProvidersAsync(ctx, topicKey(topic), maxFollowers) {
		if found.ID != h.id {
			ids = append(ids, found.ID)
		}
	}
	return ids
}

// addrsOf returns the first of a peer's addresses that can be dialled without a relay.
func addrsOf(info peer.AddrInfo) []addr.Addr {
	var addrs []addr.Addr
	for _, m := range info.Addrs {
		a, err := addr.From(m)
		direct := err == nil && a.Transport != addr.Circuit
		if direct && len(addrs) < maxAddrs {
			addrs = append(addrs, a)
		}
	}
	return addrs
}
