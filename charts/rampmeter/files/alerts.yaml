# Prometheus alert rules for one cluster's rampmeter. Name this file under `rule_files`, or set
# `monitoring.prometheusRule.enabled`.
groups:
  - name: rampmeter
    rules:
      - alert: RampmeterDown
        expr: absent(rampmeter_leader)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica of rampmeter answers scrapes.
          description: If none runs, new pods pace themselves or start unpaced. `rampmeter doctor` says which.
      - alert: RampmeterNoLeader
        expr: max(rampmeter_leader) == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: No replica of rampmeter holds the lease.
          description: Held pods pace themselves and policies are not kept. The controller's log says what it can't list or renew.
      - alert: RampmeterInjectionStopped
        expr: max(rampmeter_injection_stopped) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A node can't pull or run the waiter's image.
          description: New pods start unpaced where it fails. Make the image available. The InjectionStopped Event has the cause.
      - alert: RampmeterPodsBlocked
        # Those that can be replaced are gone by then.
        expr: max(max_over_time(rampmeter_blocked_pods[1m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Pods can't start because their waiter can't be pulled or run, and rampmeter can't replace them.
          description: "`rampmeter status` and the WaiterFailed Events name them. Make the image available, or delete them and create them again."
      - alert: RampmeterInjectionRefused
        # The same outcome is counted while injection is stopped, which has its own alert.
        expr: |-
          sum(increase(rampmeter_admissions_total{outcome="guarded"}[10m])) > 0
          unless max(max_over_time(rampmeter_injection_stopped[15m])) == 1
        labels: {severity: warning}
        annotations:
          summary: An admission policy refuses pods that rampmeter has changed.
          description: Such pods start unpaced. The InjectionRefused Events name them.
      - alert: RampmeterWebhookUnreachable
        expr: max(rampmeter_webhook_unreachable) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The API server can't call rampmeter's webhook.
          description: New pods start unpaced. Check firewalls and network policies for the webhook's port, then run `rampmeter verify`.
      - alert: RampmeterWebhookSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(rampmeter_admission_duration_seconds_bucket[10m]))) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One admission in ten takes over half a second.
          description: After 1 s the API server gives up and the pod starts unpaced. Raise the controller's CPU request.
      - alert: RampmeterCertificateExpiring
        expr: min(rampmeter_certificate_expiry_timestamp_seconds > 0) - time() < 30 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate ends within 30 days.
          description: It should have been replaced 60 days before its end. The controller's log says why it was not.
      - alert: RampmeterTicketWritesFailing
        expr: |-
          sum(rate(rampmeter_ticket_writes_total{result=~"failed|refused"}[10m]))
          / sum(rate(rampmeter_ticket_writes_total[10m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of tickets are not written.
          description: Those pods pace themselves. Look for TicketRefused Events, and at the API server's health.
      - alert: RampmeterPodsOutwaited
        expr: |-
          sum(increase(rampmeter_releases_total{reason="maxWait"}[15m]))
          + sum(increase(rampmeter_waiter_exits_total{went="deadline"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Pods went because their time ran out, not because there was room.
          description: Run `rampmeter why` on one. Add nodes, loosen the policy that held it, or raise maxWait.
      - alert: RampmeterOldGate
        expr: |-
          max(rampmeter_oldest_gate_seconds) > 1800
          or max(last_over_time(rampmeter_gated_pods[1d])) > 0 unless count(rampmeter_gated_pods)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pods have been behind the scheduling gate for over half an hour, or the controller is gone and left some there.
          description: Only the controller lifts a gate. Run `rampmeter why` on one, or `rampmeter release --gated` to let all go.
      - alert: RampmeterPolicyUnusable
        expr: max(rampmeter_policies{state="unusable"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A StartPolicy can't be used, and is ignored.
          description: Its status names the fault. See `kubectl describe startpolicies`.
      - alert: RampmeterRestartsAfterCrowding
        expr: sum(increase(rampmeter_restarts_after_crowding_total[15m])) > 3
        labels: {severity: info}
        annotations:
          summary: Containers are restarting after starts that shared a node's CPU.
          description: RestartedAfterCrowding Events name the pods. Pace their namespace if it is only observed, or declare their rampmeter.dev/startup-cpu.
      - alert: RampmeterPaused
        expr: max(rampmeter_paused) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Pacing has been paused for an hour.
          description: Every pod starts unpaced until `rampmeter resume`.
