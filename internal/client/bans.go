package client

import "github.com/libp2p/go-libp2p/core/peer"

// Subject is the reply of GET /v1/bans/{peer}: what goes into an order about that peer.
type Subject struct {
	Cluster string  `json:"cluster"`
	ID      peer.ID `json:"id"`
	Name    string  `json:"name"`
	Invite  peer.ID `json:"invite,omitempty"`
	Banned  bool    `json:"banned"`
}

// BanBody is the body of PUT and DELETE /v1/bans/{peer}.
type BanBody struct {
	Order string `json:"order,omitempty"`
	Purge bool   `json:"purge,omitempty"`
}
