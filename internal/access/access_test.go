package access

import (
	"crypto/sha256"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/wire"
)

var (
	noon  = time.Unix(1e9, 0)
	trust = Trust{Self: ID("self"), Authorities: []peer.ID{ID("authority")}}
)

// inviteText returns the same invite for the same label. It is good from noon for an hour.
func inviteText(label string, rights Rights) string {
	terms := Terms{Cluster: "c", Seeds: []string{"peers.example.com"}, Issued: noon, Expires: noon.Add(time.Hour), Rights: rights}
	return Must(NewInvite(KeyOf("authority"), terms, sha256.Sum256([]byte("invite of "+label))))
}

func passOf(name, invite string, rights Rights) *Pass {
	return Must(Must(ParseInvite(inviteText(invite, rights))).Use(KeyOf(name), name))
}

func joined(name string, rights Rights) Join {
	return Join{Pass: passOf(name, name, rights), Time: noon}
}

func order(signer, subject string, minute int, unban bool) *Order {
	d := Decision{Peer: ID(subject), Time: noon.Add(time.Duration(minute) * time.Minute), Unban: unban, ByMember: !strings.Contains(signer, "authority")}
	return Must(d.Sign(KeyOf(signer), "c"))
}

func TestAnInviteReadsAsMailLeavesItAndNotWithAnyBitChanged(t *testing.T) {
	text := inviteText("a", Rights{Read: []string{"jobs.*"}})
	invite := Must(ParseInvite(" " + text[:70] + "\r\n  " + text[70:] + "\n"))
	Equal(t, invite.Cluster+" "+invite.Seeds[0]+" "+invite.Read[0], "c peers.example.com jobs.*")

	// The last character has bits that stand for nothing.
	for i := len(InvitePrefix); i < len(text)-1; i++ {
		other := "A"
		if text[i] == 'A' {
			other = "B"
		}
		_, err := ParseInvite(text[:i] + other + text[i+1:])
		Is(t, err, errDamagedInvite)
	}
}

func TestEverySignatureNamesItsPurposeAndItsCluster(t *testing.T) {
	pass := passOf("a", "a", Rights{})
	Check(t, pass.Verify("c"))
	Is(t, pass.Verify("other"), ErrForged)
	Is(t, order("authority", "a", 0, false).Verify("other"), ErrForged)
	for _, other := range []purpose{forInvite, forUse, forPass, forOrder} {
		Is(t, verify(pass.signed, other, "c"), ErrForged)
	}
}

func TestAPassCannotBeMadeOutToAnotherNodeOrWidened(t *testing.T) {
	invite := Must(ParseInvite(inviteText("a", Rights{Read: []string{"t"}})))
	forge := func(grant *wire.Statement, node, signer string) error {
		use := Must(sign(invite.key, forUse, "c", &wire.Use{Grant: grant, Node: []byte(ID(node))}))
		signed := Must(sign(KeyOf(signer), forPass, "c", use))
		signed.Signer = []byte(ID(node))
		return Must(ParsePass(Must(proto.Marshal(signed)))).Verify("c")
	}
	Check(t, forge(invite.signed, "a", "a"))
	Is(t, forge(invite.signed, "victim", "a"), ErrForged)

	wide := proto.CloneOf(invite.signed)
	wide.Body = Must(proto.Marshal(&wire.Grant{Invite: []byte(invite.Invite), Expires: invite.Expires.UnixNano()}))
	Is(t, forge(wide, "a", "a"), ErrForged)
}

func TestTheLargestPassIsWithinItsBound(t *testing.T) {
	rights := Rights{Read: slices.Repeat([]string{strings.Repeat("x", 125)}, 8)}
	_, err := Must(ParseInvite(inviteText("a", rights))).Use(KeyOf("a"), strings.Repeat("n", maxLabel))
	Check(t, err)
}

