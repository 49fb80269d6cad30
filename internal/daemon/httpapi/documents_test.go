package httpapi

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func hashOf(body string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(body))) }

func servePair(t *testing.T) (a, b api) {
	a = serve(t)
	b = serveNode(t, startNode(t, "b", a.node.Addresses()...))
	Eventually(t, func() error { return Expect(len(a.node.Members()) == 2, "a does not list b") })
	return a, b
}

func TestDocumentsArePutGotListedAndRemoved(t *testing.T) {
	a, b := servePair(t)
	const page = "<html><script>alert(1)</script>"
	path := "/v1/documents/" + hashOf(page)
	Contains(t, a.answers(200, "POST /v1/documents?copies=2&keep-for=30d", page), `"hash":"`+hashOf(page), `"size":31`, `"copies":2`)

	got := b.open(path)
	Equal(t, string(Must(io.ReadAll(got))), page)
	Equal(t, got.header.Get("Content-Type"), "application/octet-stream")
	Equal(t, got.header.Get("X-Content-Type-Options"), "nosniff")
	Contains(t, got.header.Get("Content-Security-Policy"), "sandbox")

	head, err := b.client.RoundTrip(b.request("HEAD "+path, ""))
	Check(t, err)
	Check(t, head.Body.Close())
	Equal(t, head.ContentLength, 31)
	Equal(t, b.answers(206, "GET "+path, "", "Range: bytes=1-4"), "html")
	Equal(t, b.answers(206, "GET "+path, "", "Range: bytes=-3"), "pt>")
	Contains(t, b.answers(206, "GET "+path, "", "Range: bytes=1-4,14-18"), "html", "alert")
	Contains(t, b.answers(416, "GET "+path, "", "Range: bytes=31-"), `"code":"range"`, "31 bytes")
	b.answers(304, "GET "+path, "", `If-None-Match: "`+hashOf(page)+`"`)

	Contains(t, b.answers(200, "GET /v1/documents", ""), `"from":"`+ID("a").String(), `"holders":["`, ID("b").String())
	b.answers(403, "DELETE "+path, "")
	a.answers(200, "DELETE "+path, "")
	Contains(t, a.answers(404, "GET "+path, ""), "no-document")
	a.answers(404, "DELETE "+path, "")
	Equal(t, a.answers(200, "GET /v1/documents", ""), `{"documents":[]}`+"\n")

	a.answers(200, "POST /v1/documents", "")
	Equal(t, b.answers(200, "GET /v1/documents/"+hashOf(""), ""), "")
}

func TestDocumentsThatCannotBeHad(t *testing.T) {
	a, b := servePair(t)
	for _, query := range []string{"copies=0", "copies=x", "keep-for=0", "keep-for=soon", "for=", "for=b,", "keep=1h"} {
		a.answers(400, "POST /v1/documents?"+query, "x")
	}
	a.answers(404, "POST /v1/documents?for=nobody", "x")
	a.answers(400, "GET /v1/documents/abc", "")

	a.answers(200, "POST /v1/documents?for="+ID("absent").String(), "secret")
	b.answers(403, "GET /v1/documents/"+hashOf("secret"), "")

	// b has the start of the document in its cache, and its only holder goes.
	large := strings.Repeat("x", 8<<20)
	path := "/v1/documents/" + hashOf(large)
	a.answers(200, "POST /v1/documents?copies=1", large)
	b.answers(206, "GET "+path, "", "Range: bytes=0-0")
	Check(t, a.node.Close())
	Contains(t, b.answers(503, "GET "+path, "", "Range: bytes=-1"), "holders-unreachable")
}

func TestANameThatTwoMembersHaveHadIsNoRecipient(t *testing.T) {
	a, b := servePair(t)
	Check(t, b.node.Close())
	impostor := Must(muster.Start(t.Context(), muster.Config{
		Name: "b", DataDir: t.TempDir(), Listen: []string{"127.0.0.1:0"}, Seeds: a.node.Addresses(),
		Secrets: [][]byte{[]byte("the secret of the API tests")}, Logger: quiet,
	}))
	defer impostor.Close()
	Eventually(t, func() error { return Expect(len(a.node.Members()) == 3, "a does not list the second b") })
	Contains(t, a.answers(409, "POST /v1/documents?for=b", "x"), "ambiguous-name")
}

func TestABodyThatIsCutOffIsNoDocument(t *testing.T) {
	a := serve(t)
	for _, framing := range []string{"Content-Length: 9\r\n\r\nabc", "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"} {
		conn := Must(new(net.Dialer).DialContext(t.Context(), "tcp", a.address))
		Must(fmt.Fprint(conn, "POST /v1/documents HTTP/1.1\r\nHost: localhost\r\n", framing))
		Check(t, conn.(*net.TCPConn).CloseWrite())
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		Check(t, err)
		Equal(t, response.StatusCode, http.StatusRequestTimeout)
		Check(t, response.Body.Close())
		Check(t, conn.Close())
	}
	Equal(t, a.node.Status().Documents.Count, 0)
}
