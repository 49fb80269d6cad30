package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/disk"
)

func docCommand() *cobra.Command {
	list := withNode(&cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "Show the cluster's documents, and who holds them", Args: takes(0, 0),
	}, listDocuments)
	cmd := parentCommand("doc", "Put and get files of any size, by their SHA-256", putDocumentCommand(), getDocumentCommand(), list, removeDocumentCommand())
	cmd.SuggestFor = []string{"docs", "document", "documents", "file", "object"}
	return cmd
}

func putDocumentCommand() *cobra.Command {
	var upload client.Upload
	cmd := &cobra.Command{
		Use: "put FILE", Short: "Store a file in the cluster, and print its hash", Args: takes(0, 1),
		Long: "Store a file in the cluster, and print its hash once enough nodes have it on disk. With - or no FILE,\n" +
			"take standard input. If too few nodes can make a copy, it still prints the hash, and exits 1.",
		Example: "  muster doc put model.bin\n  muster doc put --for worker-2 --keep-for 30d share.bin\n  tar c results | muster doc put --copies 3",
	}
	withNode(cmd, func(ctx context.Context, node remote, args []string) error {
		if cmd.Flags().Changed("copies") && upload.Copies < 1 {
			return usagef("--copies %d: give 1 or more", upload.Copies)
		}
		content, size, err := openContent(args)
		if err != nil {
			return err
		}
		defer content.Close()
		bar := newProgressBar(cmd.ErrOrStderr(), "making copies")
		upload.Content, upload.Size, upload.Progress = content, size, bar.progress()
		raw, err := node.PutDocument(ctx, upload)
		bar.end()
		return showPut(node, raw, err)
	})
	cmd.Flags().IntVar(&upload.Copies, "copies", 0, "how many nodes keep it, this one included (default 2, if there are two)")
	cmd.Flags().Var((*durationFlag)(&upload.KeepFor), "keep-for", "remove it after this time")
	cmd.Flag("keep-for").DefValue = "30d"
	cmd.Flags().StringArrayVar(&upload.For, "for", nil, "let only this `member` have it, by ID or name; repeat it for more")
	return cmd
}

// openContent returns a size of -1 for what can be read only once.
func openContent(args []string) (content io.ReadCloser, size int64, err error) {
	if len(args) == 0 && term.IsTerminal(int(os.Stdin.Fd())) {
		return nil, 0, usagef("there is nothing to put; write `muster doc put FILE`, or pipe it in")
	}
	if len(args) == 0 || args[0] == "-" {
		return io.NopCloser(os.Stdin), -1, nil
	}
	info, err := os.Stat(args[0])
	if err == nil && info.IsDir() {
		return nil, 0, usagef("%s is a folder; give one file, or pipe the output of tar in", args[0])
	}
	file, openErr := os.Open(args[0])
	if err = cmp.Or(openErr, err); err != nil {
		return nil, 0, disk.Explain(err)
	}
	// The files under /proc and /sys say that they have 0 or 4,096 bytes, whatever they hold.
	if !info.Mode().IsRegular() || info.Size() == 0 || info.Size() == 4096 {
		return file, -1, nil
	}
	return file, info.Size(), nil
}

// showPut prints the hash also of a document that is stored with too few copies.
func showPut(node remote, raw []byte, putErr error) error {
	if refusal, ok := errors.AsType[*client.Error](putErr); ok && refusal.Code == "unconfirmed" {
		raw = refusal.Body
	} else if putErr != nil {
		return putErr
	}
	document, err := client.Decode[muster.Document](raw, nil)
	if node.json {
		node.out.JSON(raw)
	} else if err == nil {
		node.out.Linef("%s", document.Hash)
	}
	return cmp.Or(putErr, err)
}

func getDocumentCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use: "get HASH", Short: "Fetch a document, to a file or to standard output", Args: takes(1, 1),
		Long: "Fetch a document, and check it. If a node restarts meanwhile, get goes on where it was.\n" +
			"With -o, the file appears whole or not at all. In a pipe, only the exit code tells that it was whole.",
		Example: "  muster doc get $HASH -o model.bin\n  muster doc get $HASH | tar x",
	}
	withNode(cmd, func(ctx context.Context, node remote, args []string) error {
		toFile := cmd.Flags().Changed("output") && path != "-"
		switch {
		case toFile && path == "":
			return usagef("-o is empty; give the name of a file")
		case !toFile && node.json:
			return usagef("a document is not printed as JSON; add -o FILE, or leave --json out")
		case !toFile && node.out.terminal:
			return showDocument(ctx, node, args[0])
		}
		bar := newProgressBar(cmd.ErrOrStderr(), "")
		defer bar.end()
		var size int64
		fetch := func(out io.Writer) (err error) {
			size, err = node.GetDocument(ctx, args[0], out, bar.progress())
			return err
		}
		if !toFile {
			return fetch(node.out)
		}
		// A terminal that closes must not leave half a file behind.
		ctx, stop := untilHangUp(ctx)
		defer stop()
		if err := writeWhole(path, fetch); err != nil {
			return err
		}
		bar.end()
		return node.done(json.Marshal(struct {
			Hash string `json:"hash"`
			Size int64  `json:"size"`
		}{strings.ToLower(args[0]), size}))
	})
	cmd.Flags().StringVarP(&path, "output", "o", "", "the `file` to write")
	return cmd
}

// shortText collects a document that is short enough to read on a terminal.
type shortText struct{ data []byte }

func (t *shortText) Write(data []byte) (int, error) {
	const most = 1 << 20
	if len(t.data)+len(data) > most {
		return 0, usagef("the document is too large for a terminal; add -o FILE, or pipe it on")
	}
	t.data = append(t.data, data...)
	return len(data), nil
}

func showDocument(ctx context.Context, node remote, hash string) error {
	var content shortText
	if _, err := node.GetDocument(ctx, hash, &content, client.Progress{}); err != nil {
		return err
	}
	node.out.WholeBody(content.data)
	return nil
}

func listDocuments(ctx context.Context, node remote, _ []string) error {
	raw, err := node.ListDocuments(ctx)
	list, err := client.Decode[client.DocumentList](raw, err)
	if err != nil || node.json {
		return node.done(raw, err)
	}
	if len(list.Documents) == 0 {
		node.out.Linef("There are no documents.")
		return nil
	}
	members, err := client.Decode[client.MemberList](node.Get(ctx, "/v1/members"))
	if err != nil {
		return err
	}
	names := map[peer.ID]string{}
	for _, m := range members.Members {
		names[m.ID] = m.Name
	}
	named := func(ids ...peer.ID) string {
		var each []string
		for _, id := range ids {
			each = append(each, cmp.Or(names[id], id.String()))
		}
		return strings.Join(slices.Sorted(slices.Values(each)), ",")
	}

	var rows [][]cell
	for _, d := range list.Documents {
		copies := plain(fmt.Sprintf("%d of %d", d.Copies, d.WantedCopies))
		if d.Copies < d.WantedCopies {
			copies.tone = wary
		}
		rows = append(rows, []cell{
			plain(d.Hash), plain(size(d.Size)), plain(named(d.From)), plain(cmp.Or(named(d.For...), "all")),
			plain("in " + span(time.Until(d.Expires))), copies, plain(named(d.Holders...)),
		})
	}
	node.out.Table("HASH SIZE FROM FOR EXPIRES COPIES HOLDERS", rows)
	return nil
}

func removeDocumentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rm HASH", Aliases: []string{"delete", "del"}, Short: "Remove a document that this node has put, from every node", Args: takes(1, 1),
	}
	return withNode(cmd, func(ctx context.Context, node remote, args []string) error {
		raw, err := node.Call(ctx, http.MethodDelete, client.DocumentPath(args[0]), nil, nil)
		removal, err := client.Decode[struct {
			KeptBy []peer.ID `json:"kept_by"`
		}](raw, err)
		for _, id := range removal.KeptBy {
			newPrinter(cmd.ErrOrStderr()).Note(fmt.Sprintf("%s has put the same bytes, so they stay for that member", id))
		}
		return node.done(raw, err)
	})
}
