# promtool test rules deploy/alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a restart is quiet, and lasting trouble is not
    interval: 1m
    input_series:
      - {series: 'up{job="muster",instance="restarted"}', values: 1 0 1x20}
      - {series: 'muster_ready{instance="restarted"}', values: 1 0 1x20}
      - {series: 'muster_peers{instance="restarted",state="failed"}', values: 0 1 0x20}
      - {series: 'muster_faults{instance="restarted"}', values: 0 1 0x20}
      - {series: 'muster_lag_messages{instance="restarted",topic="t"}', values: 0 50000 0x20}
      - {series: 'muster_messages_missed_total{instance="restarted",topic="t"}', values: 0x21}
      - {series: 'process_start_time_seconds{job="muster",instance="restarted"}', values: 0 _ 100x20}
      - {series: 'up{job="muster",instance="sick"}', values: 0x20}
      - {series: 'muster_ready{instance="sick"}', values: 0x20}
      - {series: 'muster_peers{instance="sick",state="failed"}', values: 1x20}
      - {series: 'muster_faults{instance="sick"}', values: 1x20}
      - {series: 'muster_warnings{instance="sick",code="disk-nearly-full"}', values: 1x20}
      - {series: 'muster_warnings{instance="sick",code="over-quota"}', values: 1x20}
      - {series: 'muster_lag_messages{instance="sick",topic="t"}', values: 5000x20}
      - {series: 'muster_messages_missed_total{instance="sick",topic="t"}', values: 0+1x20}
    promql_expr_test:
      - expr: count by (instance) (max_over_time(ALERTS{alertstate="firing"}[15m]))
        eval_time: 15m
        exp_samples: [{labels: '{instance="sick"}', value: 8}]

  # Each instance is one history of a node. What matters happens in minute 31.
  - name: a miss is seen however soon after a start it comes, and only for a while
    interval: 1m
    input_series:
      # It misses messages while it runs.
      - {series: 'muster_messages_missed_total{instance="running"}', values: 0x30 7x30}
      # The first scrape of the node, or of the topic, already has the miss.
      - {series: 'muster_messages_missed_total{instance="new"}', values: _x31 7x30}
      # It restarts, and at once misses just as many as it had before.
      - {series: 'muster_messages_missed_total{instance="same-count"}', values: 7x61}
      - {series: 'process_start_time_seconds{instance="same-count"}', values: 0x30 1850x30}
      # It was away for longer than the alert looks back.
      - {series: 'muster_messages_missed_total{instance="long-away"}', values: 0x10 stale _x19 7x30}
      # A restart clears the counter just after the miss.
      - {series: 'muster_messages_missed_total{instance="cleared"}', values: _x31 7 0x29}
      # These three have only an old miss.
      - {series: 'muster_messages_missed_total{instance="restarted"}', values: 7x30 0x30}
      - {series: 'process_start_time_seconds{instance="restarted"}', values: 0x30 1850x30}
      - {series: 'muster_messages_missed_total{instance="not-scraped"}', values: 7x15 stale _x14 7x30}
      - {series: 'muster_messages_missed_total{instance="clock-stepped"}', values: 7x61}
      - {series: 'process_start_time_seconds{instance="clock-stepped"}', values: 0x30 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MusterMessagesMissed"})
        eval_time: 35m
        exp_samples:
          - {labels: '{instance="running"}', value: 1}
          - {labels: '{instance="new"}', value: 1}
          - {labels: '{instance="same-count"}', value: 1}
          - {labels: '{instance="long-away"}', value: 1}
          - {labels: '{instance="cleared"}', value: 1}
      - expr: ALERTS{alertname="MusterMessagesMissed"}
        eval_time: 45m
        exp_samples: []

  - name: a node that keeps crashing is seen, though it is never down for long
    interval: 1m
    input_series:
      - {series: 'up{job="muster",instance="crashing"}', values: 1x20}
      - {series: 'process_start_time_seconds{job="muster",instance="crashing"}', values: 0+60x20}
      # An upgrade and its rollback.
      - {series: 'process_start_time_seconds{job="muster",instance="rolled-back"}', values: 0x5 350x2 530x12}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="MusterNodeRestarting",instance="crashing"}', value: 1}]

  - name: it is seen when the last node leaves service discovery
    interval: 1m
    input_series:
      - {series: 'up{job="muster",instance="gone"}', values: 1x5 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="MusterNoNodes"}', value: 1}]

  - name: a reader is warned of before it is overtaken, and documents only if they stay short
    interval: 1m
    input_series:
      - {series: 'muster_reader_retention_used_ratio{instance="stopped"}', values: 0+0.025x40}
      - {series: 'muster_reader_overtaken_messages{instance="stopped"}', values: 0x39 5}
      - {series: 'muster_reader_retention_used_ratio{instance="busy"}', values: 0.1x40}
      - {series: 'muster_reader_overtaken_messages{instance="busy"}', values: 0x40}
      - {series: 'muster_documents_short{instance="stopped"}', values: 1x40}
      - {series: 'muster_documents_lost{instance="stopped"}', values: 0x40}
      - {series: 'muster_documents_short{instance="busy"}', values: 1x10 0x30}
      - {series: 'muster_documents_lost{instance="busy"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing",instance!=""})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="MusterReaderBehind",instance="stopped"}', value: 1}]
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing",instance!=""})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="MusterReaderOvertaken",instance="stopped"}', value: 1}
          - {labels: '{alertname="MusterDocumentsShort",instance="stopped"}', value: 1}
