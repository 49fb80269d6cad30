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
      - {series: 'muster_messages_missed_total{instance="restarted",topic="t"}', values: 7 0x20}
      - {series: 'up{job="muster",instance="sick"}', values: 0x20}
      - {series: 'muster_ready{instance="sick"}', values: 0x20}
      - {series: 'muster_peers{instance="sick",state="failed"}', values: 1x20}
      - {series: 'muster_faults{instance="sick"}', values: 1x20}
      - {series: 'muster_warnings{instance="sick",code="disk-nearly-full"}', values: 1x20}
      - {series: 'muster_lag_messages{instance="sick",topic="t"}', values: 5000x20}
      - {series: 'muster_messages_missed_total{instance="sick",topic="t"}', values: 0+1x20}
    promql_expr_test:
      - expr: count by (instance) (max_over_time(ALERTS{alertstate="firing"}[15m]))
        eval_time: 15m
        exp_samples: [{labels: '{instance="sick"}', value: 7}]
