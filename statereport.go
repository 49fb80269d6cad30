package muster

import (
	"errors"
	"time"

	"github.com/muster/muster/internal/statelog"
	"github.com/muster/muster/internal/version"
)

// stateWriteFor is how long a node that is stopping waits for Config.StateLog.
const stateWriteFor = time.Second

var errStateLogStalled = errors.New("the state log takes nothing")

// reportState feeds Config.StateLog. It queues nothing: after a write that was slow
// or that failed, it writes the state as it is by then.
func (n *Node) reportState() {
	var written statelog.State
	failing := false
	for {
		ready, _, changed := n.readiness.get()
		draining := n.ctx.Err() != nil
		state := n.state(ready && !draining)
		if failing || !state.Same(written) || state.Time.Sub(written.Time) >= statelog.Repeat {
			err := n.writeState(state)
			if errors.Is(err, errStateLogStalled) {
				// The logger may well write to the same place, so this is not logged.
				return
			}
			if err != nil && !failing {
				n.log.Warn("the node's state cannot be written to Config.StateLog; still trying", "reason", err)
			}
			failing = err != nil
			written = state
		}
		if draining {
			return
		}
		select {
		case <-changed:
			n.sleep(50 * time.Millisecond) // one line for a wave of joins
		case <-time.After(5 * time.Second):
		case <-n.ctx.Done():
		}
	}
}

func (n *Node) state(ready bool) statelog.State {
	state := statelog.State{
		Time: time.Now(), ID: n.id.String(), Version: version.String(),
		Ready: ready, Partial: n.summary().Sparse, Peers: []string{},
	}
	for _, p := range n.peerViews() {
		if p.Link != nil {
			state.Peers = append(state.Peers, statelog.Short(p.ID.String()))
		}
	}
	state.Connected = len(state.Peers)
	return state
}

// writeState waits for the write for as long as the node runs. Nothing can cancel a
// write to a full pipe, so a node that is stopping leaves its goroutine behind.
func (n *Node) writeState(state statelog.State) error {
	done := make(chan error, 1)
	go func() {
		_, err := n.cfg.StateLog.Write(state.Line())
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-n.ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(stateWriteFor):
		return errStateLogStalled
	}
}
