//go:build swarm && linux

package swarm

import (
	"fmt"
	"os"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

const (
	registry = "192.168.77.254:5000"
	password = "the-password-of-the-test"
)

// startRegistry starts a registry that asks for a password, and logs the manager's client in.
func (c cluster) startRegistry(t *testing.T, address string) *Process {
	passwords := File(t, Cmd("htpasswd", "-nbB", "-C", "4", "operator", password).Run(t))
	settings := File(t, fmt.Sprintf(`
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %q}}
http: {addr: %q}
auth: {htpasswd: {realm: test, path: %q}}`, t.TempDir(), address, passwords))
	server := c.site.Cmd("docker-registry", "serve", settings).Start(t)
	Eventually(t, func() error {
		_, err := c.docker("login", "--username", "operator", "--password-stdin", address).Fed(password).Try(t)
		return err
	})
	return server
}

// push builds a tag from the base image, and leaves it to the workers to pull it.
func (c cluster) push(t *testing.T, tag, change string) string {
	c.derive(t, tag, "FROM "+base+"\n"+change+"\n")
	c.docker("push", tag).Run(t)
	return tag
}

func (c cluster) testRegistry(t *testing.T) {
	const address = "192.168.77.254:5001"
	const repository = address + "/muster"
	c.engine = c.withEnv("DOCKER_CONFIG=" + t.TempDir())
	Check(t, os.Symlink(Binary("debian13/usr/libexec/docker/cli-plugins"), strings.TrimPrefix(c.env[len(c.env)-1], "DOCKER_CONFIG=")+"/cli-plugins"))
	server := c.startRegistry(t, address)

	old := c.imageID(t, c.push(t, repository+":v1", "LABEL release=r1"))
	c.push(t, repository+":v2", "LABEL release=r2")
	deploy := c.muster("deploy", "reg", "--nodes", "2")
	deploy.With("--image", repository+":v2").Run(t)
	defer c.remove(t, "reg")
	before := c.taskIDs(t, "reg")
	Contains(t, c.status(t, "reg")[1].Image, repository+":v2@sha256:")
	upgrade := c.muster("upgrade", "reg", "--image", repository+":v2")

	t.Log("the manager has an older copy under the tag")
	c.docker("tag", repository+":v1", repository+":v2").Run(t)
	Contains(t, upgrade.Start(t).Exits(t, 0), "already runs")

	t.Log("and the password has expired")
	expired := t.TempDir()
	Check(t, os.WriteFile(expired+"/config.json", []byte(`{"auths": {"`+address+`": {"auth": "b3BlcmF0b3I6ZXhwaXJlZA=="}}}`), 0o600))
	for _, config := range []string{expired, t.TempDir()} {
		stale := c.withEnv("DOCKER_CONFIG=" + config)
		stale.muster("upgrade", "reg", "--image", repository+":v2").Fails(t, 1, "docker login "+address, old, "Nothing was changed")
	}

	t.Log("a host cannot pull")
	c.push(t, repository+":v3", "LABEL release=r3")
	c.engines[1].Shell("nft add table inet cut; nft add chain inet cut out '{ type filter hook output priority 0; }'; nft add rule inet cut out tcp dport 5001 reject")
	c.muster("upgrade", "reg", "--image", repository+":v3").Fails(t, 1, "missing on host2", "Nothing was changed")
	c.engines[1].Shell("nft delete table inet cut")

	t.Log("the tag was rebuilt here, and not pushed")
	c.derive(t, repository+":v2", "FROM "+base+"\nLABEL release=r4\n")
	upgrade.Fails(t, 1, "names two images", c.imageID(t, repository+":v2"), "docker push")

	t.Log("a tag that was never pushed is a local image")
	c.derive(t, repository+":local", "FROM "+base+"\nLABEL release=r5\n")
	Contains(t, c.muster("upgrade", "reg", "--image", repository+":local", "--dry-run").Start(t).Exits(t, 0), "(local image")

	t.Log("the registry is down")
	c.docker("tag", repository+":v1", repository+":v2").Run(t)
	Check(t, server.Process.Kill())
	server.Code()
	upgrade.Fails(t, 1, "docker login "+address, "Nothing was changed")
	Equal(t, c.taskIDs(t, "reg"), before)
}

// testRebuild has one host, no registry and one tag, and takes no care to keep an image.
func (c cluster) testRebuild(t *testing.T) {
	const tag = "muster:rebuilt"
	build := func(change string) string {
		c.derive(t, tag, "FROM "+base+"\n"+change+"\n")
		return c.imageID(t, tag)
	}
	good := build("LABEL release=b1")
	deploy := c.muster("deploy", "one", "--image", tag, "--nodes", "2", "--constraint", "node.role==manager")
	deploy.Run(t)
	defer c.remove(t, "one")
	build(crashes)
	c.muster("upgrade", "one", "--image", tag).Fails(t, 1, "unknown flag", "rolled back, and the cluster is whole")
	Equal(t, c.status(t, "one")[0].Image, good)

	t.Log("a stack that Docker deployed, so that nothing kept its image")
	build(`ENV GREETING="say \"\$HOME\""`)
	for _, name := range []string{"two_secret", "two_token"} {
		c.docker("secret", "create", name, "-").Fed(token).Run(t)
	}
	file := File(t, c.muster("deploy", "two", "--image", tag, "--nodes", "2", "--constraint", "node.role==manager", "--print").Run(t))
	c.stackDeploy(file, "two", tag).Run(t)
	defer c.remove(t, "two")
	before := c.awaitWhole(t, "two", 2)
	settings := func() string {
		e, id := c.container(t, c.status(t, "two")[0])
		return e.docker("inspect", "--format", "{{json .Config.Env}} {{.Config.User}} {{json .Config.Healthcheck}} {{.Path}} {{.Args}}", id).Run(t)
	}
	had := settings()
	build(crashes)
	c.muster("upgrade", "two", "--image", tag).Fails(t, 1, "unknown flag", "rolled back, and the cluster is whole")
	Equal(t, c.status(t, "two")[0].ID, before[0].ID)
	Equal(t, settings(), had)
}

// testMixedStores adds a host with the other kind of image store.
func (c cluster) testMixedStores(t *testing.T) {
	Long(t)
	other := c.site.startEngine(t, *installed)
	c.admit(t, other)
	c.engines = []*engine{c.engine, other}
	c.release(t, "muster:mixed", "LABEL release=m1")
	deploy := c.muster("deploy", "mixed", "--nodes", "2", "--constraint", "node.hostname!=host2", "--constraint", "node.hostname!=host3")
	deploy.With("--image", "muster:mixed").Fails(t, 1, "missing on "+other.name, "give one image two IDs")
	deploy.With("--image", c.push(t, registry+"/muster:mixed", "LABEL release=m1")).Run(t)
	defer c.remove(t, "mixed")
	Equal(t, c.status(t, "mixed")[1].Host, other.name)
}
