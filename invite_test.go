package muster_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func TestAnInviteIsAllThatANodeNeeds(t *testing.T) {
	t.Parallel()
	terms := muster.Invitation{Cluster: "committee"}
	a := invitedBy(t, "a", terms).start()
	b := invitedBy(t, "b", terms, a).start()
	c := invitedBy(t, "c", terms, a).start()
	whole(t, a, b, c)
	Equal(t, c.Status().Cluster, "committee")
	b.publish("t", "hello")
	c.read("t").expect("hello")

	t.Log("each has the record of every join")
	for _, n := range []*node{a, b, c} {
		Eventually(t, func() error {
			witnessed := slices.DeleteFunc(n.Audit(), func(e muster.AuditEntry) bool { return e.Witness == "" })
			return Expect(len(witnessed) == 3, "%+v", n.Audit())
		})
	}
	last := a.Audit()[2]
	Equal(t, last.Type+" "+last.Signer.String(), "join "+ID("authority").String())
	Equal(t, a.Members()[1].Invite != "", true)

	t.Log("the invite can be thrown away")
	text := c.cfg.Invite
	c.stop().with(byInvite("")).start()
	whole(t, a, b, c)
	Lacks(t, fmt.Sprint(c.log, c.Status(), a.log, a.Audit()), text[20:60], text[len(text)-200:len(text)-160])
}

func TestAUsedOrExpiredInviteIsRefusedOnBothSides(t *testing.T) {
	t.Parallel()
	a := invited(t, "a").start()
	b := invited(t, "b", a).start()
	whole(t, a, b)

	copycat := plan(t, "copycat").with(byInvite(b.cfg.Invite)).start()
	Equal(t, copycat.warns("invite-refused", "already used").Fault, true)
	a.warns("invite-refused", copycat.id().String(), `already used by "b"`)
	Eventually(t, func() error {
		why := copycat.Status().NotReady
		return Expect(strings.Contains(why, "already used"), "%s", why)
	})

	late := invitedBy(t, "late", muster.Invitation{Expires: time.Nanosecond}, a).start()
	late.warns("invite-refused", "refuses this node", "expired")
	a.warns("invite-refused", late.id().String(), "expired at")

	t.Log("a clock that is put back does not help")
	sly := invitedBy(t, "sly", muster.Invitation{Expires: time.Nanosecond}, a).later(-10 * time.Minute).start()
	a.warns("invite-refused", sly.id().String(), "expired at")

	t.Log("nor does an authority of one's own, or the lack of an invite")
	foreign, _, err := muster.Invitation{Seeds: []string{a.address()}}.Sign(KeyOf("usurper"))
	plan(t, "foreign").with(byInvite(Must(foreign, err))).start().warns("invite-refused", "does not have the authority")
	plan(t, "open", a.address()).with(open).start().warns("invite-refused", "this node has none")
	whole(t, a, b)
	Equal(t, len(a.Members()), 2)
}

func TestAnInvitedNodeDoesNotJoinAStranger(t *testing.T) {
	t.Parallel()
	stranger := plan(t, "stranger").with(open).with(func(c *muster.Config) { c.Authorities = []peer.ID{ID("authority")} }).start()
	b := invited(t, "b", stranger).start()
	b.warns("invite-refused", "it has no invite")
	Equal(t, b.Status().Connected, 0)
}

func TestAMemberStaysOnceItsInviteHasExpired(t *testing.T) {
	t.Parallel()
	short := muster.Invitation{Expires: 5 * time.Minute}
	a := invitedBy(t, "a", short).start()
	away := invitedBy(t, "away", short, a).start()
	whole(t, a, away)
	away.stop()
	c := invitedBy(t, "c", short, a).start()
	whole(t, a, c)
	a.stop()
	c.stop()

	t.Log("a node that was away admits it on the word of a witness that it knows")
	const after = 10 * time.Minute
	away.later(after).start()
	c.later(after).with(func(cfg *muster.Config) { cfg.Seeds = []string{away.address()} }).start()
	whole(t, away, c)

	t.Log("a new node admits them, and so does one that has lost all but its key")
	fresh := invited(t, "fresh", c).later(after).start()
	a.with(func(cfg *muster.Config) { cfg.DataDir, cfg.Seeds = t.TempDir(), []string{c.address()} }).later(after).start()
	whole(t, a, away, c, fresh)
}

