package access

import (
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/wire"
)

// maxPass is above the size of any pass that MaxPatternBytes allows.
const maxPass = 1700

// Pass is a grant that is made out to one node.
//
// The node signs it too. Otherwise the holder of a narrow invite could make it out to
// another member, and so take that member's rights away.
type Pass struct {
	Grant
	Node peer.ID
	Name string // the node's, when it used the invite
	Raw  []byte

	byInvite, byNode *wire.Statement
}

// Use makes an invite out to the node that has a key.
func (i *Invite) Use(key crypto.PrivKey, name string) (*Pass, error) {
	node, err := peer.IDFromPrivateKey(key)
	if err := errors.Join(err, CheckKey(key)); err != nil {
		return nil, err
	}
	byInvite, err := sign(i.key, forUse, i.Cluster, &wire.Use{Grant: i.signed, Node: []byte(node), Name: name})
	if err != nil {
		return nil, err
	}
	byNode, err := sign(key, forPass, i.Cluster, byInvite)
	if err != nil {
		return nil, err
	}
	raw, err := proto.Marshal(byNode)
	if err != nil {
		return nil, err
	}
	return ParsePass(raw)
}

// ParsePass reads a pass, and keeps raw. It checks all but the signatures.
func ParsePass(raw []byte) (*Pass, error) {
	if len(raw) > maxPass {
		return nil, errors.New("the pass is too large")
	}
	p := &Pass{Raw: raw, byInvite: new(wire.Statement), byNode: new(wire.Statement)}
	if err := proto.Unmarshal(raw, p.byNode); err != nil {
		return nil, err
	}
	var use wire.Use
	node, nodeErr := open(p.byNode, p.byInvite)
	invite, inviteErr := open(p.byInvite, &use)
	grant, grantErr := parseGrant(use.GetGrant())
	if err := errors.Join(nodeErr, inviteErr, grantErr); err != nil {
		return nil, err
	}
	if invite != grant.Invite || node != peer.ID(use.GetNode()) || len(use.GetName()) > maxLabel {
		return nil, errors.New("the parts of the pass do not belong together")
	}
	p.Grant, p.Node, p.Name = grant, node, use.GetName()
	return p, nil
}

// Verify checks the signatures of the authority, the invite and the node.
func (p *Pass) Verify(cluster string) error {
	if err := verify(p.signed, forGrant, cluster); err != nil {
		return err
	}
	if err := verify(p.byInvite, forUse, cluster); err != nil {
		return err
	}
	return verify(p.byNode, forPass, cluster)
}

// Join says that a pass was used before its invite expired.
type Join struct {
	*Pass
	Time time.Time
	// Witness is the pass of the member that says so. It is nil if the node says so itself,
	// as the first node of a cluster must.
	Witness *Pass
}

// maxJoinEarly is how far a witness's clock may be behind the authority's.
const maxJoinEarly = time.Hour

// EarliestJoin returns the earliest time that a join with the grant may bear.
func (g Grant) EarliestJoin() time.Time { return g.Issued.Add(-maxJoinEarly) }

// Check refuses a join that no honest witness would record.
func (j Join) Check() error {
	switch {
	case j.ExpiredAt(j.Time):
		return errors.New("the join is later than the end of its invite")
	case j.Time.Before(j.EarliestJoin()):
		return errors.New("the join is earlier than its invite")
	case j.Witness != nil && !j.Witness.MayWitness(j.Pass):
		return errors.New("the join's witness is none")
	}
	return nil
}

// MayWitness reports whether the holder of p can be the witness of another pass.
func (p *Pass) MayWitness(other *Pass) bool {
	return p != nil && p.Authority == other.Authority && p.Invite != other.Invite && p.Node != other.Node
}
