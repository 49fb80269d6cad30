//go:build browser

// Package browser tests the page in headless Chromium, against real nodes.
package browser

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/demo/traffic"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

var shots = flag.String("shots", "", "a folder for screenshots")

func TestMain(m *testing.M) { Main(m.Run, "./cmd/muster") }

type page struct {
	t   *testing.T
	ctx context.Context
}

// open loads a node's page.
func open(t *testing.T, n *rig.Node) page { return openURL(t, "http://"+n.API.Address+"/") }

// openURL loads the page at home. The test fails if it throws, or asks anyone else for anything.
func openURL(t *testing.T, home string) page {
	ctx, cancel := context.WithTimeout(context.Background(), 3*Patience)
	ctx, stop := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.NoSandbox, chromedp.WSURLReadTimeout(2*Patience), chromedp.Flag("no-proxy-server", true),
		chromedp.IgnoreCertErrors, // nginx's is made by the test
		chromedp.Flag("host-resolver-rules", "MAP "+proxyName+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	faults := new(Buffer)
	ctx, closeTab := chromedp.NewContext(ctx, chromedp.WithListener(func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			fmt.Fprintln(faults, e.ExceptionDetails)
		case *network.EventRequestWillBeSent:
			if !strings.HasPrefix(e.Request.URL, home) && !strings.HasPrefix(e.Request.URL, "data:") {
				fmt.Fprintln(faults, "it asked for", e.Request.URL)
			}
		}
	}))
	t.Cleanup(func() {
		closeTab()
		stop()
		cancel()
		Equal(t, faults.String(), "")
	})
	p := page{t, ctx}
	p.do(chromedp.EmulateViewport(1280, 860), chromedp.Navigate(home))
	return p
}

func (p page) do(actions ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	Check(p.t, chromedp.Do(p.ctx, actions...))
}

func (p page) eval(script string) string {
	return Must(chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+script+")")))
}

// shows waits until an element is visible and has the text.
func (p page) shows(selector, text string) {
	p.t.Helper()
	Eventually(p.t, func() error {
		got := p.eval(fmt.Sprintf("(e => e?.checkVisibility() ? e.textContent : '')(document.querySelector(%q))", selector))
		return Expect(strings.Contains(got, text), "%s has %q, not %q", selector, got, text)
	})
}

func (p page) scheme(name string) {
	Must(chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}}}))
}

func (p page) shoot(name string) {
	if *shots != "" {
		png := Must(chromedp.Run(p.ctx, chromedp.CaptureScreenshot()))
		Check(p.t, os.WriteFile(filepath.Join(*shots, name+".png"), png, 0o600))
	}
}

func TestANodeFailsAndReturnsAndAMessageIsPublished(t *testing.T) {
	nodes := rig.Cluster(t, 5, "--topic", "orders")
	defer traffic.Start("orders", 10*time.Millisecond, rig.APIs(nodes)).Stop()
	p := open(t, nodes[0])
	p.shows("#verdict", "5 nodes in reach · all linked")

	// By keyboard alone.
	for range 20 {
		if p.eval("document.activeElement.id") != "topic" {
			p.do(chromedp.KeyEvent(kb.Tab))
		}
	}
	p.do(chromedp.KeyEvent("chat" + kb.Tab + "hello from the page" + kb.Enter))
	p.shows("#messages", "hello from the page")
	Equal(t, nodes[1].Do("sub", "chat", "-n", "1").Run(t), "hello from the page")
	nodes[1].Do("pub", "chat", "and from node2").Run(t)
	p.shows("#messages", "and from node2")

	nodes[3].Kill()
	p.shows("#picture .failed", "node4")
	p.shows("#verdict", "4 nodes in reach · all linked · 1 failed")
	p.shows("#events", "failed")
	p.shows("#members .failed", "failed")
	p.shows("#cluster-topics", "node1, node2, node3, node5")
	p.shoot("failed")
	nodes[3].Up()
	p.shows("#verdict", "5 nodes in reach · all linked")

	const background = "getComputedStyle(document.body).backgroundColor"
	p.scheme("light")
	light := p.eval(background)
	p.scheme("dark")
	Equal(t, p.eval(background) != light, true)
	p.shoot("dark")
	p.do(chromedp.EmulateViewport(360, 1400))
	Equal(t, p.eval("document.documentElement.scrollWidth <= innerWidth"), "true")
	p.shoot("narrow")
}

