package muster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/documents/catalog"
	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/documents/keeper"
	"github.com/muster/muster/internal/documents/transfer"
	"github.com/muster/muster/internal/text"
)

// MaxDocumentBytes bounds one document.
const MaxDocumentBytes int64 = chunks.MaxDocument

const (
	defaultKeepFor = 30 * 24 * time.Hour
	maxKeepFor     = 3650 * 24 * time.Hour
)

// Document describes a file that the cluster keeps. Its JSON is that of GET /v1/documents.
type Document struct {
	// Hash is the SHA-256 of its bytes, in hexadecimal.
	Hash string `json:"hash"`
	Size int64  `json:"size"`
	// From has put it. If several members have, it is the first, and Expires is the latest.
	From    peer.ID   `json:"from"`
	Expires time.Time `json:"expires"`
	// For is the members that may get it, beside those that put it. It is empty if all may.
	For []peer.ID `json:"for,omitempty"`
	// Holders have flushed a whole copy, and Copies counts those of them that are alive.
	Holders      []peer.ID `json:"holders"`
	Copies       int       `json:"copies"`
	WantedCopies int       `json:"wanted_copies"`
}

func publicDocument(info keeper.Info) Document {
	if len(info.Claims) == 0 {
		return Document{}
	}
	_, expires := catalog.Latest(info.Claims)
	return Document{
		Hash: info.Hash.String(), Size: info.Size, From: info.Claims[0].From, Expires: time.Unix(0, expires), For: info.Recipients(),
		Holders: append([]peer.ID{}, info.Holders...), Copies: info.Live, WantedCopies: info.Wanted,
	}
}

// DocumentOption changes how a document is put.
type DocumentOption struct{ apply func(*keeper.Terms) error }

// Copies sets how many nodes keep a document, this one included, up to 64. Without it they are
// two, but the put does not wait for a second if no other member that may have it is alive.
func Copies(n int) DocumentOption {
	return DocumentOption{func(t *keeper.Terms) error {
		if n < 1 || n > record.MaxCopies {
			return fmt.Errorf("%w number of copies %d; give one from 1 to %d", ErrInvalid, n, record.MaxCopies)
		}
		t.Copies = n
		return nil
	}}
}

// KeepFor sets when a document expires. The default is 30 days, and the most is 3,650.
func KeepFor(d time.Duration) DocumentOption {
	return DocumentOption{func(t *keeper.Terms) error {
		if d <= 0 || d > maxKeepFor {
			return fmt.Errorf("%w time to keep it, %s; give one above zero, and up to 3650 days", ErrInvalid, d)
		}
		t.KeepFor = d
		return nil
	}}
}

// For lets only these members and this node have a document. They need not be alive, or have
// joined yet. It is a rule of access, and not encryption: each of them stores the plain bytes.
func For(members ...peer.ID) DocumentOption {
	return DocumentOption{func(t *keeper.Terms) error {
		t.For = slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.For, members))))
		if len(members) == 0 || len(t.For) > record.MaxRecipients {
			return fmt.Errorf("%w list of members that it is for; give from 1 to %d", ErrInvalid, record.MaxRecipients)
		}
		if slices.ContainsFunc(members, isInvalidID) {
			return fmt.Errorf("%w member that it is for: one is not a node ID; read text with peer.Decode", ErrInvalid)
		}
		return nil
	}}
}

// PutDocument stores content, and returns once enough nodes have it flushed to disk. To hand it
// over, publish its hash. If too few can make a copy, it returns the document with
// [ErrUnconfirmed]: it is stored, and gets the other copies when that is possible.
//
// To put the same bytes again stores them once, and only adds to the earlier put: the longer
// time, the more copies and the members of both count.
func (n *Node) PutDocument(ctx context.Context, content io.Reader, options ...DocumentOption) (Document, error) {
	terms := keeper.Terms{KeepFor: defaultKeepFor}
	for _, option := range options {
		if option.apply == nil {
			continue
		}
		if err := option.apply(&terms); err != nil {
			return Document{}, err
		}
	}
	if err := n.checkCopies(terms); err != nil {
		return Document{}, err
	}
	if n.refusing.Load() {
		return Document{}, ErrClosed
	}
	info, err := n.documents.Put(ctx, content, terms)
	return publicDocument(info), fromDocuments(err)
}

