package diagnose

// readerWarnAt is the part of the retention that a reader may use up before there is a warning.
const readerWarnAt = 0.5

func (fs *findings) readers(facts Facts) {
	if facts.ReadersErr != nil {
		fs.add(Finding{Code: "readers-unsaved", Fault: true, Fix: "check the disk and its free space"}, "%v", facts.ReadersErr)
	}
	const fix = "start its program or make that faster, raise the topic's retention, or remove the reader with `muster readers rm`"
	for _, r := range facts.Readers {
		about := r.Name + " " + r.Topic
		switch {
		case r.Foreign:
			fs.add(Finding{Code: "reader-lost", About: about, Fault: true, Passing: true, Fix: "`muster readers set` starts it again from the oldest message"},
				"the place of reader %s is in a log of topic %s that this node no longer has", r.Name, r.Topic)
		case r.Overtaken > 0:
			fs.add(Finding{Code: "reader-overtaken", About: about, Fault: true, Fix: fix},
				"retention has dropped %d messages of topic %s before reader %s got to them", r.Overtaken, r.Topic, r.Name)
		case r.RetentionUsed >= readerWarnAt:
			fs.add(Finding{Code: "reader-behind", About: about, Fix: fix},
				"reader %s has a lag of %d in topic %s, and its next message has used %.0f%% of its retention", r.Name, r.Unread, r.Topic, 100*r.RetentionUsed)
		}
	}
}
