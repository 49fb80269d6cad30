//go:build unix

package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

// diagnoses waits until `muster doctor` exits 1 and says every part.
func diagnoses(t *testing.T, n *rig.Node, parts ...string) (out string) {
	t.Helper()
	Eventually(t, func() error {
		p := n.Do("doctor").Start(t)
		code := p.Code()
		out = p.Out.String()
		return Expect(code == 1 && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(out, part) }), "%s", out)
	})
	return out
}

func TestABadSettingExits2AndWritesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	run := rig.Muster("run", "--data-dir", dir, "--listen", "127.0.0.1:0", "--api", "off")
	run.Fails(t, 2, "--secret-file", "--allow", "--open")
	for _, c := range [][]string{
		{"--seed", "/dns4/peer/udp/4001/quic", "/dns4/peer/udp/4001/quic-v1"},
		{"--seed", "peer:99999", "port"},
		{"--listen", "nowhere at all", "nowhere"},
		{"--retain-for", "soon", "soon"},
		{"--max-message-bytes", "17MiB", "16"},
		{"--topic", "../x", "letters"},
		{"--allow", "bob", "muster id"},
		{"--service", "price", "NAME=URL"},
		{"--secret-file", File(t, "short"), "16"},
		{"--secret-file", dir + "-none", dir + "-none"},
		{"--key-file", File(t, "not a key"), "key"},
		{"--log-format", "xml", "text or json"},
		{"--sead", "peer", "did you mean --seed"},
	} {
		run.With("--open", c[0], c[1]).Fails(t, 2, c[0], c[2])
	}
	run.With("--config", File(t, "open: true\nretain_four: 2h\n")).Fails(t, 2, "line 2", "retain-for")
	for _, flag := range []string{"--secret-file", "--api-token-file", "--key-file"} {
		for _, pasted := range []string{"hunter2", "hunter2/a+b=", "/hunter2", "a.hunter2.b", "hunter2" + strings.Repeat("x", 300)} {
			Lacks(t, run.With("--open", flag, pasted).Fails(t, 2, flag, "the path of a file"), "hunter2")
		}
	}
	for _, services := range []string{"http://me:hunter2@h", "a=http://h,a=http://me:hunter2@h"} {
		Lacks(t, run.With("--open", "--service", services).Fails(t, 2, "--service"), "hunter2")
	}
	Equal(t, json.Valid([]byte(run.With("--retain-for", "soon", "--log-format", "json").Fails(t, 2, "soon"))), true)
	run.Env = []string{"MUSTER_SECRET=" + rig.Secret}
	Lacks(t, run.Fails(t, 2, "did you mean MUSTER_SECRET_FILE"), rig.Secret)
	run.Env = []string{"MUSTER_OPEN=1", "MUSTER_MIN_PEERS=many"}
	run.Fails(t, 2, "MUSTER_MIN_PEERS")
	_, err := os.Stat(dir)
	Is(t, err, os.ErrNotExist)
}

func TestKeysAndTheDataFolder(t *testing.T) {
	key := filepath.Join(t.TempDir(), "key")
	id := rig.Muster("keygen", key).Run(t)
	rig.Muster("keygen", key).Fails(t, 1, "never overwritten")
	Equal(t, rig.New(t, "given", "--key-file", key).Up().Do("id").Run(t), id)

	n := rig.New(t, "made").Up()
	made := filepath.Join(n.Dir, "key")
	Equal(t, Must(os.Stat(made)).Mode(), 0o600)
	Equal(t, rig.Muster("id", "--data-dir", n.Dir).Run(t), n.Status().ID.String())
	again := rig.Muster("run", "--open", "--data-dir", n.Dir, "--listen", "127.0.0.1:0", "--api", "off")
	again.Fails(t, 1, "data folder")
	n.Do("healthcheck").Run(t)

	newer := t.TempDir()
	Check(t, os.WriteFile(filepath.Join(newer, "format.json"), []byte(`{"version":2}`), 0o600))
	rig.Muster("id", "--data-dir", newer).Fails(t, 1, "newer version")
	Equal(t, len(Must(os.ReadDir(newer))), 1)

	Check(t, n.Stop())
	Check(t, os.WriteFile(made, []byte("damaged"), 0o600))
	again.Fails(t, 1, made)
	Equal(t, string(Must(os.ReadFile(made))), "damaged")
	for _, command := range []string{"status", "peers", "doctor", "healthcheck"} {
		n.Do(command).Fails(t, 1, "no node answers", "muster run")
	}
}

