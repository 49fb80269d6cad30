package muster

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory"
	"github.com/muster/muster/internal/documents/keeper"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/topics/topic"
	"github.com/muster/muster/internal/version"
)

// Status is a snapshot of a node. Its JSON is that of GET /v1/status.
type Status struct {
	ID      peer.ID   `json:"id"`
	Name    string    `json:"name"`
	Cluster string    `json:"cluster"`
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	Ready   bool      `json:"ready"`
	// NotReady says why, if it is not.
	NotReady string `json:"not_ready,omitempty"`
	// Connected counts the admitted peers with a live connection.
	Connected int `json:"connected"`
	// FullMesh is false in a cluster so large that a node connects only to some.
	FullMesh bool `json:"full_mesh"`
	// RoutingTable counts the peers in the Kademlia table.
	RoutingTable    int           `json:"routing_table"`
	Addresses       []string      `json:"addresses"`
	MaxMessageBytes int           `json:"max_message_bytes"`
	Seeds           []SeedStatus  `json:"seeds"`
	Topics          []TopicStatus `json:"topics"`
	Warnings        []Warning     `json:"warnings"`
	Counters        Counters      `json:"counters"`
	// Values counts the shared values, and ValueBytes the bytes of their keys and data.
	Values     int            `json:"values"`
	ValueBytes int64          `json:"value_bytes"`
	Documents  DocumentStatus `json:"documents"`
}

// DocumentStatus describes the documents, and this node's part in keeping them.
type DocumentStatus struct {
	// Count and Bytes are of the whole cluster's. Short have too few live copies, and Lost have
	// none that is likely to come back.
	Count int   `json:"count"`
	Bytes int64 `json:"bytes"`
	Short int   `json:"short"`
	Lost  int   `json:"lost"`
	// Held counts this node's copies. Unlike those, the cache makes way when room is needed.
	Held       int   `json:"held"`
	HeldBytes  int64 `json:"held_bytes"`
	CacheBytes int64 `json:"cache_bytes"`
	// PutBytes is what this node has used of its Quota.
	PutBytes int64 `json:"put_bytes"`
	Quota    int64 `json:"quota"`
	// These are since the node started. WrongChunks came from peers, and Damaged are its own copies.
	SentBytes     uint64 `json:"sent_bytes"`
	ReceivedBytes uint64 `json:"received_bytes"`
	WrongChunks   uint64 `json:"wrong_chunks"`
	Damaged       uint64 `json:"damaged"`
}

func publicDocumentStatus(s keeper.Stats) DocumentStatus {
	return DocumentStatus{
		Count: s.Count, Bytes: s.Bytes, Short: s.Short.Count, Lost: s.Lost.Count + s.OwnLost.Count,
		Held: s.Held, HeldBytes: s.Disk.Kept, CacheBytes: s.Disk.Cached, PutBytes: s.Put, Quota: s.Quota,
		SentBytes: s.Sent, ReceivedBytes: s.Received, WrongChunks: s.WrongParts, Damaged: s.Repairs,
	}
}

// SeedStatus is a seed, and what it resolved to.
type SeedStatus struct {
	Seed       string        `json:"seed"`
	Error      string        `json:"error"` // why it does not resolve
	NextLookup time.Time     `json:"next_lookup,omitzero"`
	Addresses  []SeedAddress `json:"addresses"`
}

// SeedAddress is what happened at one address of a seed.
type SeedAddress struct {
	Address string `json:"address"`
	// State is "connected", "dialing", "waiting", "self", "rejected" or "idle".
	State    string    `json:"state"`
	Peer     peer.ID   `json:"peer,omitempty"` // who answered
	Attempts int       `json:"attempts"`       // dials since the start
	Error    string    `json:"error"`
	NextTry  time.Time `json:"next_try,omitzero"`
}

