// Package statelog is the line with which a node reports its state on its
// output. A Swarm manager can read a task's output from any engine, which is
// how `muster swarm` learns who is ready. It imports nothing else of Muster's.
package statelog

import (
	"encoding/json"
	"slices"
	"strings"
	"time"
)

const (
	message = "cluster state"
	// Repeat is how often an unchanged state is written again, so that a rotated
	// log still has one.
	Repeat = 5 * time.Minute
)

// State is one line. It has the shape of a log/slog JSON record.
type State struct {
	Time      time.Time `json:"time"`
	Level     string    `json:"level"`
	Message   string    `json:"msg"`
	ID        string    `json:"id"`
	Version   string    `json:"version"`
	Ready     bool      `json:"ready"`
	Connected int       `json:"connected"`
	Peers     []string  `json:"peers"`   // each by its Short ID
	Partial   bool      `json:"partial"` // the cluster is too large for a full mesh
}

// Short abbreviates an ID by its end, since all start alike.
func Short(id string) string { return id[max(len(id)-8, 0):] }

// Sees reports whether the node is connected to the one with the given ID.
func (s State) Sees(id string) bool { return slices.Contains(s.Peers, Short(id)) }

// Same reports whether two lines differ in nothing but their time.
func (s State) Same(other State) bool {
	return s.ID == other.ID && s.Ready == other.Ready && s.Partial == other.Partial && slices.Equal(s.Peers, other.Peers)
}

// Line returns s as a line of JSON.
func (s State) Line() []byte {
	s.Level, s.Message = "INFO", message
	line, _ := json.Marshal(s) // never fails
	return append(line, '\n')
}

// Parse reads a line, if it is a state.
func Parse(line string) (s State, ok bool) {
	ok = strings.Contains(line, message) && json.Unmarshal([]byte(line), &s) == nil && s.Message == message && s.ID != ""
	return s, ok
}
