//go:build swarm && linux

package swarm

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster/muster/internal/client"
	. "github.com/muster/muster/internal/testkit"
)

func (c cluster) testEveryday(t *testing.T) {
	Long(t)
	variables := func() string {
		return c.docker("service", "inspect", "--format", "{{.Spec.TaskTemplate.ContainerSpec.Env}}", "day_node2").Run(t)
	}
	const own = "the-token-that-the-operator-chose"
	out := c.muster("deploy", "day", "--image", base, "--nodes", "2", "--topic", "t", "--env", "MUSTER_RETAIN_FOR=2h",
		"--api-port", "14080", "--api-token-file", File(t, own+"\r\n")).Start(t).Exits(t, 0)
	defer c.remove(t, "day")
	Contains(t, out, "day_node2: the API and the page are at http://host2:14080/")
	fromLaptop := func(token string) error {
		api := client.New(c.engines[1].address+":14080", token)
		api.Transport.DialContext = c.site.Dial
		defer api.Transport.CloseIdleConnections()
		_, err := api.Get(Context(t), "/v1/status")
		return err
	}
	Check(t, fromLaptop(own))
	Equal(t, fromLaptop("another") == nil, false)

	t.Log("set changes one variable, and keeps the rest")
	had := variables()
	set := c.muster("set", "day", "MUSTER_LOG_LEVEL=warn", "--unset", "MUSTER_RETAIN_FOR")
	Contains(t, set.Start(t).Exits(t, 0), "adds MUSTER_LOG_LEVEL", "takes away MUSTER_RETAIN_FOR")
	Equal(t, strings.Replace(variables(), " MUSTER_LOG_LEVEL=warn", "", 1), strings.Replace(had, " MUSTER_RETAIN_FOR=2h", "", 1))
	Check(t, fromLaptop(own))
	Contains(t, set.Start(t).Exits(t, 0), "already")
	had = variables()
	c.muster("set", "day", "MUSTER_SECRET_FILE=/nothing").Fails(t, 1, "| muster: --secret-file", "rolled back")
	Equal(t, variables(), had)

	t.Log("deploy with one flag keeps the count and the image, and says what it takes away")
	out = c.muster("deploy", "day", "--env", "MUSTER_GAP_AFTER=20s").Start(t).Exits(t, 0)
	Contains(t, out, "adds MUSTER_GAP_AFTER", "takes away MUSTER_LOG_LEVEL, MUSTER_TOPICS", "takes away the port 14080", "each of its 2 nodes")

	t.Log("one node runs the operator's own image")
	c.derive(t, "operator/own:v1", "FROM "+base+"\nLABEL own=1\n")
	c.muster("upgrade", "day", "--service", "node1", "--image", "operator/own:v1").Run(t)
	c.muster("upgrade", "day", "--image", base).Fails(t, 1, "--service node1: operator/own:v1", "Nothing was changed")

	t.Log("logs ends with its reader, and the check fails with a node")
	c.run("sh", "-c", `"$0" swarm logs day --follow | head -n 1`, Binary("muster")).Run(t)
	c.muster("status", "day", "--check").Run(t)
	c.docker("service", "update", "--detach", "--constraint-add", "node.labels.no==such", "day_node2").Run(t)
	Eventually(t, func() error { return Expect(!c.status(t, "day")[1].Ready, "it is still ready") })
	c.muster("status", "day", "--check").Fails(t, 1, "the cluster is not whole")
}

// electingManager returns a way to the manager on which, after each update of a service, it has no
// leader for some time. Every other update is carried out, and only its answer is lost.
func (c cluster) electingManager(t *testing.T, outage time.Duration) *engine {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "docker"})
	proxy.FlushInterval = -1
	proxy.Transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", c.socket)
	}}
	var leaderAt, updates atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isUpdate := strings.Contains(r.URL.Path, "/services/") && strings.HasSuffix(r.URL.Path, "/update")
		switch {
		case time.Now().UnixNano() < leaderAt.Load():
		case isUpdate && updates.Add(1)%2 == 1:
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			leaderAt.Store(time.Now().Add(outage).UnixNano())
		default:
			proxy.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		http.Error(w, `{"message": "rpc error: code = Unknown desc = The swarm does not have a leader."}`, http.StatusInternalServerError)
	}))
	t.Cleanup(server.Close)
	return c.withEnv("DOCKER_HOST=tcp://" + server.Listener.Addr().String())
}

func (c cluster) testManager(t *testing.T) {
	Long(t)
	const tag = "muster:managed"
	c.muster("deploy", "lead", "--image", base, "--nodes", "2").Run(t)
	defer c.remove(t, "lead")

	t.Log("elections that are longer than the lock's life")
	good := c.release(t, tag, "LABEL release=e1")
	out := c.electingManager(t, 9*time.Second).muster("upgrade", "lead", "--service", "node1", "--image", tag).Start(t).Exits(t, 0)
	Contains(t, out, "waiting for the manager", "does not have a leader", "the manager answers again")
	Equal(t, c.status(t, "lead")[0].Image, good)

	t.Log("over ssh")
	dir := t.TempDir()
	script := "#!/bin/sh\necho >>" + dir + "/logins\nDOCKER_HOST=unix://" + c.socket + " exec docker system dial-stdio\n"
	Check(t, os.WriteFile(dir+"/ssh", []byte(script), 0o700))
	remote := c.withEnv("DOCKER_HOST=ssh://operator@manager", "PATH="+dir+":"+c.programs+"/usr/bin:/usr/bin:/bin")
	remote.muster("upgrade", "lead", "--image", tag).Run(t)
	logins := len(Must(os.ReadFile(dir + "/logins")))
	t.Logf("%d ssh processes", logins)
	Check(t, Expect(logins <= 8, "it started ssh %d times", logins))
	Equal(t, c.status(t, "lead")[1].Image, good)

	t.Log("a rollback through elections")
	c.release(t, tag, crashes)
	c.electingManager(t, time.Second).muster("upgrade", "lead", "--image", tag).Fails(t, 1, "the new task ended", "rolled back, and the cluster is whole")
}

// testLongLog has a program with a node in it, which buries the node's state under 60 MB of its own lines.
func (c cluster) testLongLog(t *testing.T) {
	Long(t)
	const chatter = `/muster run & /muster healthcheck --ready --wait 1m; /busybox sleep 2; /busybox yes $(/busybox seq -s, 80) | /busybox head -c 60000000; echo; echo all said; wait`
	c.derive(t, "muster:chatty", "FROM "+base+"\nCOPY busybox /\n"+`ENTRYPOINT ["/busybox", "sh", "-c", "`+chatter+`"]`, "/bin/busybox")
	c.muster("deploy", "chat", "--image", "muster:chatty", "--nodes", "1", "--constraint", "node.role==manager").Run(t)
	defer c.remove(t, "chat")
	Within(t, slow, func() error {
		last := c.muster("logs", "chat", "--tail", "2").Run(t)
		return Expect(strings.Contains(last, "all said"), "%s", last)
	})
	start := time.Now()
	c.muster("status", "chat", "--check").Run(t)
	t.Logf("found the state in %s", time.Since(start).Round(100*time.Millisecond))
}
