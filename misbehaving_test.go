package muster_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/mesh/link"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

func heapBytes() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// It measures the heap, so it does not run beside the other tests.
func TestAMisbehavingMemberCostsNothingAndIsNamed(t *testing.T) {
	rule := muster.TopicRule{RetainFor: 30 * 24 * time.Hour, RetainBytes: 2 << 20, PublisherBytes: 512 << 10}
	topics := []string{"results", "chat", "notes", "secrets"}
	nodes := invitedCluster(t, 3, following(topics...), ruled("*", rule))
	a, b, c := nodes[0], nodes[1], nodes[2]
	sent := map[string][]string{}
	var ofA map[string]stream.ID
	publishEverywhere := func() {
		ofA = map[string]stream.ID{}
		for _, topic := range topics {
			sent[topic] = append(sent[topic], fmt.Sprint("honest ", len(sent[topic])))
			receipt := Must(a.Publish(Context(t), topic, []byte(sent[topic][len(sent[topic])-1]), muster.Acks(2)))
			ofA[topic] = stream.ID{Publisher: a.id(), Epoch: uint64(receipt.Epoch)}
		}
	}
	publishEverywhere()
	Check(t, a.SetValue(Context(t), "limit", []byte("10")))
	Check(t, b.SetTag("role", "api"))

	r := newRogue(t, invite(muster.Invitation{Publish: []string{"results", "chat", "notes"}, Read: []string{"chat"}}))
	r.join(a, b, c)
	toB, toC := r.channel(b.id()), r.channel(c.id())
	named := `"rogue" (` + r.ID().String() + ")"
	var none batch.Hash
	before := heapBytes()

	t.Log("it floods, whether it is asked or not")
	toB.offer("results", r.own, 1<<40)
	for seq, previous := uint64(1), none; seq <= 1000; seq++ {
		var frame *wire.Sync
		frame, previous = signedBatch(r.key, at("results", r.own, seq, previous), strings.Repeat("x", 128<<10))
		toB.send(frame)
	}
	b.warns("over-quota", "results", named)
	Equal(t, b.topic("results").LogBytes < 520<<10, true)
	Equal(t, heapBytes() < before+32<<20, true)
	Equal(t, b.Ready(), true)

	t.Log("it publishes and reads without the right")
	toB.claim("secrets", r.own, 1)
	forbidden, _ := signedBatch(r.key, at("secrets", r.own, 1, none), "forbidden")
	toB.send(forbidden)
	b.warns("overstepped-rights", "secrets", named, "published without the right")
	toB.want("secrets", ofA["secrets"])
	b.warns("overstepped-rights", "secrets", named, "asked for messages")

	t.Log("it publishes under a key of its own making, and signs badly under its own")
	puppet := stream.ID{Publisher: ID("puppet"), Epoch: 1}
	toC.claim("chat", puppet, 1)
	fromPuppet, _ := signedBatch(KeyOf("puppet"), at("chat", puppet, 1, none), "puppet")
	toC.send(fromPuppet)
	c.warns("uninvited-publisher", named, puppet.Publisher.String())
	toC.offer("notes", r.own, 1)
	badlySigned, _ := signedBatch(KeyOf("puppet"), at("notes", r.own, 1, none), "badly signed")
	toC.send(badlySigned)
	c.warns("bad-signature", "notes", named)

	t.Log("it replays, forges and withholds another's messages")
	toB.claim("chat", ofA["chat"], 99)
	toB.want("chat", ofA["chat"])
	replayed := toB.await(isBatchOf("chat"))
	forged, _ := signedBatch(r.key, at("chat", ofA["chat"], 2, none), "forged")
	toB.send(replayed, forged, replayed)
	b.warns("forged-message", named+" passed on")
	publishEverywhere()
	b.warns("topic-stalled", "chat", named)

	t.Log("it lies in the directory, and tries to ban others")
	toC.push("rogue", string(r.ID()), &record.Member{Profile: record.Profile{Name: "rogue", Services: []string{"price"}}})
	toC.push("rogue", "limit", &record.Value{Data: []byte("0")})
	toC.push("puppet", "limit", &record.Value{Deleted: true})
	toC.push("puppet", string(ID("puppet")), &record.Member{Profile: record.Profile{Name: "puppet"}})
	toC.push("rogue", string(b.id()), &record.Member{Removed: true, Forget: true})
	c.warns("overstepped-rights", named, "has written")
	for _, byMember := range []bool{true, false} {
		order := Must(access.Decision{Peer: a.id(), Time: time.Now(), ByMember: byMember}.Sign(r.key, "muster"))
		toC.push("rogue", "", &record.Order{Order: order, Issued: order.Time})
	}
	c.warns("overstepped-rights", named, "no authority")
	Equal(t, len(c.Members()), 4)
	Equal(t, len(c.Members(muster.WithService("price"))), 0)

	t.Log("one order removes it")
	order := Must(muster.Order{Peer: r.ID(), Purge: true}.Sign(authority))
	Check(t, a.Ban(Context(t), r.ID(), muster.Signed(order)))
	whole(t, nodes...)
	Equal(t, r.dial(c).Cause, link.Banned)
	publishEverywhere()
	for _, n := range nodes {
		for _, topic := range topics {
			n.getsOnly(a, topic, sent[topic]...)
		}
		Equal(t, string(Must(n.Value(Context(t), "limit")).Data), "10")
		Equal(t, fmt.Sprint(len(n.Members()), len(n.Bans()), len(n.Members(muster.WithTag("role", "api")))), "3 1 1")
		for _, w := range n.Status().Warnings {
			Equal(t, w.Fault, false)
			Lacks(t, w.Message, `"a" (`+a.id().String()+") passed on", `"b" (`+b.id().String()+") passed on")
		}
	}
	Equal(t, toB.got(isBatchOf("secrets")), nil)
	Equal(t, toB.got(func(m *wire.Sync) bool { return m.GetTopic() == "secrets" && len(m.GetHeads()) > 0 }), nil)
}

