package muster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/pattern"
	"github.com/muster/muster/internal/topics/readers"
	"github.com/muster/muster/internal/topics/topic"
)

// ReaderStatus is how a [Named] reader stands in one topic.
type ReaderStatus struct {
	Name string `json:"name"`
	// Topic is the pattern itself while no topic matches it.
	Topic string `json:"topic"`
	// Pattern is the one by which the reader has the topic, if any.
	Pattern string `json:"pattern,omitempty"`
	// Cursor is its place, which is empty in a topic that it has yet to begin.
	Cursor Cursor `json:"cursor"`
	// Lag counts the messages past its place. Retention has dropped Overtaken of them,
	// which the reader will get as a gap.
	Lag       uint64 `json:"lag"`
	Overtaken uint64 `json:"overtaken"`
	// RetentionUsed is how close retention is to dropping its next message, from 0 to 1.
	RetentionUsed float64 `json:"retention_used"`
	// Lost is set if its place is in a log that this node no longer has.
	Lost bool `json:"lost,omitempty"`
}

// Readers returns the named readers, by name and topic.
func (n *Node) Readers() []ReaderStatus {
	list := []ReaderStatus{}
	for _, s := range n.readers.List() {
		list = append(list, ReaderStatus{
			Name: s.Name, Topic: s.Topic, Pattern: s.Pattern, Cursor: Cursor{s.Cursor},
			Lag: s.Unread, Overtaken: s.Overtaken, RetentionUsed: s.RetentionUsed, Lost: s.Foreign,
		})
	}
	return list
}

// CommitReader stores the place of a [Named] reader, and returns once it is flushed to disk. Give it
// the topic and the cursor of the last message that has been handled. An earlier cursor moves the
// reader back, and the zero one to the oldest message. A read that is under way is not moved.
//
// A program that reads should give its [Reader.Lease] for the name.
func (n *Node) CommitReader(ctx context.Context, name, topic string, cursor Cursor) error {
	caller, err := readers.ParseCaller(name)
	if err != nil {
		return err
	}
	// A cursor is a place in a log that the node has, so only the zero one can make it follow a topic.
	err = n.prepareToRead(ctx, topic, cursor == Cursor{})
	if err != nil && !errors.Is(err, ErrNotFollowed) {
		return err
	}
	return n.readers.Commit(ctx, caller, topic, cursor.place)
}

// RemoveReader drops a [Named] reader and its places, or returns [ErrNoReader].
// The topics that it read stay followed.
func (n *Node) RemoveReader(ctx context.Context, name string) error {
	return n.readers.Remove(ctx, name)
}

func (n *Node) openReaders() {
	n.readers = readers.Open(readers.Config{
		Dir: n.dir.Path, FS: n.cfg.fs, Engine: n.topics, CatchUp: n.catchUp, OnPatterns: n.routes.wake.poke,
		MayRead: func(topic string) bool { return n.checkMayRead(topic) == nil },
	})
}

func (n *Node) readNamed(ctx context.Context, target string, o readOptions) (*readers.Session, error) {
	if o.ifFollowed {
		return nil, fmt.Errorf("%w: a named reader changes the node, which this caller may not; keep the cursor yourself", ErrForbidden)
	}
	caller, err := readers.ParseCaller(o.name)
	if err != nil {
		return nil, err
	}
	if err := n.prepareToRead(ctx, target, true); err != nil {
		return nil, err
	}
	// Without the member list, a pattern would find only a part of its topics.
	if n.readers.IsPattern(target) && o.untilEnd {
		if err := n.directory.CheckKnows(); err != nil {
			return nil, err
		}
	}
	return n.readers.Begin(ctx, readers.Request{Caller: caller, Target: target, Start: o.start, UntilEnd: o.untilEnd})
}

// prepareToRead checks a topic or a pattern. With follows, it follows the topic, or each that matches.
func (n *Node) prepareToRead(ctx context.Context, target string, follows bool) error {
	if !n.readers.IsPattern(target) {
		_, err := n.topicToRead(target, follows)
		return err
	}
	if err := topic.CheckPattern(target); err != nil || !follows {
		return err
	}
	rights := n.ownRights()
	mayReadSome := !rights.Restricted() || slices.ContainsFunc(rights.Read, func(each string) bool { return pattern.Overlap(each, target) })
	if err := n.checkRight(mayReadSome, "read", target, rights.Read); err != nil {
		return err
	}
	if err := n.directory.AwaitLoaded(ctx); err != nil {
		return fromDirectory(err)
	}
	n.followMatches([]string{target}, n.directory.Members())
	return nil
}

// catchUp waits until the node has all that the cluster has of a topic.
func (n *Node) catchUp(ctx context.Context, t *topic.Topic) error {
	if t.Plain() {
		return nil
	}
	if err := n.directory.AwaitLoaded(ctx); err != nil {
		return fromDirectory(err)
	}
	if err := n.directory.CheckKnows(); err != nil {
		return err
	}
	// In a large cluster, a node that has just begun to follow a topic has yet to dial another follower.
	isFollower := func(m roster.Member) bool {
		return m.ID != n.id && m.State == roster.Alive && slices.Contains(m.Topics, t.Name()) && m.Rights.MayRead(t.Name())
	}
	deadline := time.Now().Add(findSourceFor)
	for len(t.Stats().Followers) == 0 && !t.IsStopped() && slices.ContainsFunc(n.directory.Members(), isFollower) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return publicError{fmt.Errorf("%w %s: it cannot reach the members that follow it; `muster doctor` says why", topic.ErrBehind, t.Name()), ErrNotReady}
		}
		pause(ctx, 5*time.Millisecond)
	}
	err := t.CatchUp(ctx)
	if errors.Is(err, topic.ErrBehind) {
		return publicError{err, ErrNotReady}
	}
	return err
}
