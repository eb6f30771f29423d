# Prometheus rules for tmaster. They expect a scrape job called `tmaster`. See docs/operations.md.
groups:
  - name: tmaster
    rules:
      - alert: TmasterDown
        expr: up{job="tmaster"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: TmasterCannotStoreReturns
        expr: >-
          increase(tmaster_returns_total{outcome="not_stored"}[10m]) > 0
          or (tmaster_returns_total{outcome="not_stored"} unless tmaster_returns_total{outcome="not_stored"} offset 10m)
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} could not store returns. Look at its disk or database."}
      - alert: TmasterWithoutDatabase
        expr: tmaster_cluster_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has lost the database, and answers no minion."}
      - alert: TmasterClusterWithoutLeader
        expr: max by (job) (tmaster_cluster_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No master leads, so the schedule and runs stand still."}
      - alert: TmasterFleetShrinks
        expr: >-
          sum by (job) (tmaster_minions_connected)
          < 0.8 * sum by (job) (max_over_time(tmaster_minions_connected[1h]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A fifth of the minions that were connected in the last hour are away."}
      - alert: TmasterJobsMissed
        expr: >-
          increase(tmaster_publishes_given_up_total[15m]) > 0
          or increase(tmaster_latecomers_missed_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Jobs of {{ $labels.instance }} did not reach minions that they were meant for."}
      - alert: TmasterPillarsFail
        expr: >-
          sum by (instance) (rate(tmaster_pillars_total{result!="ok"}[15m]))
          > 0.05 * sum by (instance) (rate(tmaster_pillars_total[15m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Pillars fail on {{ $labels.instance }}. `tmaster minions --failed` names the minions."}
      - alert: TmasterOverloaded
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(tmaster_reactor_lag_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} runs its timers half a second late."}
      - alert: TmasterRunsOutOfFiles
        expr: tmaster_open_files > 0.8 * tmaster_open_files_limit
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} nears its limit of open files. Raise max_open_files."}
      - alert: TmasterGitFails
        expr: tmaster_git_failing_remotes > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} serves old files, since a git remote cannot be fetched."}
      - alert: TmasterChoreFails
        expr: increase(tmaster_task_failures_total[15m]) > 2
        labels: {severity: warning}
        annotations: {summary: "The task {{ $labels.task }} keeps failing on {{ $labels.instance }}. Its log says why."}
      - alert: TmasterKeysDenied
        expr: tmaster_keys{state="denied"} > 0
        for: 15m
        labels: {severity: info}
        annotations: {summary: "A host claims an id that has another key. See `tmaster key list`."}
