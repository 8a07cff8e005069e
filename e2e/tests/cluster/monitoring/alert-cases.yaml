# For `promtool test rules`. Each case lists every alert that fires, so it also shows that the others don't.
rule_files: [../../../../charts/rampmeter/files/alerts.yaml]
tests:
  - name: a healthy wake with a change of leader and a replica that has no certificate yet
    interval: 1m
    input_series:
      - {series: 'rampmeter_leader{pod="a"}', values: 1x9 0x60}
      - {series: 'rampmeter_leader{pod="b"}', values: 0x10 1x59}
      - {series: rampmeter_paused, values: 0x70}
      - {series: rampmeter_injection_stopped, values: 0x70}
      - {series: rampmeter_webhook_unreachable, values: 0x70}
      - {series: 'rampmeter_certificate_expiry_timestamp_seconds{pod="a"}', values: 5184000x70}
      - {series: 'rampmeter_certificate_expiry_timestamp_seconds{pod="b"}', values: 0x70}
      - {series: 'rampmeter_policies{state="usable"}', values: 2x70}
      - {series: 'rampmeter_policies{state="unusable"}', values: 0x70}
      - {series: 'rampmeter_admissions_total{outcome="exempt"}', values: 0+9x70}
      - {series: 'rampmeter_admissions_total{outcome="guarded"}', values: 0x70}
      - {series: 'rampmeter_admission_duration_seconds_bucket{le="0.5"}', values: 0+19x70}
      - {series: 'rampmeter_admission_duration_seconds_bucket{le="1.0"}', values: 0+20x70}
      - {series: 'rampmeter_admission_duration_seconds_bucket{le="+Inf"}', values: 0+20x70}
      - {series: 'rampmeter_ticket_writes_total{result="written"}', values: 0+9x70}
      - {series: 'rampmeter_ticket_writes_total{result="gone"}', values: 0+9x70}
      - {series: 'rampmeter_ticket_writes_total{result="failed"}', values: 0+1x70}
      - {series: 'rampmeter_releases_total{reason="room"}', values: 0+9x70}
      - {series: 'rampmeter_releases_total{reason="maxWait"}', values: 4x70}
      - {series: 'rampmeter_waiter_exits_total{went="deadline"}', values: 0x70}
      - {series: rampmeter_restarts_after_crowding_total, values: 0x9 1x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[70m])', eval_time: 70m, exp_samples: []}

  - name: no replica is left
    interval: 1m
    input_series:
      - {series: rampmeter_leader, values: 1 1 stale}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="RampmeterDown"}', value: 1}]}

  - name: both replicas stand by
    interval: 1m
    input_series:
      - {series: 'rampmeter_leader{pod="a"}', values: 0x9}
      - {series: 'rampmeter_leader{pod="b"}', values: 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: [{labels: '{alertname="RampmeterNoLeader"}', value: 1}]}

  - name: an image that can't be pulled is not blamed on a policy, then or afterwards
    interval: 1m
    input_series:
      - &leader {series: rampmeter_leader, values: 1x70}
      - {series: rampmeter_injection_stopped, values: 1x5 0x30}
      - {series: 'rampmeter_admissions_total{outcome="guarded"}', values: 0+1x5 6x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: [{labels: '{alertname="RampmeterInjectionStopped"}', value: 1}]}
      - {expr: *firing, eval_time: 12m, exp_samples: []}

  - name: blocked pods are replaced, and later one stays
    interval: 1m
    input_series:
      - *leader
      - {series: rampmeter_blocked_pods, values: 3 0x8 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="RampmeterPodsBlocked"}', value: 1}]}

  - name: admission policies refuse the waiter and the tickets
    interval: 1m
    input_series:
      - *leader
      - {series: rampmeter_injection_stopped, values: 0x20}
      - {series: 'rampmeter_admissions_total{outcome="guarded"}', values: 0+1x20}
      - {series: 'rampmeter_ticket_writes_total{result="written"}', values: 0+1x20}
      - {series: 'rampmeter_ticket_writes_total{result="refused"}', values: 0+1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="RampmeterInjectionRefused"}', value: 1}
          - {labels: '{alertname="RampmeterTicketWritesFailing"}', value: 1}

  - name: the webhook is unreachable or slow, and one replica's certificate is old
    interval: 1m
    input_series:
      - *leader
      - {series: 'rampmeter_webhook_unreachable{pod="a"}', values: 1x20}
      - {series: 'rampmeter_webhook_unreachable{pod="b"}', values: 0x20}
      - {series: 'rampmeter_admission_duration_seconds_bucket{le="0.5"}', values: 0+1x20}
      - {series: 'rampmeter_admission_duration_seconds_bucket{le="1.0"}', values: 0+2x20}
      - {series: 'rampmeter_admission_duration_seconds_bucket{le="+Inf"}', values: 0+2x20}
      - {series: 'rampmeter_certificate_expiry_timestamp_seconds{pod="a"}', values: 31536000x20}
      - {series: 'rampmeter_certificate_expiry_timestamp_seconds{pod="b"}', values: 864000x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="RampmeterCertificateExpiring"}', value: 1}
          - {labels: '{alertname="RampmeterWebhookSlow"}', value: 1}
          - {labels: '{alertname="RampmeterWebhookUnreachable"}', value: 1}

  - name: one pod is released at maxWait, and later one leaves at its own deadline
    interval: 1m
    input_series:
      - *leader
      - {series: 'rampmeter_releases_total{reason="maxWait"}', values: 0 0 1x40}
      - {series: 'rampmeter_waiter_exits_total{went="deadline"}', values: 0x29 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: &outwaited [{labels: '{alertname="RampmeterPodsOutwaited"}', value: 1}]}
      - {expr: *firing, eval_time: 25m, exp_samples: []}
      - {expr: *firing, eval_time: 31m, exp_samples: *outwaited}

  - name: a policy is unusable
    interval: 1m
    input_series:
      - *leader
      - {series: 'rampmeter_policies{state="unusable"}', values: 1x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="RampmeterPolicyUnusable"}', value: 1}]}

  - name: a pause is forgotten, and pods restart
    interval: 1m
    input_series:
      - *leader
      - {series: rampmeter_paused, values: 1x70}
      - {series: rampmeter_restarts_after_crowding_total, values: 0x59 8x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m, exp_samples: []}
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="RampmeterPaused"}', value: 1}
          - {labels: '{alertname="RampmeterRestartsAfterCrowding"}', value: 1}

  - name: a gate is old
    interval: 1m
    input_series:
      - {series: rampmeter_leader, values: 1x60}
      - {series: rampmeter_gated_pods, values: 1x60}
      - {series: rampmeter_oldest_gate_seconds, values: 0+60x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 40m, exp_samples: [{labels: '{alertname="RampmeterOldGate"}', value: 1}]}

  - name: the last replica leaves gated pods behind
    interval: 1m
    input_series:
      - {series: rampmeter_leader, values: 1 1 stale}
      - {series: rampmeter_gated_pods, values: 0 4 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RampmeterDown"}', value: 1}
          - {labels: '{alertname="RampmeterOldGate"}', value: 1}
