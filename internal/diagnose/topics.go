package diagnose

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/topics/replicator"
	"github.com/muster/muster/internal/topics/stream"
)

func (fs *findings) storage(facts Facts) {
	const mib = 1 << 20
	free := facts.FreeBytes
	if facts.TotalBytes > 0 && (free < 16*mib || free < facts.TotalBytes/10 && free < 1024*mib) {
		fs.add(Finding{Code: "disk-nearly-full", Fault: true, Fix: "free some space, or lower --retain-bytes, which applies to each topic"},
			"the disk of the data folder %s is nearly full: %.1f MiB of %d MiB are free", facts.DataDir, float64(free)/mib, facts.TotalBytes/mib)
	}
	if facts.BookErr != nil {
		fs.add(failing("", facts.BookErr), "the address book cannot be saved: %v", facts.BookErr)
	}
	for _, err := range facts.UnknownFolders {
		fs.add(Finding{
			Code: "log-unreadable", About: err.Error(), Fault: true,
			Fix: "mend the disk; follow the topic again by its name, which opens the log; or remove the folder",
		}, "a topic is not followed, since its log cannot be read: %v", err)
	}

	for _, t := range facts.Topics {
		if err := t.Disk.Failing; err != nil {
			fs.add(failing(t.Name, err), "topic %s: %v", t.Name, err)
		}
		if err := t.Disk.SyncFailed; err != nil {
			fs.add(Finding{
				Code: "sync-failed", About: t.Name, Fault: true,
				Fix: "check or replace the disk, and then restart the node, which alone ends this warning",
			}, "topic %s: a flush has failed, so the disk may lose writes in a power cut: %v", t.Name, err)
		}
		if t.Disk.Waiting >= replicator.StallAfter {
			fs.add(stalledDisk(t.Name), "topic %s has been waiting for the disk for %s", t.Name, t.Disk.Waiting.Round(time.Second))
		}
		if t.Full {
			fs.add(Finding{Code: "too-many-streams", About: t.Name, Fault: true, Passing: true, Fix: "lower the retention, and find what keeps restarting or changing its key"},
				"topic %s retains %d streams, and takes no new ones", t.Name, stream.MaxStreams)
		}
	}
}

func stalledDisk(about string) Finding {
	return Finding{Code: "disk-stalled", About: about, Fault: true, Fix: "check the disk, and what else is using it; the node carries on when it answers"}
}

func failing(about string, err error) Finding {
	f := Finding{Code: "storage-failing", About: about, Fault: true}
	f.Fix = "free some space, or mend the disk or the folder's permissions; the node carries on by itself"
	if disk.IsShortOfDescriptors(err) {
		f.Fix = "raise the limit on open files; the node carries on by itself"
	}
	return f
}

// stalls says what each topic is waiting for in vain, and from whom.
func (fs *findings) stalls(facts Facts) {
	for _, t := range facts.Topics {
		for _, s := range t.Stalls {
			f := Finding{Code: "topic-stalled", About: fmt.Sprint(t.Name, " ", s.Cause, " ", s.Peer), Fault: true}
			who, publisher, waited := facts.nameOf(s.Peer), facts.nameOf(s.Publisher), s.For.Round(time.Second)
			switch s.Cause {
			case replicator.Withheld:
				f.Fix = "run muster doctor on that node, and check its disk. Stopping it ends the wait, with a gap for what only it holds"
				fs.add(f, "topic %s is behind: %s says that it holds messages from %s, and has sent none for %s", t.Name, who, publisher, waited)
			case replicator.Unanswered:
				f.Fix = "run muster doctor on that node, and check its disk. No gap is entered until it answers, or stops"
				fs.add(f, "topic %s: %s has not said what it holds for %s", t.Name, who, waited)
			case replicator.Absent:
				f.Fix = "bring the absent members back, or forget them; after --gap-after the messages become a gap"
				fs.add(f, "topic %s is behind: no connected node holds the next messages from %s, and it has waited %s for an absent one", t.Name, publisher, waited)
			case replicator.Local:
				f.Fix = "check this node's disk, and the application's validator"
				fs.add(f, "topic %s is behind: this node has not been able to store messages from %s for %s", t.Name, publisher, waited)
			}
		}
	}
}

func (facts Facts) nameOf(id peer.ID) string {
	if id == facts.Self {
		return fmt.Sprintf("this node (%s)", id)
	}
	if i := slices.IndexFunc(facts.Peers, func(p membership.PeerView) bool { return p.ID == id }); i >= 0 {
		return fmt.Sprintf("%q (%s)", facts.Peers[i].Name, id)
	}
	return id.String()
}

// bareID matches a node ID that no name comes before.
var bareID = regexp.MustCompile(`(^|[^(\w])((?:12D3|16Ui|Qm)\w{40,})`)

// withNames adds the peers' names to a message from a part of the node that knows only IDs.
func (facts Facts) withNames(message string) string {
	return bareID.ReplaceAllStringFunc(message, func(match string) string {
		parts := bareID.FindStringSubmatch(match)
		id, err := peer.Decode(parts[2])
		if err != nil {
			return match
		}
		return parts[1] + facts.nameOf(id)
	})
}
