package httpapi

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/muster/muster"
)

func metricsHandler(node *muster.Node) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{node}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// collector reads the node's status at each scrape. No label holds anything that
// a peer chose, so the series are bounded by this node's own topics.
type collector struct{ node *muster.Node }

// Describe describes nothing, because the topics come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType) func(name, help string, value uint64, labels ...string) {
		return func(name, help string, value uint64, labels ...string) {
			constant := prometheus.Labels{}
			for i := 0; i < len(labels); i += 2 {
				constant[labels[i]] = labels[i+1]
			}
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc("muster_"+name, help, nil, constant), kind, float64(value))
		}
	}
	gauge, counter := emit(prometheus.GaugeValue), emit(prometheus.CounterValue)
	s := c.node.Status()

	var ready uint64
	if s.Ready {
		ready = 1
	}
	gauge("build_info", "Always 1; the label gives the version.", 1, "version", s.Version)
	gauge("ready", "1 if the node has enough peers and has caught up.", ready)
	gauge("routing_table_peers", "Peers in the Kademlia table.", uint64(s.RoutingTable))
	peers := map[string]uint64{"connected": 0, "known": 0, "left": 0, "failed": 0}
	for _, p := range c.node.Peers() {
		peers[p.State]++
	}
	for state, n := range peers {
		gauge("peers", "Peers in the address book, by state.", n, "state", state)
	}
	warnings, faults := map[string]uint64{}, uint64(0)
	for _, w := range s.Warnings {
		if warnings[w.Code]++; w.Fault {
			faults++
		}
	}
	for code, n := range warnings {
		gauge("warnings", "Current warnings, by code.", n, "code", code)
	}
	gauge("faults", "Current warnings that are faults.", faults)

	for _, d := range s.Counters.Dials {
		counter("dials_total", "Dials, by outcome.", d.Count, "outcome", d.Outcome)
	}
	const lookups = "DNS look-ups of seeds and host names, by outcome."
	counter("lookups_total", lookups, s.Counters.Lookups, "outcome", "ok")
	counter("lookups_total", lookups, s.Counters.FailedLookups, "outcome", "failed")
	counter("refused_connections_total", "Inbound connections that were not admitted.", s.Counters.Refused)

	for _, t := range s.Topics {
		counter("messages_published_total", "Messages that this node published.", t.Published, "topic", t.Name)
		counter("messages_received_total", "Messages stored from peers.", t.Received, "topic", t.Name)
		counter("messages_rejected_total", "Messages that the validator rejected.", t.Rejected, "topic", t.Name)
		counter("messages_missed_total", "Messages given up in gaps, or dropped by GossipSub.", t.Missed, "topic", t.Name)
		counter("gaps_total", "Gaps entered in the log.", t.Gaps, "topic", t.Name)
		gauge("lag_messages", "Messages that peers have and this node does not yet.", t.Lag, "topic", t.Name)
		gauge("log_bytes", "Size of the topic's log on disk.", uint64(t.LogBytes), "topic", t.Name)
		gauge("followers", "Connected peers that follow the topic.", uint64(len(t.Followers)), "topic", t.Name)
	}
}
