package access

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/wire"
)

const (
	orderPrefix = "muster-order-1-"
	// maxOrder leaves room for a member's RSA key of 8,192 bits, and its signature.
	maxOrder = 4 << 10
)

// Decision is what an order says.
type Decision struct {
	// Peer is the ID of a node, or of an invite.
	Peer peer.ID
	// Invite and Name are that node's, if it has them.
	Invite peer.ID
	Name   string
	Time   time.Time
	Unban  bool
	Purge  bool
	// ByMember is set where there is no authority, so that any member may sign.
	ByMember bool
}

// Order is a signed decision. Of those about one peer, the latest stands.
type Order struct {
	Decision
	Signer peer.ID
	Raw    []byte

	signed *wire.Statement
}

// Sign makes the order.
func (d Decision) Sign(key crypto.PrivKey, cluster string) (*Order, error) {
	signed, err := sign(key, forOrder, cluster, &wire.Order{
		Peer: []byte(d.Peer), Invite: []byte(d.Invite), Name: d.Name, Time: d.Time.UnixNano(), Unban: d.Unban, Purge: d.Purge, ByMember: d.ByMember,
	})
	if err != nil {
		return nil, err
	}
	return orderOf(signed)
}

func orderOf(signed *wire.Statement) (*Order, error) {
	raw, err := proto.Marshal(signed)
	if err != nil {
		return nil, err
	}
	return ParseOrder(raw)
}

// ParseOrder reads an order, and keeps raw. It checks all but the signature.
func ParseOrder(raw []byte) (*Order, error) {
	if len(raw) > maxOrder {
		return nil, errors.New("the order is too large")
	}
	o := &Order{Raw: raw, signed: new(wire.Statement)}
	if err := proto.Unmarshal(raw, o.signed); err != nil {
		return nil, err
	}
	var m wire.Order
	var signerErr, peerErr, inviteErr error
	o.Signer, signerErr = open(o.signed, &m)
	o.Decision = Decision{Name: m.GetName(), Time: time.Unix(0, m.GetTime()), Unban: m.GetUnban(), Purge: m.GetPurge(), ByMember: m.GetByMember()}
	o.Peer, peerErr = wire.ParseID(m.GetPeer())
	if len(m.GetInvite()) > 0 {
		o.Invite, inviteErr = wire.ParseID(m.GetInvite())
	}
	switch err := errors.Join(signerErr, peerErr, inviteErr); {
	case err != nil:
		return nil, err
	case o.Signer == o.Peer:
		return nil, errors.New("a key cannot ban or unban itself")
	case len(o.Name) > maxLabel:
		return nil, errors.New("the name in the order is too long")
	}
	return o, nil
}

// Verify checks the signature.
func (o *Order) Verify(cluster string) error { return verify(o.signed, forOrder, cluster) }

// Text returns the order as one line.
func (o *Order) Text() (string, error) { return toText(orderPrefix, o.signed) }

// ParseOrderText reads what Text returned, and checks its signature.
func ParseOrderText(text, cluster string) (*Order, error) {
	signed, err := fromText(orderPrefix, text)
	if err != nil {
		return nil, fmt.Errorf("it is not a whole line that starts with %s", orderPrefix)
	}
	o, err := orderOf(signed)
	if err != nil {
		return nil, err
	}
	return o, o.Verify(cluster)
}

// ID is the same for every copy of an order, however it is wrapped.
func (o *Order) ID() [sha256.Size]byte {
	return sha256.Sum256(slices.Concat([]byte(o.Signer), o.signed.GetBody()))
}

// Compare orders by time, and alike on every node if two have the same.
func (o *Order) Compare(other *Order) int {
	return cmp.Or(o.Time.Compare(other.Time), cmp.Compare(o.Signer, other.Signer), slices.Compare(o.signed.GetBody(), other.signed.GetBody()))
}
