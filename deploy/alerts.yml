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
      - alert: MusterNoNodes
        # With service discovery, a node that is gone has no series for the rule above to see.
        expr: absent(up{job="muster"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No node is scraped under the job name muster. Check the nodes, and the scrape configuration."
      - alert: MusterNodeRestarting
        # A node that is restarted after each crash may never be down or unready for two minutes on end.
        expr: changes(process_start_time_seconds{job="muster"}[15m]) >= 4
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 15 minutes. Its log says why."
      - alert: MusterNotReady
        expr: muster_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} lacks peers, is still catching up, or has a stalled topic. `muster status` says which."
      - alert: MusterMessagesMissed
        # A node that returns too late misses messages in its first second. Its counter is then
        # above zero at the first scrape, and increase() sees no rise. So there are four cases:
        #   1. the counter rose between two scrapes;
        #   2. it rose while the node was not being scraped;
        #   3. it is new, and was above zero;
        #   4. it is above zero in a new process, perhaps at the same count as in the old one.
        #      A start time moves a little when the clock is set, so 5 s are allowed.
        expr: |
          increase(muster_messages_missed_total[10m]) > 0
          or (max_over_time(muster_messages_missed_total[10m]) > last_over_time(muster_messages_missed_total[1h] offset 10m))
          or (max_over_time(muster_messages_missed_total[10m]) > 0 unless last_over_time(muster_messages_missed_total[1h] offset 10m))
          or (muster_messages_missed_total > 0 and on (job, instance)
            process_start_time_seconds - last_over_time(process_start_time_seconds[1h] offset 10m) > 5)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gave up messages of {{ $labels.topic }}. Raise the retention, unless the node is new to the topic and these had expired before it came."
      - alert: MusterDiskFailing
        expr: muster_warnings{code=~"disk-nearly-full|storage-failing|sync-failed|disk-stalled"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.code }}. Free some space, or mend the disk."
      - alert: MusterMemberMisbehaves
        expr: muster_warnings{code=~"overstepped-rights|bad-signature|forged-message|forked-stream|uninvited-publisher|invite-reused|over-quota"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.code }}. `muster doctor` names the member, and `muster ban` puts it out."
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
      - alert: MusterReaderBehind
        expr: muster_reader_retention_used_ratio >= 0.5 and muster_reader_overtaken_messages == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Reader {{ $labels.reader }} on {{ $labels.instance }} has used {{ $value | humanizePercentage }} of the retention of {{ $labels.topic }}. Start its program, or raise the retention."
      - alert: MusterReaderOvertaken
        # The gauge falls to zero when the reader has passed the gap, so it is remembered for a while.
        expr: max_over_time(muster_reader_overtaken_messages[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Retention dropped {{ $value }} messages of {{ $labels.topic }} before reader {{ $labels.reader }} on {{ $labels.instance }} got to them."
      - alert: MusterDocumentsShort
        expr: muster_documents_short + muster_documents_lost > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} documents have too few copies. `muster doctor` on {{ $labels.instance }} says why."
      - alert: MusterFault
        expr: muster_faults > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a fault. `muster doctor` gives the cause and the fix."
