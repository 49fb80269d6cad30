//go:build mutants

// Package mutants tests the simulator. It puts known faults into the real code, one
// at a time, and requires that the simulator's ordinary storms find each by
// themselves. The product has no switch for them: they are compiled in by an overlay.
package mutants

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

type mutant struct {
	name     string
	file     string // under internal
	old, new string
	finding  string // a pattern for what the simulator says
	// firstSeed saves minutes on a fault that few storms show. Any seed from there on may find it.
	firstSeed int
}

var mutants = []mutant{
	{
		name: "a holder that stalls is no longer believed",
		file: "topics/replicator/gap.go",
		old:  "	if !r.isAhead(c) || p.spent || !r.takes(c) {\n		return 0\n",
		new:  "	if !r.isAhead(c) || p.spent || !r.takes(c) || c.failures >= 4 && c.Holds(r.Ledger.Last(c.ID)+1) {\n		return 0\n",

		finding: "is ready with lag 0, and lacks|gave up .* holds",
	},
	{
		name: "a gap does not wait for a holder that stalls",
		file: "topics/replicator/plan.go",
		old:  "		if c.Holds(next) {\n",
		new:  "		if c.failures >= 3 && c.direct() {\n			c.Holes = c.Holes.With(stream.Range{First: next, Last: c.Last})\n		}\n		if c.Holds(next) {\n",

		finding: "gave up .* holds",
	},
	{
		name: "a failed fsync is forgotten",
		file: "topics/store/flush.go",
		old:  "job.rewrite = job.rewrite || lostWrites",
		new:  "",

		finding:   "confirmed as synced|a gap with no numbers",
		firstSeed: 570,
	},
	{
		name: "a folder is not synced",
		file: "topics/store/append.go",
		old:  "s.flushing.dirDirty = true",
		new:  "",

		finding: "confirmed as synced|the cursor is not usable",
	},
	{
		name: "messages that a publisher lost come back with no mark",
		file: "topics/stream/ledger.go",
		old:  "s.lateFrom = r.First",
		new:  "",

		finding: "not marked late",
	},
	{
		name: "a cursor is only an offset after a power cut",
		file: "topics/store/cursor.go",
		old:  "c.Tag == before.Tag ||",
		new:  "IsSelfDescribing(c.Tag) || c.Tag == before.Tag ||",

		finding: "twice|straight after",
	},
	{
		name: "a lost entry is taken again as new",
		file: "topics/store/open.go",
		old:  "o.survey.expect(at.ID, at.Seq)",
		new:  "_ = at",

		finding: "twice|gave up|straight after",
	},
	{
		name: "a write that has lost gets no grave",
		file: "directory/values.go",
		old:  "		d.noteLoser(old, r)\n",
		new:  "",

		finding: "came back|is back",
	},
	{
		name: "a write after one from a clock that is ahead has its own time",
		file: "directory/record/stamp.go",
		old:  "Version{v.Generation + 1, at}",
		new:  "Version{v.Generation, at}",

		finding: "came back|is back|after the write of|has the records|lists|keeps writing",
	},
	{
		name: "a member that was removed while cut off does not say that it is there",
		file: "directory/members.go",
		old:  "		s.member.contest(d.monitor.Now())\n",
		new:  "",

		finding: "lists",
	},
}

func TestTheSimulatorFindsEachFault(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(Root(), "internal", m.file)
			source := string(Must(os.ReadFile(path)))
			if strings.Count(source, m.old) != 1 {
				t.Fatalf("%s has changed; find the new place of:\n%s", m.file, m.old)
			}
			replace := map[string]string{path: File(t, strings.Replace(source, m.old, m.new, 1))}
			overlay := File(t, string(Must(json.Marshal(map[string]any{"Replace": replace}))))

			storms := "TestStorms"
			if strings.HasPrefix(m.file, "directory/") {
				storms = "TestDirectoryStorms"
			}
			simulator := Cmd("go", "test", "-C", Root(), "-overlay", overlay, "./test/sim", "-run", storms)
			out := simulator.With("-seed", strconv.Itoa(max(m.firstSeed, 1)), "-seeds", "1000").Fails(t, 1)
			found := regexp.MustCompile(`seed \d+: [^;]*(` + m.finding + `)[^;]*`).FindString(out)
			if found == "" {
				t.Fatalf("it should find %q:\n%s", m.finding, out)
			}
			t.Log(found)
		})
	}
}
