// Package record is the unit of the directory: a small signed statement about one key,
// of which the highest version wins. It has the encoding, and each kind's rule on who
// may write it. Of Muster's packages it imports access, chunks, ranges and wire.
package record

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/wire"
)

// Kind says what a record is about.
type Kind byte

// The kinds.
const (
	KindMember Kind = 1 + iota
	KindLinks
	KindValue
	KindGraves
	KindJoin
	KindOrder
	KindDocument
)

// Kinds has them in the order in which they are pulled. Orders and joins decide which of the
// others count. Links count only beside their member's record. Graves make a node drop
// values, so what replaced those must come first.
var Kinds = [...]Kind{KindOrder, KindJoin, KindMember, KindLinks, KindDocument, KindValue, KindGraves}

// IsControl reports whether records of the kind have a Control for their content.
func (k Kind) IsControl() bool { return k == KindJoin || k == KindOrder }

// Known reports whether this release has the kind. A later one may add more.
func (k Kind) Known() bool { return KindMember <= k && k <= KindDocument }

// MaxBytes bounds an encoded record.
const MaxBytes = 512 << 10

const signingContext = "muster directory record 1\n"

// The numbers of the fields that are read in place, to save a copy.
const (
	fieldSigned    = 1 // of a wire.SignedRecord
	fieldSignature = 2
	fieldPublicKey = 4 // of a wire.Record
	fieldContent   = 7
	fieldData      = 1 // of a wire.ValueContent
)

// Errors that callers tell apart.
var (
	ErrUnknownKind = errors.New("the record is of a kind that this release does not know")
	ErrForged      = errors.New("the record's signature is not its writer's")
)

// Record is never changed once it is made, so it can be shared.
type Record struct {
	Stamp
	Key     string
	Writer  peer.ID
	Content Content
	Raw     []byte // as it is sent and stored
}

// Content is a *Member, a Links, a *Value, a *Graves, a *Join, an *Order or a *Document.
type Content interface {
	Kind() Kind
	message() proto.Message
}

// Signer makes the records of one node of one cluster.
type Signer struct {
	Cluster string
	ID      peer.ID
	Key     crypto.PrivKey
}

// Sign makes a record. It fails if a peer would refuse it.
func (s Signer) Sign(key string, version Version, content Content) (*Record, error) {
	m := &wire.Record{Kind: uint32(content.Kind()), Key: []byte(key), Writer: []byte(s.ID), Generation: version.Generation, Time: version.Time}
	var err error
	m.PublicKey, err = wire.PublicKey(s.Key)
	if err != nil {
		return nil, err
	}
	m.Content, err = proto.Marshal(content.message())
	if err != nil {
		return nil, err
	}
	signed, err := proto.Marshal(m)
	if err != nil {
		return nil, err
	}
	signature, err := s.Key.Sign(toSign(s.Cluster, signed))
	if err != nil {
		return nil, err
	}
	raw, err := proto.Marshal(&wire.SignedRecord{Record: signed, Signature: signature})
	if err != nil {
		return nil, err
	}
	return Parse(raw)
}

// toSign names the purpose and the cluster, so that the signature is of no use elsewhere.
func toSign(cluster string, signed []byte) []byte {
	return append(protowire.AppendString([]byte(signingContext), cluster), signed...)
}

// Parse reads a record, and keeps raw. It checks all but the signature.
func Parse(raw []byte) (*Record, error) {
	if len(raw) > MaxBytes {
		return nil, fmt.Errorf("the record has %d bytes, and the limit is %d", len(raw), MaxBytes)
	}
	signed, signedErr := wire.Field(raw, fieldSigned)
	var m wire.Record
	if err := errors.Join(signedErr, proto.Unmarshal(signed, &m)); err != nil {
		return nil, err
	}
	kind := Kind(min(m.GetKind(), 255))
	if !kind.Known() {
		return nil, ErrUnknownKind
	}
	writer, err := wire.ParseID(m.GetWriter())
	if err != nil {
		return nil, err
	}
	if m.GetTime() < 0 || m.GetTime() > maxTime {
		return nil, errors.New("the record's time is out of range; is the clock set?")
	}

	r := &Record{Key: string(m.GetKey()), Writer: writer, Raw: raw}
	r.Slot = SlotOf(kind, r.Key)
	r.Version = Version{Generation: m.GetGeneration(), Time: m.GetTime()}
	// The signature is left out, since some kinds of key have several for one text.
	sum := sha256.Sum256(signed)
	copy(r.Hash[:], sum[:])

	// This is m.Content, but not copied: a value's data stays in raw.
	content, err := wire.Field(signed, fieldContent)
	if err == nil {
		r.Content, err = parsers[kind](r, content)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

var parsers = map[Kind]func(*Record, []byte) (Content, error){
	KindMember: parseMember, KindLinks: parseLinks, KindGraves: parseGraves, KindValue: parseValue, KindJoin: parseJoin, KindOrder: parseOrder,
	KindDocument: parseDocument,
}

// Verify is Parse for a record from a peer. It also checks that its writer signed it
// for this cluster.
func Verify(cluster string, raw []byte) (*Record, error) {
	r, err := Parse(raw)
	if err != nil {
		return nil, err
	}
	signed, signedErr := wire.Field(raw, fieldSigned)
	signature, signatureErr := wire.Field(raw, fieldSignature)
	publicKey, keyErr := wire.Field(signed, fieldPublicKey)
	if err := errors.Join(signedErr, signatureErr, keyErr); err != nil {
		return nil, err
	}
	if !wire.IsSignedBy(r.Writer, publicKey, toSign(cluster, signed), signature) {
		return nil, ErrForged
	}
	if control, ok := r.Content.(Control); ok {
		if err := control.verify(cluster); err != nil {
			return nil, fmt.Errorf("it carries a pass or an order, and %w", err)
		}
	}
	return r, nil
}

// Says reports whether the record has just this content.
func (r *Record) Says(content Content) bool {
	return proto.Equal(r.Content.message(), content.message())
}
