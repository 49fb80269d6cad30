package muster

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/internal/diagnose"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/topics/topic"
)

// Warning is something that an operator should know, with its cause and its fix.
type Warning struct {
	// Code is stable. docs/troubleshooting.md lists them.
	Code string `json:"code"`
	// Fault is set if something is broken now. Otherwise it is only worth knowing.
	Fault   bool   `json:"fault"`
	Message string `json:"message"`
	Fix     string `json:"fix"`
}

func (n *Node) diagnose(v view) []Warning {
	warnings := []Warning{}
	for _, f := range n.findings(v) {
		warnings = append(warnings, Warning{f.Code, f.Fault, f.Message, f.Fix})
	}
	return warnings
}

func (n *Node) findings(v view) []diagnose.Finding {
	facts := diagnose.Facts{
		Self: n.id, MinPeers: n.cfg.MinPeers, Connected: v.summary.Connected, DataDir: n.dir.Path,
		Seeds: v.seeds, Peers: v.peers, Topics: v.topics, BookErr: v.counts.SaveErr,
		Health: n.net.Health(), Clones: n.net.Clones(), Incidents: n.incidents.recent(), UnknownFolders: n.topics.UnknownFolders(),
		Directory: v.directory, Documents: v.documents, CutOff: n.routes.cutOffs(), Disk: n.diskUse(),
		Policy: n.directory.Policy(), Refusals: n.net.Refusals(), OldMembers: n.oldMembers(), Unusable: n.unusable(),
		Validators: n.validators.failing(), NeedsRestart: n.live.Load().needsRestart,
		Readers: n.readers.List(), ReadersErr: n.readers.Trouble(),
	}
	facts.FreeBytes, facts.TotalBytes = n.diskSpace()
	return diagnose.Findings(facts)
}

// watchWarnings turns each finding that lasts into one event and one log line.
func (n *Node) watchWarnings() {
	type subject struct{ code, about string }
	rounds := map[subject]int{}
	for pause := 100 * time.Millisecond; n.sleep(pause); pause = 2 * time.Second {
		current := map[subject]int{}
		for _, f := range n.findings(n.look()) {
			s := subject{f.Code, f.About}
			current[s] = rounds[s] + 1
			if f.Passing && current[s] == 2 || !f.Passing && current[s] == 1 {
				n.events.add(Event{Type: EventWarning, Code: f.Code, Message: f.Message})
				if !f.Logged {
					n.log.Warn(text.Printable(f.Message), "code", f.Code, "fix", f.Fix)
				}
			}
		}
		rounds = current
	}
}

// incidentLife is for how long something that happened once stays a warning.
const incidentLife = 10 * time.Minute

// incidents holds the last of each kind of one-off trouble, for each topic.
type incidents struct {
	mu   sync.Mutex
	last map[incidentKey]diagnose.Incident
}

type incidentKey struct{ code, topic string }

// maxIncidents leaves room for several kinds on each topic. Past it, topics that
// have come and gone share one entry for each kind.
const maxIncidents = 8 * topic.MaxTopics

func (i *incidents) note(code, message string) { i.noteFor(code, "", message) }

func (i *incidents) noteFor(code, topic, message string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.last == nil {
		i.last = map[incidentKey]diagnose.Incident{}
	}
	key := incidentKey{code, topic}
	if len(i.last) >= maxIncidents {
		key.topic = ""
	}
	i.last[key] = diagnose.Incident{Code: code, About: key.topic, Message: text.Clip(message, 1024), Count: i.last[key].Count + 1, Last: time.Now()}
}

func (i *incidents) recent() []diagnose.Incident {
	i.mu.Lock()
	defer i.mu.Unlock()
	maps.DeleteFunc(i.last, func(_ incidentKey, each diagnose.Incident) bool { return time.Since(each.Last) > incidentLife })
	return slices.SortedFunc(maps.Values(i.last), func(a, b diagnose.Incident) int {
		return cmp.Or(cmp.Compare(a.Code, b.Code), cmp.Compare(a.About, b.About))
	})
}
