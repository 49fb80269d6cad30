package muster

import (
	"context"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/documents/keeper"
	"github.com/muster/muster/internal/documents/store"
	"github.com/muster/muster/internal/documents/transfer"
	"github.com/muster/muster/internal/topics/topic"
	"github.com/muster/muster/internal/wire"
)

// This file joins the keeper of documents to the node's disk and network.

func (n *Node) openDocuments(budget disk.Budget) (err error) {
	n.documentFiles, err = store.Open(store.Config{
		Dir: n.dir.Path, Cluster: n.cfg.Cluster, FS: n.cfg.fs, Calls: budget.Calls, Space: n.diskSpace,
		OnGrowth:  func(bytes int64) { n.noteStored(int(min(bytes, 1<<30))) },
		OnTrouble: func(err error) { n.incidents.note(topic.TroubleDisk, err.Error()) },
	})
	if err != nil {
		return err
	}
	n.documents = keeper.New(keeper.Config{
		Self: n.id, Directory: n.directory, Changes: n.documentChanges, Store: n.documentFiles, Open: n.openDocumentStream,
		Quota: func() int64 { return n.live.Load().DocumentQuota }, OnTrouble: n.incidents.note, Timing: n.cfg.documentTiming,
	})
	return nil
}

// diskSpace returns a total of 0 if the system does not tell.
func (n *Node) diskSpace() (free, total uint64) {
	free, total, _ = n.dir.Space()
	return free, total
}

func (n *Node) openDocumentStream(ctx context.Context, to peer.ID) (transfer.Stream, error) {
	link, err := n.linkTo(ctx, to, n.patience())
	if err != nil {
		return nil, err
	}
	return link.Open(ctx, wire.DocumentsProtocol)
}

func (n *Node) serveDocuments(stream network.Stream) {
	n.documents.Serve(stream.Conn().RemotePeer(), stream)
}
