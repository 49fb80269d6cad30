//go:build unix

package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

func newAuthority(t testing.TB) (keyFile, id string) {
	keyFile = filepath.Join(t.TempDir(), "authority.key")
	return keyFile, rig.Muster("keygen", keyFile).Run(t)
}

// invited returns a node that has an invite with these terms, and no secret.
func invited(t testing.TB, name, authority string, terms ...string) *rig.Node {
	invite := rig.Muster("invite", "--authority-key", authority).With(terms...).Run(t)
	n := rig.New(t, name)
	n.Env = []string{"MUSTER_INVITE_FILE=" + File(t, "# for "+name+"\r\n"+invite[:76]+"\r\n"+invite[76:]+"\r\n")}
	return n
}

func TestInvitesRightsAndBansFromTheCommandLine(t *testing.T) {
	authority, authorityID := newAuthority(t)
	a := invited(t, "a", authority, "--cluster", "committee").Up()
	b := invited(t, "b", authority, "--cluster", "committee", "--seed", a.Listen).Up()
	worker := invited(t, "worker", authority, "--cluster", "committee", "--seed", a.Listen, "--publish", "results", "--read", "jobs.*").Up()
	rig.Whole(t, a, b, worker)

	worker.Do("pub", "results", "done").Run(t)
	Equal(t, b.Do("sub", "results", "-n", "1").Run(t), "done")
	worker.Do("sub", "results").Fails(t, 1, "not permitted", "jobs.*")
	worker.Do("pub", "jobs.1", "x").Fails(t, 1, "not permitted")

	b.Do("ban", "worker").Fails(t, 1, "--authority-key")
	other, _ := newAuthority(t)
	b.Do("ban", "worker", "--authority-key", other).Fails(t, 1, "not an authority", authorityID)
	b.Do("unban", "worker", "--authority-key", authority).Fails(t, 1, "is not banned")
	Contains(t, b.Do("ban", "worker", "--authority-key", authority, "--purge").Run(t), "banned worker")
	rig.Whole(t, a, b)
	Contains(t, a.Do("bans").Run(t), "worker", "hidden", authorityID)
	diagnoses(t, worker, "banned")

	t.Log("an order can be signed where there is no node")
	order := rig.Muster("unban", worker.Status().ID.String(), "--sign-only", "--cluster", "committee", "--authority-key", authority).Run(t)
	a.Do("unban", "worker", "--order", order).Run(t)
	rig.Whole(t, a, b, worker)

	t.Log("a node starts again with no invite, and has kept the record")
	Check(t, worker.Stop())
	worker.Env = nil
	rig.Whole(t, a, b, worker.Up())
	Contains(t, worker.Do("audit").Run(t), "join", "ban", "unban", "publish=results read=jobs.*", authorityID)
}

func TestAnInviteInTheWrongPlaceIsNeverShown(t *testing.T) {
	authority, id := newAuthority(t)
	invite := rig.Muster("invite", "--authority-key", authority).Run(t)
	run := rig.Muster("run", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0", "--api", "off")
	for _, args := range [][]string{
		{"--invite-file", invite}, {"--invite-file", File(t, invite[:len(invite)-20])}, {"--invite-file", File(t, invite+"\n"+invite)},
		{"--invite", invite}, {"--invite=" + invite}, {invite}, {"--secret-file", File(t, invite)}, {"--open", "--seed", invite},
		{"--open", "--authority", invite}, {"--open", "--topic", invite}, {"--config", File(t, invite)}, {"--config", File(t, "invite: "+invite)},
		{"--config", invite}, {"--open", "--topic-rule", invite}, {"--open", "--cluster", invite},
	} {
		Lacks(t, run.With(args...).Fails(t, 2), invite[20:50], invite[len(invite)-200:len(invite)-170])
	}
	run.With("--authority", id).Fails(t, 2, "every node needs its own")
	rig.Muster("invite").Fails(t, 2, "muster keygen")
	rig.Muster("invite", "--authority-key", authority, "--read", "").Fails(t, 2, "name no topic")
}

func TestAReloadReadsTheFilesAgain(t *testing.T) {
	tokens, config := File(t, "old-token"), File(t, "tags: {role: old}")
	write := func(path, content string) { Check(t, os.WriteFile(path, []byte(content), 0o600)) }
	a := rig.New(t, "a", "--config", config, "--api-token-file", tokens)
	a.API.Token = "old-token"
	b := rig.New(t, "b", "--seed", a.Listen)
	rig.Whole(t, a.Up(), b.Up())
	reload := a.Do("reload", "--api-token-file", File(t, "old-token"))
	Equal(t, reload.Run(t), "nothing has changed")

	t.Log("a bad file changes nothing")
	write(tokens, "new-token")
	write(config, "tags: {role: new}\nretain-for: soon")
	reload.Fails(t, 2, "nothing was changed", "line 2", "soon")
	Contains(t, b.Do("members").Run(t), "role=old")

	write(config, "tags: {role: new}\ntopics: [t]\nlog-level: error\nlog-format: json\nrelay: true\nname: is beaten by the flag")
	Equal(t, reload.Run(t), "changed: api-token-file, log-level, tag, topic\nneeds a restart: log-format, relay")
	reload.Fails(t, 1, "token is wrong")
	a.API.Token = "new-token"
	Eventually(t, func() error {
		return Expect(strings.Contains(b.Do("members").Run(t), "role=new"), "the tag is the old one")
	})

	t.Log("SIGHUP does the same, and closes a link that is no longer admitted")
	write(a.SecretFile, "the next secret, which only a has")
	Check(t, a.Signal(syscall.SIGHUP))
	diagnoses(t, b, "did not accept our secret")
	Lacks(t, a.Log(), "peer lost")
}

func TestAValidatorAtAURLAndAQuota(t *testing.T) {
	var down atomic.Bool
	validator := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch body := string(Must(io.ReadAll(r.Body))); {
		case down.Load():
			w.WriteHeader(http.StatusBadGateway)
		case body == "bad":
			http.Error(w, "it is not JSON", http.StatusUnprocessableEntity)
		}
	}))
	defer validator.Close()
	a := rig.New(t, "a", "--topic", "jobs.1", "--topic-rule", "jobs.*:validator="+validator.URL+",publisher-bytes=4KiB").Up()
	b := rig.New(t, "b", "--seed", a.Listen).Up()
	rig.Whole(t, a, b)
	a.Do("pub", "jobs.1", "bad").Fails(t, 1, "it is not JSON")
	a.Do("pub", "jobs.1", strings.Repeat("x", 5000)).Fails(t, 1, "quota")

	down.Store(true)
	b.Do("pub", "jobs.1").Fed("1\nbad\n2\n").Run(t)
	diagnoses(t, a, "waiting for its validator", "502")
	down.Store(false)
	Equal(t, slices.Equal(strings.Fields(a.Do("sub", "jobs.1", "-n", "2").Run(t)), []string{"1", "2"}), true)
}