// checkCopies refuses a put that could never get its copies.
func (n *Node) checkCopies(terms keeper.Terms) error {
	holders := len(terms.For)
	if !slices.Contains(terms.For, n.id) {
		holders++
	}
	if len(terms.For) > 0 && terms.Copies > holders {
		return fmt.Errorf("%w number of copies %d: only %d nodes may hold it, this one included; ask for fewer, or name more members", ErrInvalid, terms.Copies, holders)
	}
	return nil
}

// DocumentReader reads a document, from this node's disk or from all its holders at once.
// It hands on only bytes that it has checked, and returns [io.EOF] only at the true end.
type DocumentReader struct {
	Document
	reader *transfer.Reader
}

// OpenDocument returns a reader of the document that has a hash. It lasts until it is closed, or
// ctx ends. The error is [ErrNoDocument] if no member is known to hold it, [ErrUnreachable] if
// its holders are out of reach, and [ErrForbidden] if it is for other members.
func (n *Node) OpenDocument(ctx context.Context, hash string) (*DocumentReader, error) {
	parsed, err := parseHash(hash)
	if err != nil {
		return nil, err
	}
	reader, info, err := n.documents.Open(ctx, parsed)
	if err != nil {
		return nil, fromDocuments(err)
	}
	return &DocumentReader{Document: publicDocument(info), reader: reader}, nil
}

// Read implements [io.Reader]. Once it has begun, it waits up to two minutes for a holder that
// has gone away. After an error it can be called again, and goes on at the same place.
func (r *DocumentReader) Read(buf []byte) (int, error) {
	count, err := r.reader.Read(buf)
	return count, fromDocuments(err)
}

// Seek implements [io.Seeker]. What is skipped is not fetched.
func (r *DocumentReader) Seek(offset int64, whence int) (int64, error) {
	return r.reader.Seek(offset, whence)
}

// Close ends the transfer. It may be called while a Read is waiting.
func (r *DocumentReader) Close() error { return r.reader.Close() }

// Documents lists the cluster's documents, by hash. A restricted member gets those that are for it.
func (n *Node) Documents(ctx context.Context) ([]Document, error) {
	infos, err := n.documents.List(ctx)
	if err != nil {
		return nil, fromDocuments(err)
	}
	list := make([]Document, len(infos))
	for i, info := range infos {
		list[i] = publicDocument(info)
	}
	return list, nil
}

// RemoveDocument removes a document that this node has put, from every node. If other members
// have put the same bytes, it stays for them, and they are returned. If only they have,
// the error is [ErrForbidden].
func (n *Node) RemoveDocument(ctx context.Context, hash string) (keptBy []peer.ID, err error) {
	parsed, err := parseHash(hash)
	if err != nil {
		return nil, err
	}
	keptBy, err = n.documents.Remove(ctx, parsed)
	return keptBy, fromDocuments(err)
}

func parseHash(hash string) (chunks.Hash, error) {
	parsed, err := chunks.ParseHash(hash)
	if err != nil {
		return parsed, fmt.Errorf("%w hash %.80q; %w", ErrInvalid, text.Redact(hash), err)
	}
	return parsed, nil
}

// documentErrors gives each error of the documents' packages its public kind.
var documentErrors = []struct{ inner, kind error }{
	{keeper.ErrForbidden, ErrForbidden},
	{keeper.ErrQuota, ErrQuota},
	{keeper.ErrTooLarge, ErrTooLarge},
	{keeper.ErrInvalid, ErrInvalid},
	{keeper.ErrStorage, ErrStorage},
	{keeper.ErrUnconfirmed, ErrUnconfirmed},
	{directory.ErrTooManyDocuments, ErrQuota},
	{transfer.ErrLost, ErrNoDocument},
	{transfer.ErrUnavailable, ErrUnreachable},
	{transfer.ErrRefused, ErrForbidden},
	{transfer.ErrBusy, ErrBusy},
	{transfer.ErrClosed, ErrClosed},
}

func fromDocuments(err error) error {
	if err == nil {
		return nil
	}
	for _, each := range documentErrors {
		if errors.Is(err, each.inner) {
			return publicError{err, each.kind}
		}
	}
	return fromDirectory(err)
}
