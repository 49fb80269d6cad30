package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/muster/muster/bench/mover"
	"github.com/muster/muster/internal/testkit/longpath"
)

// paths are those on which TCP and QUIC are compared. The first has no delay.
var paths = []struct {
	name string
	longpath.Path
	mebibytes int
}{
	{"one host", longpath.Path{}, 256},
	{"3 ms", longpath.Path{RoundTrip: 3 * time.Millisecond}, 64},
	{"40 ms", longpath.Path{RoundTrip: 40 * time.Millisecond}, 64},
	{"40 ms, 0.5% lost", longpath.Path{RoundTrip: 40 * time.Millisecond, Loss: 0.005}, 8},
}

// measurePaths moves a document over each path with each transport, beside small messages.
func measurePaths(into *table) {
	for _, path := range paths {
		for _, transport := range []string{"tcp", "quic"} {
			note := into.column(strings.ToUpper(transport))
			inNamespaces(2, func(m *movers) {
				defer m.join(path.Path)()
				m.transport = transport
				m.start([]string{"10.0.0.1", "10.0.0.2"}, 4001)
				get, heard := m.getBesideMessages(path.mebibytes)
				note(path.name+": a document, MiB/s", float64(path.mebibytes)/get.Took.Seconds())
				note(path.name+": small messages beside it, p99 ms", percentile(heard.Latencies, 99))
			})
		}
	}
}

// join connects two nodes directly.
func (m *movers) join(path longpath.Path) (stop func()) {
	stop = func() {}
	if path.RoundTrip == 0 {
		shell("ip link add end0 type veth peer name end1")
	} else {
		ends := []*os.File{must(longpath.End("end0")), must(longpath.End("end1"))}
		stopPath := path.Join(ends[0], ends[1])
		stop = func() { check(stopPath()) }
	}
	for i, p := range m.nodes {
		shell(fmt.Sprintf(`ip link set end%[1]d netns %[2]d
			nsenter -t %[2]d -n ip address add 10.0.0.%[3]d/24 dev end%[1]d
			nsenter -t %[2]d -n ip link set end%[1]d up txqueuelen 4096`, i, p.cmd.Process.Pid, i+1))
	}
	return stop
}

// getBesideMessages has the second node get a document from the first, which publishes meanwhile.
func (m *movers) getBesideMessages(mebibytes int) (get, heard mover.Report) {
	holder, getter := m.nodes[0], m.nodes[1]
	hash := m.put(mebibytes, 1).Name
	holder.call(mover.Command{Probe: true})
	get = getter.call(mover.Command{Get: hash})
	holder.call(mover.Command{})
	return get, getter.call(mover.Command{Heard: true})
}
