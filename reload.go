package muster

import (
	"bytes"
	"maps"
	"reflect"
	"slices"

	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/mesh/rpc"
)

// Reloaded says what [Node.Reload] has found, by the names of the fields of [Config].
type Reloaded struct {
	// Changed are in effect now.
	Changed []string `json:"changed"`
	// NeedsRestart differ from what the node runs with, and stay so until it restarts.
	NeedsRestart []string `json:"needs_restart"`
}

// Reload gives a running node new settings. If any is bad, it returns a [*ConfigError] and
// changes nothing.
//
// It applies Secrets, Allow, Open, Authorities and Invite, and closes each connection that is
// no longer admitted. It applies Seeds, Trust, Tags, Handlers, Topics, TopicRules, RetainFor,
// RetainBytes, GapAfter, MaxDiskBytes and DocumentQuota. As at a restart, a topic that is taken
// out of Topics stays followed until [Node.Unfollow].
//
// The other fields need a restart. Functions, the logs and libp2p's options cannot be compared,
// so a change of those is not reported.
func (n *Node) Reload(cfg Config) (Reloaded, error) {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	if n.ctx.Err() != nil {
		return Reloaded{}, ErrClosed
	}
	next, err := n.settleReload(cfg)
	if err != nil {
		return Reloaded{}, err
	}
	before := n.live.Load()
	result := Reloaded{Changed: changedFields(before, next), NeedsRestart: slices.Clone(next.needsRestart)}
	if slices.Contains(result.Changed, "Invite") {
		if err := n.keepPass(next); err != nil {
			return Reloaded{}, publicError{err, ErrStorage}
		}
	}
	n.apply(before, next)
	return result, nil
}

// settleReload returns the settings that the node is to run with: cfg, less what needs a restart.
func (n *Node) settleReload(cfg Config) (*settings, error) {
	wanted, err := cfg.settleInFolder()
	if err != nil {
		return nil, err
	}
	running := n.cfg.Config
	cfg.Name, cfg.Cluster, cfg.DataDir, cfg.Key = running.Name, running.Cluster, running.DataDir, running.Key
	cfg.PlainTopics = running.PlainTopics
	next, err := cfg.settleInFolder()
	if err != nil {
		return nil, err
	}
	if err := next.makePass(n.id); err != nil {
		return nil, err
	}
	next.needsRestart = n.fieldsForRestart(&wanted)
	if err := n.checkTopicRoom(&next); err != nil {
		return nil, err
	}
	if pass := next.pass; pass != nil && inviteOf(&next) != inviteOf(n.live.Load()) {
		if problem := n.directory.WhyUnusable(pass); problem != "" {
			return nil, bad("Invite", "", "it %s; get a new one", problem)
		}
	}
	return &next, nil
}

// differing returns the names of the fields that are not the same, in order.
func differing(same map[string]bool) []string {
	names := []string{}
	for _, name := range slices.Sorted(maps.Keys(same)) {
		if !same[name] {
			names = append(names, name)
		}
	}
	return names
}

func (n *Node) fieldsForRestart(wanted *settings) []string {
	running := &n.cfg
	return differing(map[string]bool{
		"Name":                 wanted.Name == running.Name,
		"Cluster":              wanted.Cluster == running.Cluster,
		"DataDir":              wanted.DataDir == running.DataDir,
		"Key":                  wanted.Key == nil && running.keyIsFolders || wanted.Key != nil && wanted.Key.Equals(running.Key),
		"Listen":               slices.Equal(wanted.listen, running.listen),
		"Advertise":            slices.Equal(wanted.Advertise, running.Advertise),
		"DNSServer":            wanted.DNSServer == running.DNSServer,
		"MDNS":                 wanted.MDNS == running.MDNS,
		"Relay":                wanted.Relay == running.Relay,
		"Transport":            wanted.Transport == running.Transport,
		"MinPeers":             wanted.MinPeers == running.MinPeers || wanted.defaultMinPeers && running.defaultMinPeers,
		"ForgetAfter":          wanted.ForgetAfter == running.ForgetAfter,
		"PlainTopics":          slices.Equal(wanted.PlainTopics, running.PlainTopics),
		"MaxMessageBytes":      wanted.MaxMessageBytes == running.MaxMessageBytes,
		"PlainMaxMessageBytes": wanted.PlainMaxMessageBytes == running.PlainMaxMessageBytes || len(wanted.PlainTopics) == 0,
	})
}

func changedFields(before, next *settings) []string {
	return differing(map[string]bool{
		"Secrets":       slices.EqualFunc(before.Secrets, next.Secrets, bytes.Equal),
		"Allow":         slices.Equal(before.Allow, next.Allow),
		"Open":          before.Open == next.Open,
		"Authorities":   slices.Equal(before.Authorities, next.Authorities),
		"Invite":        inviteOf(before) == inviteOf(next),
		"Seeds":         slices.Equal(before.Seeds, next.Seeds),
		"Trust":         slices.Equal(before.Trust, next.Trust),
		"Tags":          maps.Equal(before.Tags, next.Tags),
		"Handlers":      maps.EqualFunc(before.Handlers, next.Handlers, func(Handler, Handler) bool { return true }),
		"Topics":        slices.Equal(before.Topics, next.Topics),
		"TopicRules":    maps.EqualFunc(before.TopicRules, next.TopicRules, sameRule),
		"RetainFor":     before.RetainFor == next.RetainFor,
		"RetainBytes":   before.RetainBytes == next.RetainBytes,
		"GapAfter":      before.GapAfter == next.GapAfter,
		"MaxDiskBytes":  before.MaxDiskBytes == next.MaxDiskBytes,
		"DocumentQuota": before.DocumentQuota == next.DocumentQuota,
	})
}

func inviteOf(s *settings) string {
	if s.pass == nil {
		return ""
	}
	return string(s.pass.Invite)
}

func sameRule(a, b TopicRule) bool {
	bothOrNeither := (a.Validator == nil) == (b.Validator == nil)
	a.Validator, b.Validator = nil, nil
	return bothOrNeither && reflect.DeepEqual(a, b)
}

// apply cannot fail, so a reload is never half done.
func (n *Node) apply(before, next *settings) {
	n.live.Store(next)

	for service := range before.Handlers {
		if next.Handlers[service] == nil {
			n.services.Handle(service, nil)
		}
	}
	for service, handler := range next.Handlers {
		n.services.Handle(service, rpc.Handler(handler))
	}
	n.profile.reloadTags(before.Tags, next.Tags)

	n.topics.Keep(next.topics)
	n.topics.Refresh()
	n.diskCap.wake.poke()
	n.announce()
	n.routes.wake.poke()

	n.members.Send(membership.Reconfigure{Seeds: next.seeds, Trust: next.Trust})
	n.directory.SetTrust(next.trust(), next.pass)
	n.net.SetAdmission(next.admission())
}
