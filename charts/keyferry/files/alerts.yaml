# A Prometheus rules file, which the chart also makes a PrometheusRule of. docs/monitoring.md is the runbook.
groups:
  - name: keyferry
    rules:
      - alert: KeyferryWebhookDown
        expr: absent(keyferry_serving == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No webhook replica is serving, so pods that ask for secrets cannot be created.
          runbook: docs/monitoring.md#keyferrywebhookdown
      - alert: KeyferryNoLeader
        expr: absent(keyferry_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No reconciler leads, so no Secret is synced and no workload is restarted.
          runbook: docs/monitoring.md#keyferrynoleader
      - alert: KeyferryStuck
        expr: >-
          max by (pod) (keyferry_oldest_task_seconds) > 60
          or max by (pod) (keyferry_source_heartbeat_overdue_seconds) > 120
          or max by (pod) (min_over_time(keyferry_queue_depth[10m])) > 0
          and on (pod) keyferry_leader == 1 and on (pod) keyferry_leader offset 10m == 1
        labels: {severity: critical}
        annotations:
          summary: "Work in {{ $labels.pod }} has stopped moving."
          runbook: docs/monitoring.md#keyferrystuck
      - alert: KeyferrySourceDown
        expr: min by (source) (keyferry_source_ready) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The SecretSource {{ $labels.source }} is not ready."
          runbook: docs/monitoring.md#keyferrysourcedown
      - alert: KeyferryDeliveriesFailing
        expr: sum by (reason) (rate(keyferry_actions_total{action=~"delivery|reload", outcome="failed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pods keep failing to get their secrets: {{ $labels.reason }}."
          runbook: docs/monitoring.md#keyferrydeliveriesfailing
      - alert: KeyferryPodsWaiting
        expr: max(keyferry_waiting_pods) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods are waiting for their secrets."
          runbook: docs/monitoring.md#keyferrypodswaiting
      - alert: KeyferrySyncFailing
        expr: max by (reason) (keyferry_synced_secrets{reason!="Synced"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Secrets are not current: {{ $labels.reason }}."
          runbook: docs/monitoring.md#keyferrysyncfailing
      - alert: KeyferryPodsStale
        expr: max(keyferry_oldest_stale_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A workload has held an old value for over an hour.
          runbook: docs/monitoring.md#keyferrypodsstale
      - alert: KeyferryRolloutHeld
        expr: max(keyferry_workloads{state="held"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} workloads are held, because the first to get a new value failed."
          runbook: docs/monitoring.md#keyferryrolloutheld
      - alert: KeyferryUninjectedPods
        expr: max(keyferry_uninjected_pods) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods ask for secrets but run without them."
          runbook: docs/monitoring.md#keyferryuninjectedpods
      - alert: KeyferryIssuesFailing
        expr: sum by (reason) (rate(keyferry_actions_total{action="issue", outcome!="ok"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Values keep failing to be issued: {{ $labels.reason }}."
          runbook: docs/monitoring.md#keyferryissuesfailing
      - alert: KeyferryLeasesNotRenewed
        expr: max by (source) (keyferry_issued_values{state="NotRenewed"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} leases from {{ $labels.source }} cannot be renewed, and will end with their TTL."
          runbook: docs/monitoring.md#keyferryleasesnotrenewed
      - alert: KeyferryValuesEnding
        expr: >-
          max(keyferry_workloads{reason="Expired"}) > 0
          or max(keyferry_outliving_pods) > 0
          or max(keyferry_issued_values{state="Late"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An issued value that is in use has ended, or is about to and has not been replaced.
          runbook: docs/monitoring.md#keyferryvaluesending
      - alert: KeyferryValuesNotRevoked
        expr: max by (source) (keyferry_issued_values{state="NotRevoked"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} values from {{ $labels.source }} may still work, though nothing holds them."
          runbook: docs/monitoring.md#keyferryvaluesnotrevoked
      - alert: KeyferryCertificateExpiring
        expr: min by (certificate) ((keyferry_certificate_expiry_timestamp_seconds - time()) / keyferry_certificate_validity_seconds) < 0.1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.certificate }} certificate was not renewed, and has under a tenth of its life left."
          runbook: docs/monitoring.md#keyferrycertificateexpiring
