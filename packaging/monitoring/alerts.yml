# Prometheus alert rules for schedulers that run with --metrics-listen.
# Page on `critical`; `warning` can wait for the morning, and `info` is for the record.
groups:
  - name: scx-classics
    rules:
      # The count is kept on disk, so it shows however soon the scheduler is back.
      - alert: SchedulerEjected
        expr: increase(scx_classics_ejections_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The kernel ejected {{ $labels.scheduler }} on {{ $labels.instance }}"
          description: "`scx-classics status` there gives the reason and the dump."

      # A scheduler's metrics end with it, whatever ended it. Only systemd knows whether that was
      # meant, and node_exporter's systemd collector exports it.
      - alert: SchedulerFailed
        expr: node_systemd_unit_state{name=~"scx-classics@.+", state="failed"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.name }} has given up on {{ $labels.instance }}"
          description: "`scx-classics status` there says which scheduler runs, and `journalctl -u {{ $labels.name }}` why."

      - alert: SchedulerDetached
        expr: scx_classics_attached == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.scheduler }} on {{ $labels.instance }} runs, but is not attached"
          description: "It has not come back after CPU hotplug, and the kernel's scheduler is in charge."

      - alert: SchedulerGone
        expr: >-
          max by (job, instance) (max_over_time(scx_classics_attached[1h]))
          unless on (job, instance) scx_classics_attached
        for: 2m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} no longer has one of our schedulers"
          description: "If nobody stopped it, `scx-classics status` there says whether it was ejected."

      # One task that starves is rescued at least every 15 s.
      - alert: SchedulerRescuesRising
        expr: rate(scx_classics_rescues_total[5m]) - rate(scx_classics_best_effort_rescues_total[5m]) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Ordinary tasks on {{ $labels.instance }} are starving under {{ $labels.scheduler }}"
          description: "They keep waiting for max-wait-ms, until the starvation guard runs them."

      - alert: CgroupMissesDeadlines
        expr: rate(scx_classics_cgroup_deadline_misses_total[2m]) > 10
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.cgroup }} on {{ $labels.instance }} misses {{ printf "%.0f" $value }} deadlines a second'
          description: "Look for overcommitted guarantees in `scx_fdl get`, and for real-time tasks on its CPUs."

      # Misses past a share or a quota count too: the service waits all the same.
      - alert: LatencyTargetMissed
        expr: >-
          sum without (outcome) (rate(scx_classics_latency_wakeups_total{outcome!="met"}[5m]))
          / (sum without (outcome) (rate(scx_classics_latency_wakeups_total[5m])) > 1) > 0.01
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.rule }} on {{ $labels.instance }} misses its latency target in {{ $value | humanizePercentage }} of wake-ups"
          description: "`{{ $labels.scheduler }} get` says how many were over share or quota. For the others, run `scx_ab why`."

      - alert: CgroupThrottled
        expr: rate(scx_classics_quota_throttled_seconds_total[5m]) > 0.5
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.cgroup }} on {{ $labels.instance }} is out of quota {{ $value | humanizePercentage }} of the time"
          description: "Raise its cpu.max. Its cpu.stat does not show this under sched_ext."

      - alert: SchedulerDrifted
        expr: scx_classics_drift > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.scheduler }} on {{ $labels.instance }} runs with settings that a restart would lose"
          description: "`{{ $labels.scheduler }} diff` lists them. `save` keeps them, and `reset` drops them."

      # A rule for a job that comes and goes is fine.
      - alert: SchedulerRuleUnused
        expr: max_over_time(scx_classics_rule_matches[1d]) == 0 and scx_classics_rule_matches
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The rule {{ $labels.rule }} matches nothing on {{ $labels.instance }}"
          description: "`{{ $labels.scheduler }} get` shows what each rule matches."