func TestTwoBatchesWithOneNumberAreFoundOut(t *testing.T) {
	t.Parallel()
	var none batch.Hash
	// Each case gives what the rogue sends to a node, beside "x" as number 1 to another.
	for name, rival := range map[string]func(r *rogue) []*wire.Sync{
		"as the last message": func(r *rogue) []*wire.Sync {
			first, _ := signedBatch(r.key, at("t", r.own, 1, none), "y")
			return []*wire.Sync{first}
		},
		"before another": func(r *rogue) []*wire.Sync {
			first, hash := signedBatch(r.key, at("t", r.own, 1, none), "y")
			second, _ := signedBatch(r.key, at("t", r.own, 2, hash), "z")
			return []*wire.Sync{first, second}
		},
		"in a longer batch": func(r *rogue) []*wire.Sync {
			both, _ := signedBatch(r.key, at("t", r.own, 1, none), "y", "z")
			return []*wire.Sync{both}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := invitedCluster(t, 2, following("t"))
			a, b := nodes[0], nodes[1]
			r := newRogue(t, invite(muster.Invitation{}))

			// Each gets its version while the other is away.
			b.stop()
			r.join(a)
			r.channel(a.id()).offer("t", r.own, 1)
			first, _ := signedBatch(r.key, at("t", r.own, 1, none), "x")
			r.channel(a.id()).send(first)
			a.read("t").expect("x")
			a.stop()
			r.join(b.start())
			frames := rival(r)
			r.channel(b.id()).offer("t", r.own, 1)
			for _, frame := range frames {
				r.channel(b.id()).send(frame)
			}
			last := Must(batch.Decode(frames[len(frames)-1].GetBatch())).Last
			Eventually(t, func() error { return Expect(b.topic("t").Retained == last, "%+v", b.topic("t")) })

			a.start()
			Equal(t, a.warns("forked-stream", "topic t", r.ID().String(), "at or before 1").Fault, true)
			a.getsOnly(b, "t", "x")
			Lacks(t, fmt.Sprint(a.Status().Warnings), `"b"`)
		})
	}
}

