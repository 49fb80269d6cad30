# Prometheus alert rules for nodes that are scraped under the job name "muster".
groups:
  - name: muster
    rules:
      - alert: MusterNodeDown
        expr: up{job="muster"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Start it before its peers' retention runs out."
      - alert: MusterNotReady
        expr: muster_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} lacks peers, is still catching up, or has a stalled topic. `muster status` says which."
      - alert: MusterMessagesMissed
        expr: increase(muster_messages_missed_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gave up messages of {{ $labels.topic }}. Raise the retention."
      - alert: MusterDiskFailing
        expr: muster_warnings{code=~"disk-nearly-full|storage-failing|sync-failed|disk-stalled"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.code }}. Free some space, or mend the disk."
      - alert: MusterPeerLost
        expr: muster_peers{state="failed"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost {{ $value }} of its peers. `muster forget` removes one that is gone for good."
      - alert: MusterLagging
        expr: min_over_time(muster_lag_messages[5m]) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} stays behind on {{ $labels.topic }}. Check its disk and its network."
      - alert: MusterFault
        expr: muster_faults > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a fault. `muster doctor` gives the cause and the fix."
