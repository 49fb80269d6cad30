//go:build unix

package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

func randomFile(t *testing.T, size int) (path, hash string) {
	data := make([]byte, size)
	Must(rand.NewChaCha8([32]byte{}).Read(data))
	return File(t, string(data)), fmt.Sprintf("%x", sha256.Sum256(data))
}

func hashOfFile(path string) string { return fmt.Sprintf("%x", sha256.Sum256(Must(os.ReadFile(path)))) }

func TestDocumentsOnTheCommandLine(t *testing.T) {
	t.Parallel()
	nodes := rig.Cluster(t, 3)
	a, b, c := nodes[0], nodes[1], nodes[2]
	prints(t, a.Do("members"), "node2", "node3")
	path, hash := randomFile(t, 3<<20)
	out := filepath.Join(t.TempDir(), "out")
	Equal(t, a.Do("doc", "put", path, "--for", "node2", "--keep-for", "3 days").Run(t), hash)
	Equal(t, b.Do("doc", "get", hash, "-o", out).Run(t), "")
	Equal(t, hashOfFile(out), hash)
	prints(t, c.Do("doc", "ls"), hash+"  3.0 MiB  node1  node2  in 3d    2 of 2  node1,node2")
	c.Do("doc", "get", hash).Fails(t, 1, "for other members")
	b.Do("doc", "rm", hash).Fails(t, 1, "only that member")
	a.Do("doc", "rm", hash).Run(t)
	prints(t, c.Do("doc", "ls"), "There are no documents.")

	piped := a.Do("doc", "put").Fed("from a pipe").Run(t)
	Equal(t, c.Do("doc", "get", piped).Run(t), "from a pipe")
	c.Do("doc", "get", piped, "-o", os.DevNull).Run(t)
	a.Do("doc", "put", "-", "--copies", "4").Fed("from a pipe").Fails(t, 1, piped, "3 of the 4")
	prints(t, a.Do("status"), "document-copies", "1 in the cluster")

	a.Do("doc", "put", path, "--for", "").Fails(t, 2, "for is empty")
	a.Do("doc", "put", path, "--copies", "0").Fails(t, 2, "--copies")
	a.Do("doc", "put", t.TempDir()).Fails(t, 2, "is a folder")
	a.Do("doc", "put", out+".absent").Fails(t, 1, "no such file")
	a.Do("doc", "get", "abc").Fails(t, 2, "64 hexadecimal")
	a.Do("doc", "get", piped, "-o", t.TempDir()).Fails(t, 2, "is a folder")
}

func TestGetLeavesTheRightFileOrNone(t *testing.T) {
	t.Parallel()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "please log in") }))
	defer proxy.Close()
	_, hash := randomFile(t, 10)
	out := File(t, "what was there")
	rig.Muster("doc", "get", hash, "-o", out, "--api", proxy.URL).Fails(t, 1, "was not written", "do not have the document's hash")
	rig.New(t, "a").Up().Do("doc", "get", hash, "-o", out).Fails(t, 1, "no such document")
	Equal(t, string(Must(os.ReadFile(out))), "what was there")
	Equal(t, len(Must(os.ReadDir(filepath.Dir(out)))), 1)
}

func TestGetGoesOnAfterEitherSideIsKilled(t *testing.T) {
	t.Parallel()
	nodes := rig.Cluster(t, 2)
	const size = 96 << 20
	path, hash := randomFile(t, size)
	nodes[0].Do("doc", "put", path, "--copies", "1").Run(t)

	args := nodes[1].Do("doc", "get", hash).Args
	get := exec.CommandContext(t.Context(), args[0], args[1:]...)
	var notes strings.Builder
	get.Stderr = &notes
	pipe := Must(get.StdoutPipe())
	Check(t, get.Start())
	digest := sha256.New()
	for _, n := range nodes {
		Must(io.CopyN(digest, pipe, size/4))
		n.Kill()
		n.Up()
	}
	Must(io.Copy(digest, pipe))
	Check(t, get.Wait())
	Equal(t, fmt.Sprintf("%x", digest.Sum(nil)), hash)
	Contains(t, notes.String(), "trying again")
	Check(t, Expect(nodes[1].Status().Documents.ReceivedBytes < size*2/3, "it began again: %+v", nodes[1].Status().Documents))
}
