//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

// prints waits until a command succeeds and prints every part.
func prints(t *testing.T, command Command, parts ...string) {
	t.Helper()
	for _, part := range parts {
		Eventually(t, func() error {
			out, err := command.Try(t)
			return Expect(err == nil && strings.Contains(out, part), "%q is missing from %s %v", part, out, err)
		})
	}
}

func TestMembersTagsAndCallsOnTheCommandLine(t *testing.T) {
	t.Parallel()
	program := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "42\x1b[2J") }))
	defer program.Close()
	a := rig.New(t, "a", "--topic", "jobs.*", "--service", "price=http://"+rig.FreeAddress()).Up()
	config := File(t, "tags:\n  role: api\n  zone: eu, west\n  gpu: ''\n")
	b := rig.New(t, "b", "--seed", a.Listen, "--config", config, "--topic", "jobs.1", "--service", "price="+program.URL).Up()
	prints(t, a.Do("members", "--tag", "role=api"), "gpu=,role=api,zone=eu, west", "price", "jobs.1")
	prints(t, a.Do("topics"), "jobs.1  2          a,b")

	Equal(t, a.Do("call", "price", "--tag", "role=api").Run(t), "42\x1b[2J")
	all := a.Do("call", "price", "--all").Start(t)
	Lacks(t, all.Exits(t, 1), "\x1b")
	Contains(t, all.Exits(t, 1), "did not answer", "42", "1 of 2 members")
	a.Do("call", "cost").Fails(t, 1, "no such service")

	b.Do("tag", "set", "role=db").Run(t)
	b.Do("tag", "rm", "zone").Run(t)
	prints(t, a.Do("members", "--json"), `"tags":{"gpu":"","role":"db"}`)
	b.Do("tag", "set", "role").Fails(t, 2, "KEY=VALUE")
	b.Do("tag", "put", "role=x").Fails(t, 2, "set, rm")
	rig.Muster("run", "--open", "--tag", "role").Fails(t, 2, "--tag", "KEY=VALUE")
	rig.Muster("run", "--open", "--tag", "role=a,role=b").Fails(t, 2, "--tag", "twice")

	a.Do("forget", "--everywhere", "b").Fails(t, 1, "stop it first")
	b.Kill()
	prints(t, a.Do("members", "--tag", "role=db"), "failed")
	a.Do("forget", "--everywhere", "b").Run(t)
	Equal(t, a.Do("members", "--tag", "role=db").Run(t), "No member matches.")
}

func TestAWatchGoesOnWithWhatChangedWhileItsNodeWasDown(t *testing.T) {
	t.Parallel()
	nodes := rig.Cluster(t, 2)
	a, b := nodes[0], nodes[1]
	a.Do("value", "set", "c/same", "1").Run(t)
	a.Do("value", "set", "c/deleted", "--ttl", "1h").Fed("two\nlines\n").Run(t)
	prints(t, b.Do("value", "get", "c/deleted"), "two\nlines")
	prints(t, b.Do("value", "ls", "c/"), "c/same", "in 60m")
	watch := b.Do("value", "watch", "c/").Start(t)
	watch.Out.Await(t, "c/same = 1")

	b.Kill()
	a.Do("value", "rm", "c/deleted").Run(t)
	a.Do("value", "set", "c/../new", "2").Run(t)
	b.Up()
	watch.Out.Await(t, "c/deleted is deleted", "c/../new = 2")
	Equal(t, strings.Count(watch.Out.String(), "c/same"), 1)
	b.Do("value", "get", "c/deleted").Fails(t, 1, "no value")
	Contains(t, b.Do("value", "get", "c/same", "--json").Run(t), `{"key":"c/same","data":"MQ==","from":"12D3`)
}
