package diagnose

import (
	"fmt"
	"time"

	"github.com/muster/muster/internal/directory"
	"github.com/muster/muster/internal/topics/replicator"
)

func (fs *findings) directory(facts Facts) {
	const about = "the directory" // no topic has that name
	if err := facts.Directory.DiskErr; err != nil {
		fs.add(failing(about, err), "the file of members and values cannot be used: %v", err)
	}
	if waited := facts.Directory.DiskWaiting; waited >= replicator.StallAfter {
		fs.add(stalledDisk(about), "the file of members and values has been waiting for the disk for %s", waited.Round(time.Second))
	}
	if facts.Directory.Unrepaired {
		fs.add(Finding{
			Code: directory.TroubleDamage, Fault: true,
			Fix: "connect this node to a member, which repairs them; if there is none, set the values again and restart it",
		}, "the file of members and values was damaged, so values may be missing or out of date, and deleted ones may be back")
	}

	for _, c := range facts.CutOff {
		others := ""
		if c.Others > 0 {
			others = fmt.Sprintf(", or with %d more", c.Others)
		}
		fs.add(Finding{
			Code: "topic-cut-off", About: c.Topic, Fault: true,
			Fix: "open the firewall between the two, have a member that reaches both follow the topic, or run such a member with --relay",
		}, "topic %s: this node has no way to exchange messages with its live follower %q (%s)%s", c.Topic, c.Follower.Name, c.Follower.ID, others)
	}
}
