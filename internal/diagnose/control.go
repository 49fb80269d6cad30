package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/topics/replicator"
	"github.com/muster/muster/internal/topics/topic"
)

// DiskUse is how the data folder stands with its cap, which is 0 if there is none. Other is the
// size of the files beside the logs.
type DiskUse struct{ Cap, Other, Documents int64 }

// admission tells of invites and bans that keep nodes apart, or that do not.
func (fs *findings) admission(facts Facts) {
	const newInvite = "get a new invite from the authority, and give it with --invite-file"
	if problem := facts.Directory.InviteProblem; problem != "" {
		fs.add(Finding{Code: "invite-refused", About: "own", Fault: true, Passing: true, Fix: newInvite + "; `muster unban` lifts a ban"}, "this node's invite %s", problem)
	}
	for _, r := range facts.Refusals {
		// Any node can say no, so its word is a fault only if it leaves this one alone.
		f := Finding{Code: "invite-refused", About: fmt.Sprint(r.Peer, r.Ours), Fault: !r.Ours && facts.Connected == 0}
		switch {
		case r.Cause == link.Banned && r.Ours:
			// That is the ban at work.
		case r.Cause == link.Banned:
			f.Code, f.Fix = "banned", "ask whoever runs the cluster; `muster bans` on a member shows who signed it"
			fs.add(f, "%s refuses this node: %s", facts.nameOf(r.Peer), r.Reason)
		case r.Ours:
			f.Fix = "if that node is yours, give it a new invite from this cluster's authority"
			fs.add(f, "this node has refused %s: %s", facts.nameOf(r.Peer), r.Reason)
		default:
			f.Fix = newInvite + "; if that node lacks the authority, give it --authority"
			fs.add(f, "%s refuses this node: %s", facts.nameOf(r.Peer), r.Reason)
		}
	}

	for _, id := range facts.OldMembers {
		fs.add(Finding{Code: "old-member", About: id.String(), Fix: "upgrade that node"},
			"%s runs an old release, which cannot enforce invites, bans, rights or quotas: it still serves a banned node that has the secret", facts.nameOf(id))
	}
	for _, o := range facts.Policy.Bans() {
		mayConnect := facts.Policy.Strangers || slices.Contains(facts.Policy.Allow, o.Peer)
		if mayConnect && !facts.Policy.Obeys(o) {
			fs.add(Finding{Code: "ban-lapsed", About: o.Peer.String(), Fix: "ban it again, with the key of the present authority if there is one"},
				"the ban of %q (%s) was signed by %s, which may no longer ban. It holds here, but new nodes will not take it", o.Name, o.Peer, o.Signer)
		}
	}
	if len(facts.Unusable) > 0 {
		fs.add(Finding{Code: "not-permitted", Fix: "take that out of the node's settings, or ask the authority for a wider invite"},
			"this node's invite does not let it have %s", strings.Join(facts.Unusable[:min(len(facts.Unusable), maxPerCode)], ", "))
	}
}

// declines tells of what the topics leave out on purpose. None of it counts as lag.
func (fs *findings) declines(facts Facts) {
	for _, t := range facts.Topics {
		for _, d := range t.Declined {
			f := Finding{About: t.Name + " " + d.Publisher.String()}
			publisher := facts.nameOf(d.Publisher)
			switch d.Reason {
			case replicator.OverQuota:
				f.Code, f.Fix = "over-quota", "ban that node if it floods; otherwise raise publisher-bytes, and give every node the same rule"
				fs.add(f, "topic %s: %s has used up its quota, so this node takes no more of its messages until retention makes room", t.Name, publisher)
			case replicator.Forbidden:
				f.Code, f.Fix = topic.TroubleRights, incidentFixes[topic.TroubleRights]
				fs.add(f, "topic %s: %s has published without the right to, and its messages are not taken", t.Name, publisher)
			case replicator.Withdrawn:
				f.Code, f.Fix = "rights-withdrawn", "if those messages matter, connect a follower that holds them and may publish there"
				fs.add(f, "topic %s: %s may no longer publish there. Messages of it are on offer, but not from a peer that can vouch for their age, so they are not taken", t.Name, publisher)
			case replicator.Unvouched:
				f.About = t.Name + " " + d.Via.String()
				f.Code, f.Fix = "uninvited-publisher", "if the publisher was a member before the present invites, put its ID in --allow; otherwise check the node that offers them"
				fs.add(f, "topic %s: %s offers messages from %s, for which no invite vouches, so they are not taken", t.Name, facts.nameOf(d.Via), publisher)
			}
		}
		for _, at := range t.Forks {
			fs.add(Finding{
				Code: "forked-stream", About: fmt.Sprint(t.Name, at.ID), Fault: true,
				Fix: "ban that node, with --purge; if it was copied or resumed from a snapshot while it ran, restart it instead",
			}, "topic %s: %s has signed two different batches with one number, at or before %d of epoch %016x, so its followers hold different messages. No more of that epoch is taken",
				t.Name, facts.nameOf(at.Publisher), at.Seq, at.Epoch)
		}
	}
}

// rules tells of settings that do not have their way.
func (fs *findings) rules(facts Facts) {
	for _, name := range slices.Sorted(maps.Keys(facts.Validators)) {
		fs.add(Finding{Code: "validator-down", About: name, Fault: true, Passing: true, Fix: "start or mend the validator, or take it out of the topic's rule and reload"},
			"topic %s is waiting for its validator: %v", name, facts.Validators[name])
	}
	var logs int64
	for _, t := range facts.Topics {
		logs += t.Bytes
	}
	if use := facts.Disk; use.Cap > 0 && (logs+use.Other+use.Documents > use.Cap || use.Other > use.Cap/2) {
		const mib = 1 << 20
		fs.add(Finding{Code: "disk-cap", Fault: true, Passing: true, Fix: "raise --max-disk-bytes, remove documents, delete shared values, or unfollow topics"},
			"the data folder's cap of %.1f MiB is too small: the logs take %.1f MiB, and documents, values and other files, which never make way, take %.1f MiB",
			float64(use.Cap)/mib, float64(logs)/mib, float64(use.Other+use.Documents)/mib)
	}
	if count := len(facts.Topics); count > topic.MaxTopics {
		fs.add(Finding{Code: TooManyTopics, About: "followed", Fault: true, Fix: incidentFixes[TooManyTopics]},
			"this node follows %d topics, and the limit is %d. It takes up no more, and the other members are not told of them all", count, topic.MaxTopics)
	}
	if len(facts.NeedsRestart) > 0 {
		fs.add(Finding{Code: "restart-needed", Logged: true, Fix: "restart the node, or put those settings back and reload"},
			"the last reload had changes that need a restart: %s", strings.Join(facts.NeedsRestart, ", "))
	}
}
