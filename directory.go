package muster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/muster/muster/internal/diagnose"
	"github.com/muster/muster/internal/directory"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/p2p"
	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/version"
	"github.com/muster/muster/internal/wire"
)

func (n *Node) openDirectory(ctx context.Context) {
	n.directory = directory.Open(ctx, directory.Config{
		Dir: n.dir.Path, Cluster: n.cfg.Cluster, Key: n.cfg.Key, Self: n.id, Trust: n.cfg.trust(), Pass: n.cfg.pass, ForgetAfter: n.cfg.ForgetAfter,
		OnProgress: n.directoryProgressed, OnMembers: n.membersChanged, OnTrouble: n.incidents.note, OnPolicy: n.policyChanged.poke,
		OnDocument: n.documentChanges.Document,
		FS:         n.cfg.fs, Scheduler: sched.Real{}, Clock: n.cfg.now,
	})
	// Until the mesh has made its first plan, any member may be out of reach.
	n.directory.SetAbsent(true, true)
}

func (n *Node) directoryProgressed() {
	n.readiness.progress()
	if !n.routes.joined.Load() {
		n.routes.wake.poke()
	}
}

func (n *Node) serveDirectory(l *p2p.Link) {
	if !l.HasDirectory() {
		<-l.Context().Done()
		return
	}
	stream, err := l.StandingStream(wire.DirectoryProtocol)
	if err == nil {
		err = n.directory.Serve(l.Context(), l.RemotePeer(), stream, l.Heard)
	}
	if errors.Is(err, directory.ErrProtocol) {
		n.incidents.note(diagnose.BadPeer, l.RemotePeer().String()+" was disconnected: "+err.Error())
	}
}

// profile is what a node says of itself in the directory.
type profile struct {
	mu sync.Mutex
	// tags is replaced at each change, since the directory keeps the map that it is given.
	tags      map[string]string
	announced record.Profile
	listed    atomic.Bool // the node is on its own member list
}

// changeTags applies change to a copy of the tags, and announces that unless it fails.
func (n *Node) changeTags(change func(tags map[string]string) error) error {
	if n.ctx.Err() != nil {
		return ErrClosed
	}
	p := &n.profile
	p.mu.Lock()
	tags := maps.Clone(p.tags)
	err := change(tags)
	if err == nil {
		p.tags = tags
	}
	p.mu.Unlock()
	n.announce()
	return err
}

// reloadTags applies what a reload has changed, and leaves the other tags as they are.
func (p *profile) reloadTags(before, next map[string]string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	tags := maps.Clone(p.tags)
	for key := range before {
		if _, stays := next[key]; !stays {
			delete(tags, key)
		}
	}
	for key, value := range next {
		if old, had := before[key]; !had || old != value {
			tags[key] = value
		}
	}
	if len(tags) > record.MaxTags {
		tags = next
	}
	p.tags = tags
}

// announce gives the directory the node's profile, if that has changed.
func (n *Node) announce() {
	p := &n.profile
	p.mu.Lock()
	defer p.mu.Unlock()
	live := n.live.Load()
	// A pattern that is left out is followed all the same. Only a publisher that stops at once does not wait for it.
	patterns := n.wantedPatterns()
	current := record.Profile{
		Name: n.cfg.Name, Version: text.Clip(version.String(), record.MaxLabel), Tags: p.tags,
		Services: n.listedServices(), Topics: n.listedTopics(live), Patterns: patterns[:min(len(patterns), record.MaxPatterns)], Addrs: n.listedAddrs(),
		RetainFor: live.RetainFor, RetainBytes: live.RetainBytes,
	}
	// Peers learn from these who may still hold an old message, so the most counts.
	for _, rule := range live.TopicRules {
		current.RetainFor = max(current.RetainFor, rule.RetainFor)
		current.RetainBytes = max(current.RetainBytes, rule.RetainBytes)
	}
	if !reflect.DeepEqual(current, p.announced) {
		p.announced = current
		n.directory.SetProfile(current)
	}
}

// listedTopics leaves out a topic that is about to be dropped as idle. If there are too many, those of the settings go first.
func (n *Node) listedTopics(live *settings) (names []string) {
	for _, t := range n.topics.Topics() {
		if !t.Plain() && !n.isIdle(live, t) {
			names = append(names, t.Name())
		}
	}
	for i := len(names) - 1; len(names) > record.MaxTopics; i-- {
		if !slices.Contains(live.topics, names[i]) {
			names = slices.Delete(names, i, i+1)
		}
	}
	return names
}

// ownServicePrefix marks the services of Muster itself. Like ping, they are not listed.
const ownServicePrefix = "muster."

func (n *Node) listedServices() []string {
	names := slices.DeleteFunc(n.services.Services(), func(name string) bool {
		return name == pingService || strings.HasPrefix(name, ownServicePrefix) || !isLabel(name)
	})
	if len(names) > record.MaxServices {
		n.incidents.note(diagnose.TooManyServices, fmt.Sprintf("this node has %d services, and lists only the first %d by name", len(names), record.MaxServices))
	}
	return names[:min(len(names), record.MaxServices)]
}

// listedAddrs leaves loopback out, unless the node listens nowhere else.
func (n *Node) listedAddrs() []string {
	addrs := n.net.Addrs()
	if slices.ContainsFunc(addrs, addr.Addr.Portable) {
		addrs = slices.DeleteFunc(slices.Clone(addrs), func(a addr.Addr) bool { return !a.Portable() })
	}
	return addr.Strings(addrs[:min(len(addrs), record.MaxAddrs)])
}

// publicError is an error in its own words that counts as one of this package's, too.
type publicError struct {
	error
	kind error
}

func (e publicError) Unwrap() []error { return []error{e.error, e.kind} }

// fromDirectory gives the directory's errors the kinds that topics have for the same.
func fromDirectory(err error) error {
	switch {
	case errors.Is(err, directory.ErrClosed):
		return ErrClosed
	case errors.Is(err, directory.ErrUnsaved):
		return publicError{err, ErrStorage}
	}
	return err
}
