package diagnose

import (
	"fmt"

	"github.com/muster/muster/internal/documents/keeper"
)

func (fs *findings) documents(facts Facts) {
	report := func(f Finding, s keeper.Shortage) {
		if s.Count == 0 {
			return
		}
		others := ""
		if s.Count > 1 {
			others = fmt.Sprintf(". `muster doc ls` shows %d more like it", s.Count-1)
		}
		f.Passing = true
		fs.add(f, "the document %s has too few copies, %d of %d: %s%s", s.Hash, s.Live, s.Wanted, s.Why, others)
	}
	const lostFix = "bring a holder back, or put the document again; the member that put it can remove it"
	// A fault is only for the nodes that it concerns, or any member could give all the others one.
	report(Finding{Code: "document-lost", About: "own", Fault: true, Fix: lostFix}, facts.Documents.OwnLost)
	report(Finding{Code: "document-lost", Fix: lostFix}, facts.Documents.Lost)
	report(Finding{Code: "document-copies", Fix: "bring the holder back, start a member that may have the document, or make room on one"}, facts.Documents.Short)
}