// TopicStatus describes a followed topic. Its counts are since the node started.
type TopicStatus struct {
	Name  string `json:"name"`
	Plain bool   `json:"plain"`
	// Followers are the connected peers that follow it too.
	Followers []peer.ID `json:"followers"`
	// Lag counts the messages that peers have and this node does not yet.
	Lag       uint64 `json:"lag"`
	Retained  uint64 `json:"retained"`
	LogBytes  int64  `json:"log_bytes"`
	Published uint64 `json:"published"`
	Received  uint64 `json:"received"`
	Rejected  uint64 `json:"rejected"` // by the validator
	Gaps      uint64 `json:"gaps"`
	// Missed counts the messages in those gaps, or that GossipSub's queues dropped.
	Missed uint64 `json:"missed"`
}

// Counters counts a node's work since it started.
type Counters struct {
	Dials         []DialCount `json:"dials"`
	Lookups       uint64      `json:"lookups"` // that succeeded
	FailedLookups uint64      `json:"failed_lookups"`
	Refused       uint64      `json:"refused"` // inbound connections
}

// DialCount counts the dials that ended one way.
type DialCount struct {
	Outcome string `json:"outcome"`
	Count   uint64 `json:"count"`
}

// Status returns a snapshot of the node.
func (n *Node) Status() Status {
	v := n.look()
	s := Status{
		ID: n.id, Name: n.cfg.Name, Cluster: n.cfg.Cluster, Version: version.String(), Started: n.started,
		Connected: v.summary.Connected, FullMesh: !v.summary.Sparse, RoutingTable: n.net.RoutingTableSize(),
		Addresses: n.Addresses(), MaxMessageBytes: n.cfg.MaxMessageBytes,
		Seeds: []SeedStatus{}, Topics: []TopicStatus{}, Warnings: n.diagnose(v),
		Values: v.directory.Keys, ValueBytes: v.directory.ValueBytes, Documents: publicDocumentStatus(v.documents),
		Counters: Counters{Lookups: v.counts.Lookups, FailedLookups: v.counts.FailedLookups, Refused: n.net.Refused()},
	}
	s.Ready, s.NotReady, _ = n.readiness.get()
	for _, seed := range v.seeds {
		status := SeedStatus{Seed: seed.Seed, Error: seed.Err, NextLookup: seed.Next, Addresses: []SeedAddress{}}
		for _, a := range seed.Addrs {
			status.Addresses = append(status.Addresses, SeedAddress{a.Addr.String(), string(a.State), a.Peer, a.Attempts, a.Reason, a.Next})
		}
		s.Seeds = append(s.Seeds, status)
	}
	for _, t := range v.topics {
		if t.Plain {
			t.Followers = n.gossip.Followers(t.Name)
		}
		s.Topics = append(s.Topics, TopicStatus{
			Name: t.Name, Plain: t.Plain, Followers: append([]peer.ID{}, t.Followers...), Lag: t.Lag, Retained: t.Retained, LogBytes: t.Bytes,
			Published: t.Published, Received: t.Received, Rejected: t.Rejected, Gaps: t.Gaps, Missed: t.Missed,
		})
	}
	for cause, count := range v.counts.Dials {
		s.Counters.Dials = append(s.Counters.Dials, DialCount{link.Cause(cause).String(), count})
	}
	return s
}

// view is the state of the node's parts at one moment.
type view struct {
	summary membership.Summary
	seeds   []membership.SeedView
	peers   []membership.PeerView
	counts  membership.Counts
	topics  []topic.Stats

	directory directory.Stats
	documents keeper.Stats
}

func (n *Node) look() view {
	v := view{counts: n.members.Counts(), directory: n.directory.Stats(), documents: n.documents.Stats()}
	n.members.Ask(func(m *membership.Machine) { v.summary, v.seeds, v.peers = m.Summary(), m.Seeds(), m.Peers() })
	for _, t := range n.topics.Topics() {
		v.topics = append(v.topics, t.Stats())
	}
	return v
}
