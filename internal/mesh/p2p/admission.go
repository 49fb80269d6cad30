package p2p

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/wire"
)

// Admission says who may connect, beside those whom an invite admits.
type Admission struct {
	Cluster string
	Secrets [][]byte
	Allow   []peer.ID
	Open    bool
	Plain   bool // stock libp2p programs too, if Allow or Open covers them
}

const (
	roleDialer   = "dialer"
	roleListener = "listener"
)

// proofs returns, for each secret, a MAC that shows that from holds it. The MAC
// covers both IDs, which the transport has already proven, and the role. So nobody
// else can replay a proof, and its receiver cannot send it back.
func (a Admission) proofs(role string, from, to peer.ID) [][]byte {
	proofs := make([][]byte, len(a.Secrets))
	for i, secret := range a.Secrets {
		mac := hmac.New(sha256.New, secret)
		for _, part := range []string{wire.LinkProtocol, a.Cluster, role, string(from), string(to)} {
			// The length keeps the end of one part from passing for the start of the next.
			mac.Write(binary.BigEndian.AppendUint32(nil, uint32(len(part))))
			mac.Write([]byte(part))
		}
		proofs[i] = mac.Sum(nil)
	}
	return proofs
}

// judge gives self's verdict on the hello that from sent in the given role.
func (a Admission) judge(hello *wire.Hello, role string, from, self peer.ID) wire.Verdict {
	switch {
	case hello.GetCluster() != a.Cluster:
		return wire.Verdict_VERDICT_WRONG_CLUSTER
	case from == self, a.allows(from):
		return wire.Verdict_VERDICT_ACCEPTED
	case len(a.Secrets) == 0:
		return wire.Verdict_VERDICT_NOT_ALLOWED
	}
	for _, want := range a.proofs(role, from, self) {
		if slices.ContainsFunc(hello.GetProofs(), func(got []byte) bool { return hmac.Equal(got, want) }) {
			return wire.Verdict_VERDICT_ACCEPTED
		}
	}
	return wire.Verdict_VERDICT_WRONG_SECRET
}

func (a Admission) allows(id peer.ID) bool { return a.Open || slices.Contains(a.Allow, id) }
