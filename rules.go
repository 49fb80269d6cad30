package muster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/pattern"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/topic"
)

const maxRules = 256

// TopicRule is settings for some topics. A field that is left zero is taken from a wider
// rule that matches too, or else from [Config]. Each node follows its own rules.
type TopicRule struct {
	// These replace the fields of [Config] with the same names.
	RetainFor   time.Duration
	RetainBytes int64
	GapAfter    time.Duration
	// Sync, if it points to true, makes each publish of this node's [Synced].
	Sync *bool
	// PublisherBytes is the most that one publisher may hold of the log. Past it, this node's
	// own publishes fail with [ErrQuota], and it fetches no more of another's.
	PublisherBytes int64
	// DropWhenIdle unfollows a topic that has had no message and no reader for so long,
	// and deletes its log. A topic that [Config.Topics] names stays.
	DropWhenIdle time.Duration
	// Validator is as [Config.Validator], and runs after that, but may be slow and may fail.
	// Only an error that wraps [ErrRejected] rejects the message. After any other, it is asked
	// again until it answers, and the topic waits. It must return when ctx ends.
	Validator func(ctx context.Context, m Message) error
}

// over returns the rule with what it leaves open taken from a wider one.
func (r TopicRule) over(wider TopicRule) TopicRule {
	r.RetainFor = cmp.Or(r.RetainFor, wider.RetainFor)
	r.RetainBytes = cmp.Or(r.RetainBytes, wider.RetainBytes)
	r.GapAfter = cmp.Or(r.GapAfter, wider.GapAfter)
	r.Sync = cmp.Or(r.Sync, wider.Sync)
	r.PublisherBytes = cmp.Or(r.PublisherBytes, wider.PublisherBytes)
	r.DropWhenIdle = cmp.Or(r.DropWhenIdle, wider.DropWhenIdle)
	if r.Validator == nil {
		r.Validator = wider.Validator
	}
	return r
}

func (r TopicRule) syncs() bool { return r.Sync != nil && *r.Sync }

// widestFirst orders patterns: those with less text of their own first, and a topic's very name last.
func widestFirst(a, b string) int {
	width := func(p string) int {
		if !topic.IsPattern(p) {
			return topic.MaxName + 1
		}
		return len(p) - strings.Count(p, "*")
	}
	return cmp.Or(cmp.Compare(width(a), width(b)), cmp.Compare(a, b))
}

// ruleOf returns all that holds for a topic.
func (s *settings) ruleOf(name string) TopicRule {
	rule := TopicRule{RetainFor: s.RetainFor, RetainBytes: s.RetainBytes, GapAfter: s.GapAfter}
	for _, each := range s.ruled {
		if pattern.Matches(each, name) {
			rule = s.TopicRules[each].over(rule)
		}
	}
	return rule
}

func (s *settings) checkRules() error {
	if len(s.TopicRules) > maxRules {
		return bad("TopicRules", "", "there are more than %d; use fewer and wider patterns", maxRules)
	}
	s.ruled = slices.SortedFunc(maps.Keys(s.TopicRules), widestFirst)
	for _, each := range s.ruled {
		if err := topic.CheckPattern(each); err != nil {
			return bad("TopicRules", "", "%w", err)
		}
		switch r := s.TopicRules[each]; {
		case r.RetainFor < 0 || r.GapAfter < 0 || r.DropWhenIdle < 0:
			return bad("TopicRules", each, "one of its times is below zero")
		case r.RetainBytes != 0 && r.RetainBytes < topic.MinLogBytes:
			return bad("TopicRules", each, "retain at least 4KiB")
		case r.PublisherBytes != 0 && r.PublisherBytes < minQuota:
			return bad("TopicRules", each, "give each publisher at least 1KiB, since a batch takes about 450 bytes beside its messages")
		}
	}
	for _, name := range s.PlainTopics {
		if r := s.ruleOf(name); r.syncs() || r.PublisherBytes != 0 || r.Validator != nil {
			return bad("TopicRules", "", "the plain topic %q can have no sync, quota or validator, since it cannot wait; narrow the pattern", name)
		}
	}
	return nil
}

const minQuota = 1 << 10

// topicRule returns a topic's rule as the topics take it.
func (n *Node) topicRule(name string) topic.Rule {
	r := n.live.Load().ruleOf(name)
	rule := topic.Rule{
		Retention: store.Retention{For: r.RetainFor, Bytes: r.RetainBytes},
		GapAfter:  r.GapAfter, Quota: r.PublisherBytes, Unreadable: n.checkMayRead(name),
	}
	if r.Validator != nil || n.cfg.Validator != nil {
		rule.Validate = func(ctx context.Context, m topic.Message) error { return n.validate(ctx, publicMessage(m)) }
	}
	return rule
}

// idleEvery is how often the topics are looked at that are dropped when idle.
const idleEvery = 250 * time.Millisecond

// dropAfter returns for how long a topic may be idle, or 0 if it stays.
func (s *settings) dropAfter(t *topic.Topic) time.Duration {
	after := s.ruleOf(t.Name()).DropWhenIdle
	if after == 0 || t.Plain() || slices.Contains(s.topics, t.Name()) {
		return 0
	}
	return after
}

func (n *Node) isIdle(live *settings, t *topic.Topic) bool {
	after := live.dropAfter(t)
	return after > 0 && t.IdleFor() >= after && !n.readers.Needs(t)
}

// dropIdleTopics drops a topic that a pattern follows in two steps. The node first stops listing
// it, but still gets its messages. Once no member lists it, it goes. If it went at once, the
// pattern would take it up again; or, if it did not, the node would miss the next message.
func (n *Node) dropIdleTopics() {
	for pause := idleEvery; n.sleep(pause); {
		began := time.Now()
		live := n.live.Load()
		if !slices.ContainsFunc(live.ruled, func(each string) bool { return live.TopicRules[each].DropWhenIdle > 0 }) {
			pause = time.Second
			continue
		}
		listed := map[string]bool{}
		var absent []roster.Member
		for _, m := range n.roster() {
			if m.State != roster.Alive {
				absent = append(absent, m)
			}
			for _, name := range m.Topics {
				listed[name] = true
			}
		}
		wanted := n.wantedPatterns()
		for _, t := range n.topics.Topics() {
			// A follower that is away would find no trace of the topic, and so get not even a gap.
			isAwaited := func(m roster.Member) bool { return follows(m, t.Name()) }
			if live.dropAfter(t) > 0 && slices.ContainsFunc(absent, isAwaited) && t.Stats().Retained > 0 {
				t.Touch()
			}
			if n.isIdle(live, t) && (!listed[t.Name()] || !pattern.MatchesAny(wanted, t.Name())) {
				n.dropIfIdle(t.Name(), live.dropAfter(t))
			}
		}
		pause = max(idleEvery, min(20*time.Since(began), 5*time.Second))
	}
}

func (n *Node) dropIfIdle(name string, after time.Duration) {
	switch dropped, err := n.topics.UnfollowIfIdle(name, after); {
	case err != nil:
		n.incidents.noteFor(topic.TroubleDisk, name, fmt.Sprintf("the log of the idle topic %s cannot be deleted: %v", name, err))
	case dropped:
		n.log.Info("dropped an idle topic", "topic", name, "idle_for", after.String())
	}
}
