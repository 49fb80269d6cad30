//go:build browser

package browser

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

// proxyName leads the browser to loopback. Unlike localhost, it gets no special trust.
const proxyName = "muster.example.com"

// nginxConfig keeps nginx to one process, and its files in one folder.
const nginxConfig = `
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	%s
}`

// startNginx serves a site in front of a node, on a free port, which it returns.
// test/packages runs the documented site with its own ports and paths.
func startNginx(t *testing.T, site string, n *rig.Node) (port string) {
	dir := t.TempDir()
	address := rig.FreeAddress()
	site = strings.NewReplacer("listen 443", "listen "+address, "127.0.0.1:4080", n.API.Address, "/etc/nginx/tls", dir).Replace(site)
	config := filepath.Join(dir, "nginx.conf")
	Check(t, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, site), 0o600))
	Cmd("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN="+proxyName,
		"-keyout", filepath.Join(dir, "muster.key"), "-out", filepath.Join(dir, "muster.crt")).Run(t)

	nginx := Cmd("nginx", "-p", dir, "-c", config, "-e", "stderr").Start(t)
	Eventually(t, func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return fmt.Errorf("%w: %s", err, &nginx.Err)
		}
		return conn.Close()
	})
	_, port, err := net.SplitHostPort(address)
	Check(t, err)
	return port
}

func TestThePageBehindNginx(t *testing.T) {
	hosts := Must(os.ReadFile(filepath.Join(Root(), "docs/hosts.md")))
	documented := string(regexp.MustCompile("(?s)```nginx\n(.*?)```").FindSubmatch(hosts)[1])
	const tls = "listen 443 ssl; ssl_certificate /etc/nginx/tls/muster.crt; ssl_certificate_key /etc/nginx/tls/muster.key;"
	const pass = "proxy_pass http://127.0.0.1:4080/;"
	const neededLine = "proxy_set_header X-Forwarded-Host $http_host;"

	for _, c := range []struct {
		name, scheme, site string
		refusal            string // what the page says if it cannot publish
	}{
		{"documented", "https", documented, ""},
		{"defaults", "https", "server { " + tls + " location /muster/ { " + pass + " } }", ""},
		{"no slash after the prefix", "https", "server { " + tls + " location /muster { " + pass + " } }", ""},
		{"no TLS", "http", "server { listen 443; location /muster/ { " + pass + " } }", neededLine},
		{"no TLS, with the line", "http", "server { listen 443; location /muster/ { " + pass + neededLine + " } }", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := rig.New(t, "a", "--api-token-file", File(t, "the-token")).Up()
			port := startNginx(t, c.site, n)
			p := openURL(t, c.scheme+"://"+proxyName+":"+port+"/muster")
			p.shows("#login", "needs its API token")
			p.do(chromedp.KeyEvent("the-token" + kb.Enter))
			p.shows("#state", "ready")
			p.do(chromedp.SendKeys(chromedp.CSS("#topic"), "chat"+kb.Tab+"through nginx"+kb.Enter))
			if c.refusal != "" {
				p.shows("#talk-result", c.refusal)
				return
			}
			p.shows("#messages", "through nginx")
		})
	}
}
