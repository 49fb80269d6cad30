//go:build lab && linux

package lab

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/muster/muster/internal/client"
	. "github.com/muster/muster/internal/testkit"
)

func TestStalledReadersOfLargeMessagesTakeLittleMemory(t *testing.T) {
	t.Parallel()
	const readers, size, limit = 50, 16 << 20, 256 << 20
	n := newSite(t, 1, "--max-message-bytes", "16MiB", "--retain-bytes", "2GiB").onDisks(2 << 30).nodes[0].start()
	open := func(query string) *http.Response {
		response, err := n.API.Open(t.Context(), http.MethodGet, client.TopicPath("t")+"?"+query, nil, nil)
		Check(t, err)
		return response
	}
	var cursors []string
	for i := range readers {
		atEnd := open("from=now")
		cursors = append(cursors, atEnd.Header.Get("Muster-Cursor"))
		atEnd.Body.Close()
		_, err := n.API.Publish(t.Context(), client.Publication{Topic: "t", Body: bytes.Repeat([]byte{byte(i)}, size)})
		Check(t, err)
	}
	// A new process has a peak that owes nothing to the publishes.
	n.Kill()
	n.start()

	var stalled []io.Reader
	for _, cursor := range cursors {
		response := open("after=" + url.QueryEscape(cursor))
		defer response.Body.Close()
		stalled = append(stalled, response.Body)
	}
	// Each reads enough to show that the node is sending its message, and then no more.
	samples := map[string]bool{}
	for _, stream := range stalled {
		start := make([]byte, 4096)
		_, err := io.ReadFull(stream, start)
		Check(t, err)
		_, data, _ := strings.Cut(string(start), `"data":"`)
		samples[data[:min(len(data), 4)]] = true
	}
	Equal(t, len(samples), readers)

	peak := n.peakMemory()
	t.Logf("the peak was %d MiB", peak>>20)
	Check(t, Expect(peak < limit, "the node took %d MiB", peak>>20))
}

// peakMemory returns the most bytes that the node's process has had resident.
func (n *node) peakMemory() int {
	status := Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", n.Pid())))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	kibibytes := 0
	Must(fmt.Sscan(rest, &kibibytes))
	return kibibytes << 10
}