func TestATokenAMissingLinkAndHostileText(t *testing.T) {
	const attack = `<img src=x onerror="hit=1"><script>hit=1</script>`
	// The other two each admit only the first, so their link is missing.
	a := rig.New(t, "a", "--api-token-file", File(t, "the-token"), "--open").Up()
	a.API.Token = "the-token"
	var other *rig.Node
	for _, name := range []string{attack, "c"} {
		other = rig.New(t, name, "--seed", a.Listen, "--allow", a.Status().ID.String(), "--secret-file", File(t, "the secret of only "+name)).Up()
	}
	p := open(t, a)
	p.shows("#login", "needs its API token")
	p.do(chromedp.KeyEvent("wrong" + kb.Enter))
	p.shows("#login-error", "did not accept")
	p.do(chromedp.KeyEvent("the-token" + kb.Enter))
	p.shows("#verdict", "3 nodes in reach · 1 link missing")
	p.shows("#peers", attack)
	other.Do("tag", "set", "role", attack).Run(t)
	other.Do("value", "set", attack, attack).Run(t)
	other.Do("value", "set", "binary").Fed("\xff").Run(t)
	p.shows("#members", "role="+attack)
	p.shows("#values", attack+attack)
	p.do(chromedp.SendKeys(chromedp.CSS("#prefix"), "bin"))
	p.shows("#values tr td", "binary")
	p.shows("#values", "not text")
	p.do(chromedp.SendKeys(chromedp.CSS("#topic"), "t"), chromedp.Click(chromedp.CSS("#watch")))
	Eventually(t, func() error {
		other.Do("pub", "t", attack).Run(t)
		return Expect(strings.Contains(p.eval("messages.textContent"), attack), "the message does not show")
	})
	Equal(t, p.eval("[typeof hit, document.images.length, document.scripts.length, document.querySelectorAll('line.missing').length]"), "undefined,0,1,1")
	p.shoot("missing")
}

func TestThePageWithLesserTokens(t *testing.T) {
	const name = `<img src=x onerror="hit=1">`
	a := rig.New(t, "a", "--topic", "t", "--api-read-token-file", File(t, "to-read"), "--api-monitor-token-file", File(t, "to-monitor"),
		"--api-token-file", File(t, "to-change"))
	a.API.Token = "to-change"
	as := func(args ...string) { a.Do(args...).With("--api-token-file", File(t, "to-change")).Run(t) }
	rig.Whole(t, a.Up(), rig.New(t, name, "--seed", a.Listen).Up())
	as("value", "set", "k", "a value")
	as("doc", "put", File(t, "<script>hit=1</script>"), "--for", name)
	as("ban", name)
	p := open(t, a)
	visible := func() string {
		return p.eval(`["talk-card", "publish", "values-card", "documents-list"].map((id) => document.getElementById(id).checkVisibility())`)
	}

	p.shows("#login", "needs its API token")
	p.do(chromedp.KeyEvent("to-monitor" + kb.Enter))
	p.shows("#identity", "monitor token")
	p.shows("#bans", name)
	p.shows("#audit", "ban"+name)
	Equal(t, visible(), "false,false,false,false")
	p.shows("#documents-summary", "1 in the cluster")

	p.eval(`sessionStorage.setItem("token", "to-read")`)
	p.shows("#values", "a value")
	Equal(t, visible(), "true,false,true,true")
	p.shows("#documents", "22 B1 of 1a")
	p.do(chromedp.SendKeys(chromedp.CSS("#topic"), "t"+kb.Enter))
	Eventually(t, func() error {
		as("pub", "t", "a message")
		return Expect(strings.Contains(p.eval("messages.textContent"), "a message"), "the message does not show")
	})
	Equal(t, p.eval("[typeof hit, document.images.length]"), "undefined,0")
	p.shoot("read-token")
}

func TestSixtyNodes(t *testing.T) {
	Long(t)
	first := rig.New(t, "node1").Up()
	var wg sync.WaitGroup
	var others []*muster.Node
	defer func() {
		for _, n := range others {
			wg.Go(func() { _ = n.Close() })
		}
		wg.Wait()
	}()
	for i := 2; i <= 60; i++ {
		n := Must(muster.Start(t.Context(), muster.Config{
			Name: fmt.Sprint("node", i), DataDir: t.TempDir(), Listen: []string{"127.0.0.1:0"}, Seeds: []string{first.Listen},
			Secrets: [][]byte{[]byte(rig.Secret)}, MinPeers: i - 1, Logger: slog.New(slog.DiscardHandler),
		}))
		others = append(others, n)
		Check(t, n.WaitReady(Context(t)))
	}
	p := open(t, first)
	p.shows("#verdict", "60 nodes in reach · all linked")
	Equal(t, p.eval("document.querySelectorAll('#picture line').length"), "1770")
	p.shoot("sixty")
}

func TestThePageShowsReadersAndDocuments(t *testing.T) {
	n := rig.New(t, "a", "--retain-bytes", "64KiB").Up()
	p := open(t, n)
	n.Do("readers", "set", "billing", "orders").Run(t)
	n.Do("pub", "orders", strings.Repeat("x", 40<<10)).Run(t)
	hash := n.Do("doc", "put").Fed("content").Run(t)
	p.shows("#readers", "billingorders1")
	p.shows("#readers .warn", "% used")
	p.shows("#documents", hash)
	p.eval("document.getElementById('readers-card').scrollIntoView(), ''")
	p.shoot("readers")
}
