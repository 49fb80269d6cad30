//go:build packages && linux

package packages

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

const (
	publicURL = "https://muster.example.com/muster"
	token     = "the-token-of-the-nginx-tests"
	bearer    = "Authorization: Bearer " + token
)

// bareSite is what an operator writes who has read nothing.
const bareSite = `server {
	listen 443 ssl;
	ssl_certificate /etc/nginx/tls/muster.crt;
	ssl_certificate_key /etc/nginx/tls/muster.key;
	location /muster/ { proxy_pass http://127.0.0.1:4080/; }
}`

func documentedSite() string {
	page := Must(os.ReadFile(filepath.Join(Root(), "docs/hosts.md")))
	return string(regexp.MustCompile("(?s)```nginx\n(.*?)```").FindSubmatch(page)[1])
}

// nginxScript runs Debian's nginx with its own nginx.conf and one site. All that it
// changes is in mounts that end with it.
const nginxScript = `
ip link set lo up
echo '127.0.0.1 localhost muster.example.com' >hosts
mount --bind hosts /etc/hosts
cp /etc/nginx/nginx.conf /etc/nginx/mime.types .
for folder in /run /etc/nginx /var/lib/nginx /var/log/nginx; do
	mount -t tmpfs -o mode=755 tmpfs $folder
done
cp nginx.conf mime.types /etc/nginx
cd /etc/nginx
mkdir conf.d tls
cat >conf.d/muster.conf
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls/muster.key -out tls/muster.crt \
	-subj /CN=muster.example.com -addext subjectAltName=DNS:muster.example.com
exec nginx -g 'daemon off; error_log stderr notice;'`

// webHost runs nginx in namespaces of its own, so that a site's ports, paths and
// name can be used just as they are written.
type webHost struct {
	t     *testing.T
	nginx *Process
	dir   string
}

func newWebHost(t *testing.T, site string) webHost {
	h := webHost{t: t, dir: t.TempDir()}
	// nginx is process 1 of its namespace, so its workers end with it.
	command := Cmd("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", nginxScript).Fed(site)
	command.Dir = h.dir
	h.nginx = command.Start(t)
	h.nginx.Err.Await(t, "start worker process")
	return h
}

// cmd returns a command that runs on the host, and trusts nginx's certificate.
func (h webHost) cmd(args ...string) Command {
	const certificate = "/etc/nginx/tls/muster.crt"
	command := Cmd("nsenter", "--target", fmt.Sprint(h.nginx.Process.Pid), "--net", "--mount").With(args...)
	command.Env = []string{"SSL_CERT_FILE=" + certificate, "CURL_CA_BUNDLE=" + certificate}
	return command
}

func (h webHost) startNode(args ...string) *Process {
	h.t.Helper()
	node := h.cmd(Binary("muster"), "run", "--name", "web", "--data-dir", filepath.Join(h.dir, "data"),
		"--listen", "127.0.0.1:0", "--secret-file", File(h.t, rig.Secret)).With(args...).Start(h.t)
	node.Err.Await(h.t, "serving the API")
	return node
}

func (h webHost) stopNode(node *Process) {
	h.t.Helper()
	Check(h.t, node.Process.Signal(syscall.SIGTERM))
	node.Exits(h.t, 0)
}

// curl prints the body, and then the last status and URL.
func (h webHost) curl(args ...string) Command {
	return h.cmd("curl", "--silent", "--show-error", "--no-buffer", "--noproxy", "*",
		"--write-out", "\nstatus %{http_code} at %{url_effective}\n").With(args...)
}

// muster returns a command that reaches the node through nginx.
func (h webHost) muster(args ...string) Command {
	return h.cmd(Binary("muster")).With(args...).With("--api", publicURL, "--api-token-file", File(h.t, token))
}

func TestNginxDoesNotOpenANodeThatHasNoToken(t *testing.T) {
	t.Parallel()
	for name, site := range map[string]string{"bare": bareSite, "documented": documentedSite()} {
		t.Run(name, func(t *testing.T) {
			h := newWebHost(t, site)
			node := h.startNode()
			Contains(t, h.curl(publicURL+"/v1/status").Run(t), "status 401", "--api-token-file", "--api-trust-proxy")
			Contains(t, h.curl(publicURL+"/v1/topics/t", "--data", "x").Run(t), "status 401")
			Contains(t, h.curl(publicURL+"/healthz").Run(t), "status 200")

			const direct = "http://127.0.0.1:4080/v1/status"
			Contains(t, h.curl(direct).Run(t), "status 200")
			Contains(t, h.curl(direct, "--http1.0").Run(t), "status 200")
			h.cmd("python3", "-c", "import sys, urllib.request as u; u.build_opener(u.ProxyHandler({})).open(sys.argv[1])", direct).Run(t)

			h.stopNode(node)
			h.startNode("--api-trust-proxy")
			Contains(t, h.curl(publicURL+"/v1/status").Run(t), "status 200")
		})
	}
}

