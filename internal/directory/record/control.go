package record

import (
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/wire"
)

// Control is the content of a record that bears on who may do what. It carries signatures
// of its own, and its key and its version follow from it, so its writer cannot choose them.
type Control interface {
	Content
	Place() (key string, version Version)
	verify(cluster string) error
}

// maxControlBytes keeps a writer from padding a record that every node keeps for good.
const maxControlBytes = 8 << 10

var errMisplaced = errors.New("the record's key, version, writer or size does not fit its content")

func checkPlace(r *Record, c Control) error {
	if key, version := c.Place(); key != r.Key || version != r.Version || len(r.Raw) > maxControlBytes {
		return errMisplaced
	}
	return nil
}

// Join records the use of an invite. Its witness writes it.
type Join struct{ access.Join }

// Kind implements Content.
func (*Join) Kind() Kind { return KindJoin }

// Place gives an invite one slot, so that it admits one node. If two have used it on the two
// sides of a split, a use with a witness beats one without, and then the earlier wins.
func (j *Join) Place() (string, Version) {
	version := Version{Time: maxTime - j.Time.UnixNano()}
	if j.Witness != nil {
		version.Generation = 1
	}
	return string(j.Invite), version
}

func (j *Join) writer() peer.ID {
	if j.Witness != nil {
		return j.Witness.Node
	}
	return j.Node
}

func (j *Join) message() proto.Message {
	content := &wire.JoinContent{Pass: j.Raw, Time: j.Time.UnixNano()}
	if j.Witness != nil {
		content.Witness = j.Witness.Raw
	}
	return content
}

func parseJoin(r *Record, raw []byte) (Content, error) {
	var c wire.JoinContent
	if err := proto.Unmarshal(raw, &c); err != nil {
		return nil, err
	}
	j := &Join{access.Join{Time: time.Unix(0, c.GetTime())}}
	var passErr, witnessErr error
	j.Pass, passErr = access.ParsePass(c.GetPass())
	if len(c.GetWitness()) > 0 {
		j.Witness, witnessErr = access.ParsePass(c.GetWitness())
	}
	if err := errors.Join(passErr, witnessErr); err != nil {
		return nil, err
	}
	if r.Writer != j.writer() {
		return nil, errMisplaced
	}
	return j, errors.Join(j.Check(), checkPlace(r, j))
}

func (j *Join) verify(cluster string) error {
	if err := j.Verify(cluster); err != nil || j.Witness == nil {
		return err
	}
	return j.Witness.Verify(cluster)
}

// Order carries a ban or an unban. Any member may write it; what counts is who signed the order.
type Order struct {
	*access.Order
	// Issued is when a node was given the order, which may be long after it was signed.
	Issued time.Time
}

// Kind implements Content.
func (*Order) Kind() Kind { return KindOrder }

// Place gives each order a slot of its own, so that none replaces another. The records
// are then also the history of who did what. The earliest issue of an order wins.
func (o *Order) Place() (string, Version) {
	id := o.ID()
	return string(id[:]), Version{Time: maxTime - o.Issued.UnixNano()}
}

func (o *Order) message() proto.Message {
	return &wire.OrderContent{Order: o.Raw, Issued: o.Issued.UnixNano()}
}

func parseOrder(r *Record, raw []byte) (Content, error) {
	var c wire.OrderContent
	if err := proto.Unmarshal(raw, &c); err != nil {
		return nil, err
	}
	order, err := access.ParseOrder(c.GetOrder())
	if err != nil {
		return nil, err
	}
	o := &Order{Order: order, Issued: time.Unix(0, c.GetIssued())}
	if o.Issued.Before(o.Time) {
		return nil, errors.New("the order was issued before it was signed")
	}
	return o, checkPlace(r, o)
}

func (o *Order) verify(cluster string) error { return o.Verify(cluster) }
