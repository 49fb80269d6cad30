package membership

import (
	"log/slog"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/seed"
)

// Event is something that happened, for Step.
type Event interface{ apply(*Machine) }

type (
	// Resolved ends a Resolve.
	Resolved struct {
		Seed    string
		Targets []seed.Target
		Err     string
	}
	// Resolving tells what a slow Resolve has found so far. The Resolve goes on.
	Resolving Resolved
	// Dialed ends a Dial.
	Dialed struct {
		Addr addr.Addr
		link.Outcome
	}
	// Linked gives the connection now in use to a peer.
	Linked struct{ link.Info }
	// Unlinked says that the last connection to a peer has closed.
	Unlinked struct {
		ID  peer.ID
		End link.End
	}
	// Sees gives all the members that a peer is connected to, by ID.
	Sees struct {
		From    peer.ID
		Members []link.Member
	}
	// Discovered gives addresses that mDNS found. No member vouches for them.
	Discovered struct{ Addrs []addr.Addr }
	// Listening gives the addresses at which this node answers.
	Listening struct{ Addrs []addr.Addr }
	// Hold keeps the connection to a peer for a time, even if the mesh has no
	// need of it.
	Hold struct {
		ID  peer.ID
		For time.Duration
	}
	// Learn gives a member as the directory lists it.
	Learn struct{ link.Member }
	// Want gives the members that topics need connections to, in place of those before.
	Want struct{ Members []link.Member }
	// Forget removes a peer.
	Forget struct{ ID peer.ID }
	// Exclude gives the nodes that are banned, in place of those before. They are not sought.
	Exclude struct{ IDs []peer.ID }
	// Reconfigure replaces the seeds and the trust list of the Config.
	Reconfigure struct {
		Seeds []seed.Seed
		Trust []peer.ID
	}
)

// Action is something that the caller of Step must do.
type Action interface{ action() }

type (
	// Resolve looks a seed up, and ends in Resolved.
	Resolve struct{ Seed seed.Seed }
	// Dial connects to whoever answers, and ends in Dialed.
	Dial struct {
		Addr    addr.Addr
		NewPort bool
	}
	// HangUp closes the connection to a peer.
	HangUp struct {
		ID    peer.ID
		Force bool // even if it is in use
	}
	// Report tells a peer whether an address that it advertises works.
	Report struct {
		ID      peer.ID
		Addr    addr.Addr
		Problem string
	}
	// Change announces that a peer has come or gone.
	Change struct {
		ID    peer.ID
		Name  string
		State State
		Via   addr.Addr
	}
	// Log is a line for the operator. Its attributes are strings.
	Log struct {
		Level   slog.Level
		Message string
		Attrs   []slog.Attr
	}
)

func (Resolve) action() {}
func (Dial) action()    {}
func (HangUp) action()  {}
func (Report) action()  {}
func (Change) action()  {}
func (Log) action()     {}

// State is where a peer stands with this node.
type State string

// The states of a peer.
const (
	Connected State = "connected"
	Known     State = "known"
	Left      State = "left"
	Failed    State = "failed"
)