func TestWhomInvitesAdmit(t *testing.T) {
	known, banned := joined("known", Rights{}), joined("banned", Rights{})
	policy := NewPolicy(trust, []Join{joined("self", Rights{}), known, banned}, []*Order{order("authority", "banned", 1, false)})
	pass := passOf("new", "new", Rights{})
	early, late := Situation{Now: noon, Informed: true}, Situation{Now: noon.Add(time.Hour), Informed: true}
	witnessedBy := func(witness *Pass) Applicant {
		return Applicant{ID: pass.Node, Pass: pass, Join: &Join{Pass: pass, Time: noon, Witness: witness}, Dialed: true}
	}
	calling := witnessedBy(nil)
	calling.Dialed = false
	joining := Situation{Now: late.Now, Joining: true}

	for name, c := range map[string]struct {
		Applicant
		Situation
		want string
	}{
		"in time":                    {Applicant{ID: pass.Node, Pass: pass}, early, "ACCEPTED"},
		"too late":                   {Applicant{ID: pass.Node, Pass: pass}, late, "INVITE_EXPIRED"},
		"on record":                  {Applicant{ID: known.Node, Pass: known.Pass}, late, "ACCEPTED"},
		"with nothing":               {Applicant{ID: pass.Node}, early, "NO_INVITE"},
		"with another's invite":      {Applicant{ID: pass.Node, Pass: passOf("new", "known", Rights{})}, early, "INVITE_USED"},
		"banned, with a new invite":  {Applicant{ID: banned.Node, Pass: passOf("banned", "second", Rights{})}, early, "BANNED"},
		"on its own word":            {witnessedBy(nil), late, "INVITE_EXPIRED"},
		"on a known witness's word":  {witnessedBy(known.Pass), late, "ACCEPTED"},
		"on a banned witness's word": {witnessedBy(banned.Pass), late, "INVITE_UNCONFIRMED"},
		"on a stranger's word":       {witnessedBy(passOf("stranger", "stranger", Rights{})), late, "INVITE_UNCONFIRMED"},
		"at a new node's seed":       {witnessedBy(nil), joining, "ACCEPTED"},
		"calling a node that is new": {calling, joining, "INVITE_UNCONFIRMED"},
	} {
		Equal(t, name+": "+policy.Judge(c.Applicant, c.Situation).String(), name+": VERDICT_"+c.want)
	}
}

func TestAMadeUpKeyGetsNoRightsThroughARestrictedMember(t *testing.T) {
	joins := []Join{joined("restricted", Rights{Publish: []string{"logs"}}), joined("full", Rights{})}
	withSecret := trust
	withSecret.Strangers = true
	policy := NewPolicy(withSecret, joins, nil)
	Equal(t, policy.TakesMessages(ID("unknown"), ID("restricted"), "orders"), false)
	Equal(t, policy.TakesMessages(ID("unknown"), ID("full"), "orders"), true)
	Equal(t, policy.TakesMessages(ID("full"), ID("restricted"), "orders"), true)
	Equal(t, policy.TakesMessages(ID("restricted"), ID("full"), "orders"), false)
	Equal(t, policy.TakesWrites(ID("unknown"), ID("restricted")), false)
	Equal(t, policy.TakesWrites(ID("full"), ID("restricted")), true)

	t.Log("with invites alone, it gets none through anybody")
	Equal(t, NewPolicy(trust, joins, nil).TakesMessages(ID("unknown"), ID("full"), "orders"), false)
}

func TestOrdersGiveTheSameBansInWhateverOrderTheyCome(t *testing.T) {
	orders := []*Order{
		order("a", "b", 1, false), order("b", "a", 2, false), // b was out by then
		order("a", "c", 3, false), order("d", "c", 4, true),
		order("old authority", "e", 5, false),
		order("authority", "f", 6, true), order("old authority", "f", 7, false), order("a", "f", 8, false),
	}
	for seed := range uint64(20) {
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(orders), func(i, j int) { orders[i], orders[j] = orders[j], orders[i] })
		want := slices.Sorted(slices.Values([]peer.ID{ID("b"), ID("e")}))
		Equal(t, slices.Equal(NewPolicy(trust, nil, orders).BannedIDs(), want), true)
	}
}

func FuzzInvite(f *testing.F) {
	real := inviteText("a", Rights{Publish: []string{"t"}})
	f.Add(real)
	f.Fuzz(func(t *testing.T, text string) {
		invite, err := ParseInvite(text)
		if err != nil {
			Equal(t, len(err.Error()) < 120, true) // so it quotes nothing
			return
		}
		Equal(t, invite.Invite, Must(ParseInvite(real)).Invite)
		Equal(t, invite.Restricted(), true)
	})
}

func FuzzPassAndOrder(f *testing.F) {
	f.Add(passOf("a", "a", Rights{Read: []string{"t"}}).Raw)
	f.Add(order("authority", "a", 0, false).Raw)
	f.Fuzz(func(t *testing.T, raw []byte) {
		if pass, err := ParsePass(raw); err == nil && pass.Verify("c") == nil {
			Equal(t, pass.Node == ID("a") && pass.Restricted(), true)
		}
		if o, err := ParseOrder(raw); err == nil && o.Verify("c") == nil {
			Equal(t, o.ID(), order("authority", "a", 0, false).ID())
			Equal(t, Must(ParseOrderText(Must(o.Text()), "c")).ID(), o.ID())
		}
	})
}
