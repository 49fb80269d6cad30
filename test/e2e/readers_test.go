//go:build unix

package e2e

import (
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

func TestSubWithAReaderPrintsEachMessageOnceAcrossRunsAndRestarts(t *testing.T) {
	t.Parallel()
	a := rig.New(t, "a").Up()
	a.Do("pub", "jobs.1").Fed("1\n2\n3\n").Run(t)
	sub := a.Do("sub", "jobs.*", "--reader", "r")
	Equal(t, sub.With("-n", "1").Run(t), "1")
	Contains(t, strings.Join(strings.Fields(a.Do("readers").Run(t)), " "), "r jobs.1 2 0% used")

	older := sub.Start(t)
	older.Out.Await(t, "3\n")
	a.Kill()
	a.Up().Do("pub", "jobs.2", "4").Run(t)
	older.Out.Await(t, "4\n")
	Eventually(t, func() error {
		list := a.Do("readers", "--json").Run(t)
		return Expect(strings.Count(list, `"lag":0`) == 2, "%s", list)
	})
	Equal(t, sub.With("--until", "end").Run(t), "")
	Contains(t, older.Exits(t, 1), "another has begun to read")
	Equal(t, older.Out.String(), "2\n3\n4\n")

	a.Do("readers", "set", "r", "jobs.2").Run(t)
	Equal(t, sub.With("--until", "end").Run(t), "4")
	a.Do("readers", "rm", "r").Run(t)
	a.Do("readers", "rm", "r").Fails(t, 1, "no reader")
	a.Do("readers", "remove", "r").Fails(t, 2)
	a.Do("sub", "jobs.*").Fails(t, 2, "named reader")
	a.Do("sub", "t", "--since", "yesterday").Fails(t, 2, "such as 5m")
	sub.With("--cursor-file", "f").Fails(t, 2, "give one of them")
}