func TestDoctorTellsCausesApart(t *testing.T) {
	member, dns := rig.New(t, "member").Up(), rig.DNS(t)
	Check(t, dns.Set("self.test", "127.0.0.1"))
	self, key := rig.FreeAddress(), filepath.Join(member.Dir, "key")
	for code, args := range map[string][]string{
		"seed-unresolved":       {"--seed", "nothing.test"},
		"seed-only-self":        {"--listen", self, "--seed", strings.Replace(self, "127.0.0.1", "self.test", 1)},
		"port-closed":           {"--seed", rig.FreeAddress()},
		"wrong-secret":          {"--seed", member.Listen, "--secret-file", File(t, "the secret of another")},
		"wrong-cluster":         {"--seed", member.Listen, "--cluster", "other"},
		"unexpected-id":         {"--seed", member.Listen, "--trust", ID("another").String()},
		"duplicate-key":         {"--seed", member.Listen, "--key-file", key},
		"advertise-unreachable": {"--seed", member.Listen, "--advertise", rig.FreeAddress()},
	} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			n := rig.New(t, code, append(args, "--dns-server", dns.Addr())...).Up()
			diagnoses(t, n, code, "fix")
			for _, w := range n.Status().Warnings {
				Equal(t, w.Code, code)
			}
		})
	}
}

func TestTablesShowAPeersWordsAsText(t *testing.T) {
	a := rig.New(t, "a").Up()
	b := rig.New(t, "\x1b[2J<b>\u202e", "--seed", a.Listen, "--topic", "t").Up()
	rig.Whole(t, a, b)
	Contains(t, a.Do("peers").Run(t), "connected", "loopback", "in use", b.Status().ID.String(), "[2J<b>")
	Contains(t, b.Do("status").Run(t), "ready", "Seed "+a.Listen, "LAG")
	Lacks(t, a.Do("peers").Run(t)+b.Do("status").Run(t)+b.Do("doctor").Run(t)+a.Log(), "\x1b", "\u202e")
	Equal(t, json.Valid([]byte(a.Do("peers", "--json").Run(t))), true)
}

func TestRequestsConnectAndForget(t *testing.T) {
	program := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/price" {
			http.Error(w, "out of order", http.StatusInternalServerError)
		}
		_, _ = io.WriteString(w, string(Must(io.ReadAll(r.Body)))+" for "+r.Header.Get("Muster-From"))
	}))
	defer program.Close()
	a, b := rig.New(t, "a").Up(), rig.New(t, "b", "--service", "price="+program.URL+"/price", "--service", "broken="+program.URL).Up()
	a.Do("connect", ID("another").String(), b.Listen).Fails(t, 1, "not one of the wanted IDs", b.Status().ID.String())
	Contains(t, a.Do("connect", b.Status().ID.String(), b.Listen).Run(t), "connected")
	Equal(t, a.Do("request", "b", "price", "tea").Run(t), "tea for "+a.Status().ID.String())
	a.Do("request", "b", "broken", "x").Fails(t, 1, "500", "out of order")
	a.Do("request", "b", "nothing", "x").Fails(t, 1, "nothing")
	a.Do("request", "c", "ping", "x").Fails(t, 1, "no such node")

	Check(t, b.Stop())
	Eventually(t, func() error { return Expect(strings.Contains(a.Do("peers").Run(t), "left"), "b has not left") })
	a.Do("forget", "b").Run(t)
	Equal(t, a.Do("peers", "--json").Run(t), `{"peers":[]}`)
}

func TestUsualMistakesAreNamed(t *testing.T) {
	n := rig.New(t, "a").Up()
	n.Do("pub", "alone", "--acks", "1", "--timeout", "10ms").Fed("1\n2\n3\n").Fails(t, 1, "after publishing 3 lines")
	n.Do("unfollow", "alone").Run(t)
	Equal(t, len(n.Status().Topics), 0)
	n.Do("connect", n.API.Address).Fails(t, 1, "--listen port")
	Contains(t, rig.Muster("publish").Start(t).Exits(t, 2), "pub\n")
	keyless := rig.New(t, "b", "--seed", n.Listen, "--allow", n.Status().ID.String())
	keyless.Env = nil
	diagnoses(t, keyless.Up(), "not-allowed", "no secret")
}

func TestATokenFileAsWindowsSavesIt(t *testing.T) {
	token := File(t, "\ufeffthe-token \r\n\r\n")
	n := rig.New(t, "a", "--api-token-file", token).Up()
	n.Do("status").Fails(t, 1, "--api-token-file")
	Lacks(t, n.Do("status", "--api-token-file", File(t, "the-token")).Run(t)+n.Log(), "the-token")
}

func TestBenchCleansUpAfterItself(t *testing.T) {
	nodes := rig.Cluster(t, 3)
	Contains(t, nodes[0].Do("bench", "--messages", "5000", "--json").Run(t), `"followers":2`, `"lost":0`)
	for _, n := range nodes {
		Equal(t, len(n.Status().Topics), 0)
		logs, _ := os.ReadDir(filepath.Join(n.Dir, "topics"))
		Equal(t, len(logs), 0)
	}
}