func TestABannedNodesMessagesAreNotTakenFromAnAccomplice(t *testing.T) {
	t.Parallel()
	nodes := invitedCluster(t, 2, following("t"))
	a, banned := nodes[0], nodes[1]
	a.ban(banned, false)
	r := newRogue(t, invite(muster.Invitation{}))
	r.join(a)
	toA, theirs := r.channel(a.id()), stream.ID{Publisher: banned.id(), Epoch: 1}
	toA.claim("t", theirs, 1)
	smuggled, _ := signedBatch(banned.cfg.Key, at("t", theirs, 1, batch.Hash{}), "smuggled")
	toA.send(smuggled)
	toA.push("b", "smuggled", &record.Value{})
	toA.push("rogue", "its own", &record.Value{})

	toA.offer("t", r.own, 1)
	own, _ := signedBatch(r.key, at("t", r.own, 1, batch.Hash{}), "its own")
	toA.send(own)
	a.read("t").expect("its own")
	Eventually(t, func() error { _, err := a.Value(t.Context(), "its own"); return err })
	_, err := a.Value(Context(t), "smuggled")
	Is(t, err, muster.ErrNoValue)
}

func TestALieThatAMemberIsOldHidesNothingOfIt(t *testing.T) {
	t.Parallel()
	nodes := invitedCluster(t, 2, following("t"))
	a, victim := nodes[0], nodes[1]
	r := newRogue(t, invite(muster.Invitation{}))
	r.join(a, victim)
	signer := record.Signer{Cluster: "muster", ID: r.ID(), Key: r.key}
	generation := uint32(1)
	Eventually(t, func() error {
		generation += 2
		lie := Must(signer.Sign(string(victim.id()), record.Version{Generation: generation}, &record.Member{Profile: record.Profile{Name: "b"}}))
		r.channel(a.id()).write(wire.DirectoryProtocol, &wire.Exchange{Records: [][]byte{lie.Raw}})
		return Expect(strings.Contains(fmt.Sprint(victim.Status().Warnings), r.ID().String()+") keeps writing"), "the liar is not named")
	})
	for e := range a.Events(soon(t)) {
		Equal(t, e.Member != nil && e.Member.Old, false)
	}
}

func TestAMemberThatMayNotReadATopicConfirmsNothing(t *testing.T) {
	t.Parallel()
	a := invited(t, "a").with(following("t")).start()
	r := newRogue(t, invite(muster.Invitation{Read: []string{"other"}}))
	r.join(a)
	ofA := stream.ID{Publisher: a.id(), Epoch: uint64(a.publish("t", "one").Epoch)}
	toA := r.channel(a.id())
	toA.claim("t", ofA, 1)
	toA.want("t", ofA)
	a.warns("overstepped-rights", "asked for messages")

	confirmed := make(chan error, 1)
	go func() {
		_, err := a.Publish(soon(t), "t", nil, muster.Acks(1))
		confirmed <- err
	}()
	for len(confirmed) == 0 {
		toA.claim("t", ofA, 2)
		time.Sleep(10 * time.Millisecond)
	}
	Equal(t, <-confirmed != nil, true)
}

func TestARestrictedMemberCannotTakeAUsedInviteOver(t *testing.T) {
	t.Parallel()
	a, used := invited(t, "a").start(), invite(muster.Invitation{})
	b := plan(t, "b", a.address()).with(byInvite(used)).start()
	whole(t, a, b)
	r := newRogue(t, invite(muster.Invitation{Read: []string{"t"}}))
	r.join(a)

	puppet := Must(Must(access.ParseInvite(used)).Use(KeyOf("puppet"), "puppet"))
	r.channel(a.id()).push("rogue", "", &record.Join{Join: access.Join{Pass: puppet, Time: puppet.EarliestJoin(), Witness: r.pass}})
	a.warns("invite-reused", `"b"`, "stays here", r.ID().String())
	Lacks(t, fmt.Sprint(a.Audit()), "puppet")
}
