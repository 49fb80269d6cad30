package record

import (
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/wire"
)

// The bounds of a document's record.
const (
	MaxCopies        = 64
	MaxRecipients    = 64
	MaxReason        = 256
	maxDocumentBytes = 8 << 10
)

// Document is what one member says of one document: that it has put it, that it has a copy, both
// or neither. Only that member may write it, so none can undo what another has put. Its times
// are in Unix nanoseconds.
type Document struct {
	chunks.Identity
	// Put is nil if the member has not put the document, or has removed it.
	Put *Put
	// PutUntil is the latest expiry that any put of the member's has had. The record is kept
	// as long, or a node that was away could bring back a put that has been removed.
	PutUntil int64
	Copy     Copy
}

// Put asks the cluster to keep a document.
type Put struct {
	Time, Expires int64
	Copies        int // or 0 for the default
	// The document is for the members in For, which is sorted, and with Everyone for all
	// that are unrestricted.
	Everyone bool
	For      []peer.ID
	// Proof shows a holder that the member really had the document. Without it, any member
	// could get one that is for others, by saying that it has put the same.
	Proof chunks.Hash
}

// CopyState says what a member has of a document.
type CopyState uint32

// The states.
const (
	NoCopy   CopyState = iota
	Held               // all of it, checked and flushed
	Partial            // it is fetching the document, or repairing its copy
	Declined           // it cannot make a copy for now, so another should
)

// Copy is a member's own copy of a document.
type Copy struct {
	State CopyState
	Until int64
	// Reason says why it has declined. That answers the puts up to the time Answers, and no later one.
	Reason  string
	Answers int64
}

// Kind implements Content.
func (*Document) Kind() Kind { return KindDocument }

// DocumentKey returns the key of a member's record about a document.
func DocumentKey(hash chunks.Hash, writer peer.ID) string { return string(hash[:]) + string(writer) }

func (d *Document) message() proto.Message {
	content := &wire.DocumentContent{
		Manifest: d.Manifest[:], Size: d.Size, PutUntil: d.PutUntil,
		State: uint32(d.Copy.State), CopyUntil: d.Copy.Until, Reason: d.Copy.Reason, Answers: d.Copy.Answers,
	}
	if p := d.Put; p != nil {
		content.Put = &wire.DocumentPut{Time: p.Time, Expires: p.Expires, Copies: uint32(p.Copies), Everyone: p.Everyone, Proof: p.Proof[:]}
		for _, id := range p.For {
			content.Put.Members = append(content.Put.Members, []byte(id))
		}
	}
	return content
}

var errMalformedDocument = errors.New("the record of a document is another member's, or is malformed")

func parseDocument(r *Record, raw []byte) (Content, error) {
	var c wire.DocumentContent
	if err := proto.Unmarshal(raw, &c); err != nil {
		return nil, err
	}
	hash := r.Key[:min(len(r.Key), len(chunks.Hash{}))]
	id, err := chunks.NewIdentity([]byte(hash), c.GetManifest(), c.GetSize())
	if err != nil {
		return nil, err
	}
	d := &Document{Identity: id, PutUntil: c.GetPutUntil()}
	d.Copy = Copy{State: CopyState(c.GetState()), Until: c.GetCopyUntil(), Reason: c.GetReason(), Answers: c.GetAnswers()}
	isOwn := r.Key == DocumentKey(id.Hash, r.Writer)
	fits := len(r.Raw) <= maxDocumentBytes && len(d.Copy.Reason) <= MaxReason && areTimes(d.PutUntil, d.Copy.Until, d.Copy.Answers)
	if !isOwn || !fits {
		return nil, errMalformedDocument
	}
	if c.GetPut() != nil {
		d.Put, err = parsePut(c.GetPut(), d.PutUntil)
	}
	return d, err
}

func parsePut(c *wire.DocumentPut, until int64) (*Put, error) {
	p := &Put{Time: c.GetTime(), Expires: c.GetExpires(), Everyone: c.GetEveryone()}
	for _, raw := range c.GetMembers() {
		id, err := wire.ParseID(raw)
		if err != nil {
			return nil, err
		}
		p.For = append(p.For, id)
	}
	fits := c.GetCopies() <= MaxCopies && len(p.For) <= MaxRecipients && len(c.GetProof()) == len(p.Proof)
	if !fits || !slices.IsSorted(p.For) || !areTimes(p.Time, p.Expires) || p.Expires > until {
		return nil, errMalformedDocument
	}
	p.Copies = int(c.GetCopies())
	p.Proof = chunks.Hash(c.GetProof())
	return p, nil
}

func areTimes(times ...int64) bool { return slices.Min(times) >= 0 && slices.Max(times) <= maxTime }