func TestNginxWithATokenServesThePageAndIdleStreams(t *testing.T) {
	t.Parallel()
	// The streams are opened first, since each takes 15 s to send its heartbeat.
	var streams []*Process
	var hosts []webHost
	for _, site := range []string{bareSite, documentedSite()} {
		h := newWebHost(t, site)
		h.startNode("--api-token-file", File(t, token))
		hosts = append(hosts, h)
		streams = append(streams,
			h.curl(publicURL+"/v1/topics/idle", "--header", bearer).Start(t),
			h.curl(publicURL+"/v1/events", "--header", bearer, "--header", "Accept: text/event-stream").Start(t))
	}

	const origin = "Origin: https://muster.example.com"
	for _, h := range hosts {
		page := h.curl(publicURL, "--location", "--header", "Accept: text/html").Run(t)
		Contains(t, page, "needs its API token", "status 401 at "+publicURL+"/")
		Contains(t, h.curl(publicURL+"/v1/topics", "--request", "DELETE", "--location", "--header", bearer).Run(t), " at "+publicURL+"/v1/topics/")

		post := h.curl(publicURL+"/v1/topics/t", "--data", "x", "--header", bearer)
		Contains(t, post.With("--header", origin, "--header", "Sec-Fetch-Site: same-origin").Run(t), "status 200")
		Contains(t, post.With("--header", "Origin: https://elsewhere.test").Run(t), "status 403")
	}

	// Without TLS, or in an old browser, Origin is all that the node has to go by.
	const neededLine = "proxy_set_header X-Forwarded-Host $http_host;"
	post := []string{publicURL + "/v1/topics/t", "--data", "x", "--header", bearer, "--header", origin}
	Contains(t, hosts[0].curl(post...).Run(t), "status 403", neededLine)
	Contains(t, documentedSite(), neededLine)
	Contains(t, hosts[1].curl(post...).Run(t), "status 200")

	for _, stream := range streams {
		stream.Out.Await(t, "heartbeat")
	}
}

func TestTheCommandsWorkThroughTheDocumentedNginx(t *testing.T) {
	t.Parallel()
	h := newWebHost(t, documentedSite())
	settings := []string{"--api-token-file", File(t, token), "--max-message-bytes", "16MiB", "--plain-topic", "a?b/../%41"}
	node := h.startNode(settings...)
	Contains(t, h.muster("status").Run(t), "web")
	h.muster("peers").Run(t)
	h.muster("doctor").Run(t)
	h.muster("healthcheck", "--ready", "--wait", "30s").Run(t)
	h.muster("request", "nobody", "ping").Fails(t, 1, "nobody")

	// nginx must not tidy a name into that of another topic.
	for _, topic := range []string{"a//b", "a/./b", "a?b/../%41"} {
		h.muster("pub", topic, "hello").Run(t)
		Equal(t, h.muster("sub", topic, "-n", "1").Run(t), "hello")
		Contains(t, h.muster("status", "--json").Run(t), fmt.Sprintf("%q", topic))
	}
	h.muster("unfollow", "a//b").Run(t)

	// The largest message, and the largest body of lines.
	message := strings.Repeat("x", 16<<20)
	upload := h.curl("--header", bearer, "--data-binary", "@-")
	Contains(t, upload.With(publicURL+"/v1/topics/large").Fed(message).Run(t), "status 200")
	Equal(t, h.muster("sub", "large", "-n", "1").Run(t) == message, true)
	lines := strings.Repeat(message[:1<<20-1]+"\n", 32)
	Contains(t, upload.With(publicURL+"/v1/topics/lines?split=lines").Fed(lines).Run(t), `"count":32`, "status 200")

	// A reader gets each message as it comes, also after nginx has answered 502 for a while.
	reader := h.muster("sub", "live", "-n", "2").Start(t)
	h.muster("pub", "live", "before").Run(t)
	reader.Out.Await(t, "before")
	h.stopNode(node)
	h.nginx.Err.Await(t, "Connection refused")
	h.startNode(settings...)
	h.muster("pub", "live", "after").Run(t)
	reader.Exits(t, 0)
	Equal(t, reader.Out.String(), "before\nafter\n")
}

func TestABodyThatNginxRefusesGetsTheLineThatItNeeds(t *testing.T) {
	t.Parallel()
	h := newWebHost(t, bareSite)
	h.startNode("--api-token-file", File(t, token), "--max-message-bytes", "16MiB")
	h.muster("pub", "large").Fed(strings.Repeat("x", 2<<20)).Fails(t, 1, "client_max_body_size 0;")
}