func TestOfTwoThatUsedOneInviteInASplitTheFirstStays(t *testing.T) {
	t.Parallel()
	nodes := invitedCluster(t, 2)
	a, b := nodes[0], nodes[1]
	shared := invite(muster.Invitation{})
	b.stop()
	first := plan(t, "first", a.address()).with(byInvite(shared)).start()
	whole(t, a, first)
	a.stop()
	first.stop()
	second := plan(t, "second", b.address()).with(byInvite(shared)).start()
	whole(t, b.start(), second)

	whole(t, a.start(), first.start(), b)
	b.warns("invite-reused", `"first"`, "stays", `"second"`)
	second.warns("invite-refused", "already used")
}

func TestARunningClusterMovesToInvitesAndReplacesItsAuthority(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3, following("t"))
	Check(t, nodes[1].SetValue(Context(t), "k", []byte("from the days of the secret")))
	var sent []string
	step := func(change func(*muster.Config)) {
		for _, n := range nodes {
			n.reload(change)
			sent = append(sent, fmt.Sprint(len(sent)))
			Must(nodes[0].Publish(Context(t), "t", []byte(sent[len(sent)-1]), muster.Acks(2)))
		}
	}
	Check(t, nodes[0].Ban(Context(t), ID("long gone")))
	step(alsoInvited)
	step(func(c *muster.Config) { c.Secrets = nil })
	plan(t, "with the secret", nodes[0].address()).start().warns("invite-refused", "has none")

	byHeir := func(c *muster.Config) {
		text, _, err := muster.Invitation{}.Sign(KeyOf("heir"))
		c.Secrets, c.Invite = nil, Must(text, err)
	}
	step(func(c *muster.Config) { c.Authorities = []peer.ID{ID("authority"), ID("heir")} })
	step(byHeir)
	step(func(c *muster.Config) { c.Authorities = nil })
	invited(t, "by the old authority", nodes[0]).start().warns("invite-refused", "does not have the authority")

	newcomer := plan(t, "newcomer", nodes[0].address()).with(byHeir).start()
	whole(t, append(nodes, newcomer)...)
	newcomer.read("t").expect(sent...)
	Equal(t, string(Must(newcomer.Value(Context(t), "k")).Data), "from the days of the secret")
	Lacks(t, fmt.Sprint(newcomer.Status().Warnings), "overstepped-rights")
	for _, n := range nodes {
		n.read("t").expect(sent...)
		n.neverLostAPeer()
	}
}

func TestABadInviteIsRefusedAndNeverShown(t *testing.T) {
	t.Parallel()
	good := invite(muster.Invitation{Cluster: "one"})
	for want, change := range map[string]func(*muster.Config){
		"cut short or damaged":     byInvite(good[:len(good)-9]),
		"not an invite":            byInvite(good[5:]),
		`for the cluster "one"`:    func(c *muster.Config) { c.Invite, c.Cluster = good, "two" },
		"every node needs its own": func(c *muster.Config) { c.Secrets, c.Authorities = nil, []peer.ID{ID("authority")} },
		"must stay off the nodes":  func(c *muster.Config) { c.Invite, c.Key = good, authority },
		"has no place here":        func(c *muster.Config) { c.Seeds = []string{good} },
	} {
		_, err := muster.Start(t.Context(), plan(t, "a").with(change).cfg)
		_, isConfigError := errors.AsType[*muster.ConfigError](err)
		Equal(t, isConfigError, true)
		Contains(t, err.Error(), want)
		Lacks(t, err.Error(), good[20:40])
	}
	for _, terms := range []muster.Invitation{
		{Expires: -1}, {Seeds: []string{"http://a"}}, {Read: []string{"a b"}}, {Publish: slices.Repeat([]string{"a-topic"}, 200)},
	} {
		_, _, err := terms.Sign(authority)
		Is(t, err, muster.ErrInvalid)
	}
}
