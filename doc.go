// Package muster turns a list of DNS names into a libp2p cluster that forms
// itself, heals itself, and loses no message while its nodes restart.
//
// [Start] runs a node. Give every node the same [Config.Seeds] and the same
// secret; they may start in any order, and a name may resolve to any of them.
//
// [Node.Publish] and [Node.Subscribe] carry messages. Each follower of a topic
// gets each message once, in its publisher's order, or is told of a [Gap]. There
// is no leader and no quorum, and so no order across publishers. A [Named]
// reader has the node keep its place, so it goes on there after a restart.
//
// [Node.Members] lists the whole cluster, with each node's tags and services.
// [Node.Request] asks one node, [Node.CallAny] any that serves a service, and
// [Node.CallAll] all of those. [Node.SetValue] and [Node.WatchValues] share
// small values, such as settings, of which the latest write wins.
//
// [Node.PutDocument] and [Node.OpenDocument] move files of any size, by their hash.
//
// Where the nodes belong to different people, an authority signs an [Invitation] for each,
// with its rights. [Node.Ban] puts one out, a [TopicRule] gives each publisher a quota,
// and [Node.Reload] changes settings with no restart.
//
// [Node.Events] tells who comes and goes, and [Node.Status] says why two nodes do
// not talk. [Node.Host] and [Node.Routing] give an application libp2p itself, among
// members only.
//
// A Node is safe for concurrent use, and several can live in one process. Package
// [github.com/muster/muster/mustertest] starts a cluster of them in a test.
package muster
