package seed

import (
	"fmt"
	"testing"

	"github.com/muster/muster/internal/demo/dnsserver"
	"github.com/muster/muster/internal/mesh/addr"
	. "github.com/muster/muster/internal/testkit"
)

var spellings = map[string]string{
	"peer":             "[/dns/peer/udp/4001/quic-v1 /dns/peer/tcp/4001]",
	"tasks.App_1:7":    "[/dns/tasks.app_1/udp/7/quic-v1 /dns/tasks.app_1/tcp/7]",
	"::1":              "[/ip6/::1/udp/4001/quic-v1 /ip6/::1/tcp/4001]",
	"[::1]":            "[/ip6/::1/udp/4001/quic-v1 /ip6/::1/tcp/4001]",
	"::ffff:10.0.0.1":  "[/ip4/10.0.0.1/udp/4001/quic-v1 /ip4/10.0.0.1/tcp/4001]",
	"/dns6/peer/tcp/1": "[/dns6/peer/tcp/1]",
}

func TestParse(t *testing.T) {
	for text, want := range spellings {
		Equal(t, fmt.Sprint(Must(Parse(text)).Addrs), want)
	}
	for text, fix := range map[string]string{
		"/dns4/peer/udp/4001/quic": "write /dns4/peer/udp/4001/quic-v1",
		"/dns4/peer/udp/4001":      "/udp/PORT/quic-v1",
		"http://peer:4001/":        "write peer:4001",
		"peer:99999":               "up to 65535",
		"peer:0":                   "port 0",
		":4001":                    "names no host",
		"0.0.0.0":                  "names no host",
		"10.0.0.256":               "four numbers",
		"bob@peer":                 "muster id",
		"a b":                      "not a host name",
		"[fe80::1%eth0]:1":         "link-local",
		ID("a").String():           "@HOST:PORT",
	} {
		_, err := Parse(text)
		Contains(t, fmt.Sprint(err), fix)
	}
}

func TestAnswersAreBoundedAndPartsFailAlone(t *testing.T) {
	dns := Must(dnsserver.Start("127.0.0.1"))
	defer dns.Close()
	resolve := func(text string) ([]Target, error) {
		return NewResolver(dns.Addr()).Resolve(t.Context(), Must(Parse(text)), ignoreProgress)
	}

	Check(t, dns.Set("_dnsaddr.loop.test", `TXT "dnsaddr=/dnsaddr/loop.test"`, `TXT "dnsaddr=/ip4/10.0.0.1/tcp/1"`, `TXT "dnsaddr=/ip4/10.0.0.1/tcp/2/ws"`))
	targets, err := resolve("/dnsaddr/loop.test")
	Contains(t, fmt.Sprint(err), "nest more than 4")
	Equal(t, len(targets), 1)
	Equal(t, dns.Queries("_dnsaddr.loop.test"), MaxNesting+1)

	var many []string
	for i := range 1000 {
		many = append(many, fmt.Sprintf("10.0.%d.%d", i/250, 1+i%250))
	}
	Check(t, dns.Set("many.test", many...))
	targets, err = resolve("many.test")
	Contains(t, fmt.Sprint(err), "more than 512")
	Equal(t, len(targets), MaxAddresses)

	var wide []string
	for i := range 2 * MaxQueries {
		wide = append(wide, fmt.Sprintf("SRV 0 0 1 n%d.test.", i))
	}
	Check(t, dns.Set("wide.test", wide...))
	_, _ = resolve("srv://wide.test")
	asked := 0
	for i := range wide {
		asked += min(dns.Queries(fmt.Sprintf("n%d.test", i)), 1)
	}
	Equal(t, asked > 0 && asked <= MaxQueries, true)

	Check(t, dns.Set("srv.test", "SRV 0 0 7 gone.test.", "SRV 0 0 8 here.test."))
	Check(t, dns.Set("here.test", "10.0.0.1", "10.0.0.1", "0.0.0.0"))
	targets, err = resolve("srv://srv.test")
	Contains(t, fmt.Sprint(err), "gone.test: no such host")
	Equal(t, fmt.Sprint(len(targets), targets[1].Addr), "2 /ip4/10.0.0.1/tcp/8")
}

func FuzzParse(f *testing.F) {
	for text := range spellings {
		f.Add(text)
	}
	f.Add("/ip4/10.0.0.1/udp/1/quic-v1/p2p/" + ID("a").String())
	f.Add("srv://_a._udp.b")
	f.Fuzz(func(t *testing.T, text string) {
		s, _ := Parse(text)
		for _, a := range s.Addrs {
			again, err := addr.Parse(a.String())
			Check(t, err)
			Equal(t, again, a)
		}
	})
}
