package muster_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

var authority = KeyOf("authority")

func invite(terms muster.Invitation) string {
	text, _, err := terms.Sign(authority)
	return Must(text, err)
}

// invitedBy plans a node that has nothing but an invite, which leads it to the seeds.
func invitedBy(t *testing.T, name string, terms muster.Invitation, seeds ...*node) *node {
	for _, seed := range seeds {
		terms.Seeds = append(terms.Seeds, seed.address())
	}
	return plan(t, name).with(byInvite(invite(terms)))
}

func invited(t *testing.T, name string, seeds ...*node) *node {
	return invitedBy(t, name, muster.Invitation{}, seeds...)
}

func byInvite(text string) func(*muster.Config) {
	return func(c *muster.Config) { c.Secrets, c.Invite = nil, text }
}

func alsoInvited(c *muster.Config) { c.Invite = invite(muster.Invitation{}) }

// invitedCluster is cluster, with an invite for each node and no secret.
func invitedCluster(t *testing.T, size int, changes ...func(*muster.Config)) []*node {
	t.Helper()
	return cluster(t, size, append(changes, func(c *muster.Config) { byInvite(invite(muster.Invitation{}))(c) })...)
}

func ruled(name string, rule muster.TopicRule) func(*muster.Config) {
	return func(c *muster.Config) { c.TopicRules = map[string]muster.TopicRule{name: rule} }
}

// later has a node's clock run ahead.
func (n *node) later(by time.Duration) *node {
	n.now = func() time.Time { return time.Now().Add(by) }
	return n
}

// ban bans a node with the authority's key.
func (n *node) ban(other *node, purge bool) {
	n.t.Helper()
	order := Must(muster.Order{Peer: other.id(), Name: other.cfg.Name, Purge: purge}.Sign(authority))
	Check(n.t, n.Ban(Context(n.t), other.id(), muster.Signed(order)))
}

func (n *node) unban(other *node) {
	n.t.Helper()
	order := Must(muster.Order{Peer: other.id(), Unban: true}.Sign(authority))
	Check(n.t, n.Unban(Context(n.t), other.id(), muster.Signed(order)))
}

func (n *node) reload(change func(*muster.Config)) muster.Reloaded {
	n.t.Helper()
	result, err := n.Reload(n.with(change).cfg)
	Check(n.t, err)
	return result
}

// getsOnly checks that a topic has just these bodies, once a message that another node publishes now has come too.
func (n *node) getsOnly(from *node, topic string, bodies ...string) {
	n.t.Helper()
	mark := "a mark at " + time.Now().Format(time.RFC3339Nano)
	from.publish(topic, mark)
	var got []string
	r := n.read(topic)
	for m := r.next(); string(m.Data) != mark; m = r.next() {
		Equal(n.t, m.Gap, nil)
		if !isMark(m) {
			got = append(got, string(m.Data))
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(bodies))) {
		n.t.Fatalf("%s has %.20q, and not %.20q", n.cfg.Name, got, bodies)
	}
}

// neverLostAPeer fails if a connection of the node's has ever broken.
func (n *node) neverLostAPeer() {
	n.t.Helper()
	Lacks(n.t, n.log.String(), "peer lost", "no longer admitted")
}

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

// unmarked is a reader that passes over the marks of getsOnly.
type unmarked struct{ reader }

func (r reader) skipMarks() unmarked { return unmarked{r} }

func (r unmarked) expect(bodies ...string) {
	r.t.Helper()
	for len(bodies) > 0 {
		if m := r.next(); !isMark(m) {
			Equal(r.t, string(m.Data), bodies[0])
			bodies = bodies[1:]
		}
	}
}

func isMark(m muster.Message) bool { return strings.HasPrefix(string(m.Data), "a mark at ") }
