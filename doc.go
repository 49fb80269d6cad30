// Package muster turns a list of DNS names into a libp2p cluster that forms
// itself, heals itself, and loses no message while its nodes restart.
//
// [Start] runs a node. Give every node the same [Config.Seeds] and the same
// secret; they may start in any order, and a name may resolve to any of them.
//
// [Node.Publish] and [Node.Subscribe] carry messages. Each follower of a topic
// gets each message once, in its publisher's order, or is told of a [Gap]. There
// is no leader and no quorum, and so no order across publishers.
//
// [Node.Request] asks one node, [Node.Events] tells who comes and goes, and
// [Node.Status] says why two nodes do not talk. [Node.Host] and [Node.Routing]
// give an application libp2p itself, among members only.
//
// A Node is safe for concurrent use, and several can live in one process.
package muster
