# promtool test rules alerts.test.yml
# Each instance is named for its story. Every check lists all that fire, so the others must be silent.
rule_files: [alerts.yml]
tests:
  - name: an ejection pages, however quick the restart
    interval: 1m
    input_series:
      - { series: 'scx_classics_ejections_total{instance="quick"}', values: 0x5 1x40 }
      - { series: 'scx_classics_ejections_total{instance="slow"}', values: 2x3 stale _ 3x40 }
      - { series: 'scx_classics_ejections_total{instance="long ago, and restarted"}', values: 4x3 stale _ 4x40 }
    promql_expr_test:
      - expr: &firing count by (alertname, severity, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - { labels: '{alertname="SchedulerEjected", severity="critical", instance="quick"}', value: 1 }
          - { labels: '{alertname="SchedulerEjected", severity="critical", instance="slow"}', value: 1 }
      - expr: *firing
        eval_time: 25m
        exp_samples: []

  - name: a unit that gave up pages, and a rollback or a hand-over does not
    interval: 1m
    input_series:
      - { series: 'node_systemd_unit_state{instance="gave up", name="scx-classics@ule.service", state="failed"}', values: 0x5 1x90 }
      - { series: 'node_systemd_unit_state{instance="rolled back", name="scx-classics@ule.service", state="failed"}', values: 0x95 }
      - { series: 'node_systemd_unit_state{instance="rolled back", name="scx-classics@ule.service", state="inactive"}', values: 0x5 1x90 }
      - { series: 'node_systemd_unit_state{instance="another service", name="nginx.service", state="failed"}', values: 1x95 }
      - { series: 'scx_classics_attached{instance="rolled back", scheduler="scx_ule"}', values: 1x5 stale }
      - { series: 'scx_classics_attached{instance="handed over", scheduler="scx_ule"}', values: 1x5 stale }
      - { series: 'scx_classics_attached{instance="handed over", scheduler="scx_fdl"}', values: _x6 1x90 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="SchedulerFailed", severity="critical", instance="gave up"}', value: 1 }
          - { labels: '{alertname="SchedulerGone", severity="info", instance="rolled back"}', value: 1 }
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="SchedulerFailed", severity="critical", instance="gave up"}', value: 1 }

  - name: a restart that hangs pages
    interval: 1m
    input_series:
      - { series: 'scx_classics_attached{instance="stuck"}', values: 1x5 0x20 }
      - { series: 'scx_classics_attached{instance="hotplug"}', values: 1x9 0 0 1x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="SchedulerDetached", severity="critical", instance="stuck"}', value: 1 }

  - name: starving pages, unless the work is best-effort
    interval: 1m
    input_series:
      - { series: 'scx_classics_rescues_total{instance="one task"}', values: 0+4x30 }
      - { series: 'scx_classics_best_effort_rescues_total{instance="one task"}', values: 0x30 }
      - { series: 'scx_classics_rescues_total{instance="beside idle work"}', values: 0+612x30 }
      - { series: 'scx_classics_best_effort_rescues_total{instance="beside idle work"}', values: 0+600x30 }
      - { series: 'scx_classics_rescues_total{instance="idle work"}', values: 0+600x30 }
      - { series: 'scx_classics_best_effort_rescues_total{instance="idle work"}', values: 0+600x30 }
      - { series: 'scx_classics_rescues_total{instance="one burst"}', values: 0x14 500x15 }
      - { series: 'scx_classics_best_effort_rescues_total{instance="one burst"}', values: 0x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - { labels: '{alertname="SchedulerRescuesRising", severity="critical", instance="one task"}', value: 1 }
          - { labels: '{alertname="SchedulerRescuesRising", severity="critical", instance="beside idle work"}', value: 1 }

  - name: missed deadlines page when they are many and go on
    interval: 1m
    input_series:
      - { series: 'scx_classics_cgroup_deadline_misses_total{instance="100 a second", cgroup="/web"}', values: 0+6000x20 }
      - { series: 'scx_classics_cgroup_deadline_misses_total{instance="1 a second", cgroup="/web"}', values: 0+60x20 }
      - { series: 'scx_classics_cgroup_deadline_misses_total{instance="one burst", cgroup="/web"}', values: 0x6 9000x14 }
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="CgroupMissesDeadlines", severity="critical", instance="100 a second"}', value: 1 }

  - name: throttling pages when it takes most of the time
    interval: 1m
    input_series:
      - { series: 'scx_classics_quota_throttled_seconds_total{instance="92%", cgroup="/pod"}', values: 0+55.2x30 }
      - { series: 'scx_classics_quota_throttled_seconds_total{instance="10%", cgroup="/pod"}', values: 0+6x30 }
      - { series: 'scx_classics_quota_throttled_seconds_total{instance="starting up", cgroup="/pod"}', values: 0+55x4 220x25 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="CgroupThrottled", severity="critical", instance="92%"}', value: 1 }

  - name: a latency target pages when over 1% of wake-ups miss it
    interval: 1m
    input_series:
      - { series: 'scx_classics_latency_wakeups_total{instance="97%", rule="unit=redis.service", outcome="met"}', values: 0+9700x30 }
      - { series: 'scx_classics_latency_wakeups_total{instance="97%", rule="unit=redis.service", outcome="over_share"}', values: 0+300x30 }
      - { series: 'scx_classics_latency_wakeups_total{instance="99.5%", rule="unit=redis.service", outcome="met"}', values: 0+9950x30 }
      - { series: 'scx_classics_latency_wakeups_total{instance="99.5%", rule="unit=redis.service", outcome="missed"}', values: 0+50x30 }
      - { series: 'scx_classics_latency_wakeups_total{instance="nearly idle", rule="unit=redis.service", outcome="met"}', values: 0+9x30 }
      - { series: 'scx_classics_latency_wakeups_total{instance="nearly idle", rule="unit=redis.service", outcome="missed"}', values: 0+1x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="LatencyTargetMissed", severity="critical", instance="97%"}', value: 1 }

  - name: drift warns when it is forgotten
    interval: 1m
    input_series:
      - { series: 'scx_classics_drift{instance="forgotten"}', values: 2x90 }
      - { series: 'scx_classics_drift{instance="saved"}', values: 2x30 0x60 }
      - { series: 'scx_classics_drift{instance="none"}', values: 0x90 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: []
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="SchedulerDrifted", severity="warning", instance="forgotten"}', value: 1 }

  - name: a rule that never matches warns
    interval: 1m
    input_series:
      - { series: 'scx_classics_rule_matches{instance="typo", rule="comm=ngnix"}', values: 0x90 }
      - { series: 'scx_classics_rule_matches{instance="removed", rule="comm=ngnix"}', values: 0x65 stale }
      - { series: 'scx_classics_rule_matches{instance="nightly job", rule="comm=backup"}', values: 0 3 0x88 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: []
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="SchedulerRuleUnused", severity="warning", instance="typo"}', value: 1 }
