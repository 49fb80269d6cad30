//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

// These give the figures for the directory in docs/performance.md. Run them with -benchtime 1x.

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// BenchmarkSpread times a change from the start of its HTTP request until the last of five
// processes has sent it on a stream.
func BenchmarkSpread(b *testing.B) {
	for _, c := range []struct{ name, stream, route, mark string }{
		{"tag", "/v1/events", "/v1/tags/round", `"round":"%d"`},
		{"value", "/v1/values?watch=true", "/v1/values/round-%d", `"round-%d"`},
	} {
		b.Run(c.name, func(b *testing.B) {
			nodes := rig.Cluster(b, 5)
			var streams []*bufio.Reader
			for _, n := range nodes {
				response := Must(n.API.Open(b.Context(), http.MethodGet, c.stream, nil, nil)) //nolint:bodyclose // the context does
				streams = append(streams, bufio.NewReader(response.Body))
			}
			var times []time.Duration
			for round := range 500 {
				number := strconv.Itoa(round)
				start := time.Now()
				// The answer waits for the writer's disk, and the others need not.
				var answered sync.WaitGroup
				answered.Go(func() {
					Must(nodes[round%5].API.Call(b.Context(), http.MethodPut, strings.Replace(c.route, "%d", number, 1), nil, []byte(number)))
				})
				for _, stream := range streams {
					for !strings.Contains(Must(stream.ReadString('\n')), fmt.Sprintf(c.mark, round)) {
						continue
					}
				}
				times = append(times, time.Since(start))
				answered.Wait()
				time.Sleep(10 * time.Millisecond)
			}
			slices.Sort(times)
			b.ReportMetric(milliseconds(times[len(times)/2]), "p50-ms")
			b.ReportMetric(milliseconds(times[len(times)*99/100]), "p99-ms")
			b.ReportMetric(milliseconds(times[len(times)-1]), "most-ms")
		})
	}
}

func BenchmarkValues(b *testing.B) {
	for _, count := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			nodes := rig.Cluster(b, 3)
			const callers = 16
			start := time.Now()
			var wg sync.WaitGroup
			for first := range callers {
				wg.Go(func() {
					for i := first; i < count; i += callers {
						Must(nodes[0].API.SetValue(b.Context(), fmt.Sprint("config/", i), make([]byte, 100), 0))
					}
				})
			}
			wg.Wait()
			for _, n := range nodes {
				Eventually(b, func() error { return Expect(n.Status().Values == count, "%s lacks some", n.Name) })
			}
			b.ReportMetric(time.Since(start).Seconds(), "set-s")

			newcomer := rig.New(b, "newcomer", "--seed", nodes[0].Listen)
			for _, unit := range []string{"join-s", "restart-s"} {
				newcomer.Kill()
				start = time.Now()
				Check(b, newcomer.Up().AwaitPeers(Context(b), len(nodes)))
				b.ReportMetric(time.Since(start).Seconds(), unit)
				Equal(b, newcomer.Status().Values, count)
				time.Sleep(time.Second) // for its file
			}
			status := Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", newcomer.Pid())))
			b.ReportMetric(Must(strconv.ParseFloat(string(regexp.MustCompile(`VmRSS:\s*(\d+)`).FindSubmatch(status)[1]), 64))/1024, "MiB")
		})
	}
}

// idleCPU returns the percentage of a core that a node uses in a minute.
func idleCPU(n *rig.Node) float64 {
	ticks := func() float64 {
		fields := strings.Fields(string(Must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", n.Pid())))))
		return Must(strconv.ParseFloat(fields[13], 64)) + Must(strconv.ParseFloat(fields[14], 64))
	}
	before := ticks()
	time.Sleep(time.Minute)
	return (ticks() - before) / 60 // a tick is a hundredth of a second
}

func BenchmarkIdleAfterShortLivedNodes(b *testing.B) {
	first := rig.Cluster(b, 3, "--topic", "t")[0]
	b.ReportMetric(idleCPU(first), "%-before")
	for range 200 {
		n := Must(muster.Start(b.Context(), muster.Config{
			DataDir: b.TempDir(), Listen: []string{"127.0.0.1:0"}, Seeds: []string{first.Listen}, Topics: []string{"t"},
			Secrets: [][]byte{[]byte(rig.Secret)}, Logger: slog.New(slog.DiscardHandler),
		}))
		Check(b, n.WaitReady(Context(b)))
		Check(b, n.Close())
	}
	time.Sleep(5 * time.Second)
	b.ReportMetric(idleCPU(first), "%-after")
}

// BenchmarkBan measures how long it takes, from the start of the request, until the last of four
// other processes has closed its connection to a banned one.
func BenchmarkBan(b *testing.B) {
	nodes := rig.Cluster(b, 5)
	honest, banned := nodes[:4], "/v1/bans/"+nodes[4].Status().ID.String()
	var times []time.Duration
	for range 50 {
		began := time.Now()
		Must(nodes[0].API.Call(b.Context(), http.MethodPut, banned, nil, nil))
		for _, n := range honest {
			for n.Status().Connected > len(honest)-1 {
			}
		}
		times = append(times, time.Since(began))
		Must(nodes[0].API.Call(b.Context(), http.MethodDelete, banned, nil, nil))
		rig.Whole(b, nodes...)
	}
	slices.Sort(times)
	b.ReportMetric(milliseconds(times[len(times)/2]), "p50-ms")
	b.ReportMetric(milliseconds(times[len(times)-1]), "most-ms")
}

// BenchmarkAuthority measures what it costs that each node checks every signature, with `muster bench`.
func BenchmarkAuthority(b *testing.B) {
	authority, _ := newAuthority(b)
	for _, admission := range []string{"secret", "invites"} {
		nodes := rig.Cluster(b, 5)
		for _, n := range nodes {
			if admission == "invites" {
				Check(b, n.Stop())
				n.Env = append(n.Env, invited(b, n.Name, authority).Env...)
				n.Up()
			}
		}
		rig.Whole(b, nodes...)
		for _, load := range [][]string{{"--size", "256", "--messages", "300000"}, {"--size", "65536", "--messages", "1500"}} {
			for range 3 {
				b.Log(admission, load, nodes[0].Do("bench", "--json").With(load...).Run(b))
			}
		}
		for _, n := range nodes {
			n.Kill()
		}
	}
}
