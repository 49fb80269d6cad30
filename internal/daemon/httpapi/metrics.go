package httpapi

import (
	"cmp"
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
	members := map[string]uint64{"alive": 0, "left": 0, "failed": 0}
	for _, m := range c.node.Members() {
		members[m.State]++
	}
	for state, n := range members {
		gauge("members", "Members of the whole cluster, by state.", n, "state", state)
	}
	gauge("values", "Keys that have a shared value.", uint64(s.Values))
	gauge("value_bytes", "Size of the shared values and their keys.", uint64(s.ValueBytes))
	d := s.Documents
	gauge("documents", "Documents in the whole cluster.", uint64(d.Count))
	gauge("documents_short", "Documents that have too few live copies.", uint64(d.Short))
	gauge("documents_lost", "Documents whose holders are all gone.", uint64(d.Lost))
	gauge("documents_held", "Documents of which this node keeps a copy.", uint64(d.Held))
	const onDisk = "Size of the documents on this node's disk, by whether they are kept or cached."
	gauge("document_disk_bytes", onDisk, uint64(d.HeldBytes), "kind", "kept")
	gauge("document_disk_bytes", onDisk, uint64(d.CacheBytes), "kind", "cached")
	gauge("document_put_bytes", "What this node has used of its quota for documents.", uint64(d.PutBytes))
	gauge("document_quota_bytes", "This node's quota for documents.", uint64(d.Quota))
	counter("document_sent_bytes_total", "Bytes of documents sent to peers.", d.SentBytes)
	counter("document_received_bytes_total", "Bytes of documents received from peers, and found right.", d.ReceivedBytes)
	counter("document_wrong_chunks_total", "Chunks from peers that were wrong.", d.WrongChunks)
	counter("documents_damaged_total", "Times that a copy of this node's was found damaged.", d.Damaged)
	gauge("bans", "Bans that are in force.", uint64(len(c.node.Bans())))
	warnings, faults := map[string]uint64{}, uint64(0)
	for _, w := range s.Warnings {
		warnings[w.Code]++
		if w.Fault {
			faults++
		}
	}
	for code, n := range warnings {
		gauge("warnings", "Current warnings, by code.", n, "code", code)
	}
	gauge("faults", "Current warnings that are faults.", faults)

	for _, dials := range s.Counters.Dials {
		counter("dials_total", "Dials, by outcome.", dials.Count, "outcome", dials.Outcome)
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
	c.collectReaders(out)
}

// collectReaders sums the topics of a pattern, since peers choose their names.
func (c collector) collectReaders(out chan<- prometheus.Metric) {
	type subject struct{ reader, topic string }
	sums := map[subject]muster.ReaderStatus{}
	for _, r := range c.node.Readers() {
		key := subject{r.Name, cmp.Or(r.Pattern, r.Topic)}
		sum := sums[key]
		sum.Lag += r.Lag
		sum.Overtaken += r.Overtaken
		sum.RetentionUsed = max(sum.RetentionUsed, r.RetentionUsed)
		sums[key] = sum
	}
	for key, sum := range sums {
		gauge := func(name, help string, value float64) {
			desc := prometheus.NewDesc("muster_reader_"+name, help, nil, prometheus.Labels{"reader": key.reader, "topic": key.topic})
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value)
		}
		gauge("lag_messages", "Messages past a named reader's place.", float64(sum.Lag))
		gauge("overtaken_messages", "Those of them that retention has dropped.", float64(sum.Overtaken))
		gauge("retention_used_ratio", "How close retention is to dropping the reader's next message, from 0 to 1.", sum.RetentionUsed)
	}
}
