# For promtool. Each check lists every alert that fires at that time, so it also shows that the others do not.
rule_files: [../keyferry/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: nothing to do, and troubles that pass
    interval: 1m
    input_series:
      - &leader {series: 'keyferry_leader{pod="r1"}', values: 1+0x100}
      - &serving {series: 'keyferry_serving{pod="w1"}', values: 1+0x100}
      - &expiry {series: 'keyferry_certificate_expiry_timestamp_seconds{pod="w1", certificate="admission"}', values: 10000+0x100}
      - {series: 'keyferry_certificate_validity_seconds{pod="w1", certificate="admission"}', values: 10000+0x100}
      - {series: 'keyferry_leader{pod="r2"}', values: 1+0x5 0+0x94}
      - {series: 'keyferry_queue_depth{pod="r2", controller="rollouts"}', values: 4+0x100}
      - {series: 'keyferry_queue_depth{pod="r1", controller="rollouts"}', values: 9+0x8 0 9+0x8 0+0x80}
      - {series: 'keyferry_oldest_task_seconds{pod="r1"}', values: 15+0x100}
      - {series: 'keyferry_source_heartbeat_overdue_seconds{pod="r1", source="vault"}', values: 0 60 0+0x98}
      - {series: 'keyferry_source_ready{pod="r1", source="vault"}', values: 1 0 0 0 1+0x96}
      - {series: 'keyferry_actions_total{action="delivery", outcome="failed", reason="Unavailable"}', values: 0 5 9+0x98}
      - {series: 'keyferry_actions_total{action="delivery", outcome="stale"}', values: 0+5x100}
      - {series: 'keyferry_actions_total{action="admission", outcome="refused", reason="Denied"}', values: 0+5x100}
      - {series: 'keyferry_waiting_pods{pod="r1"}', values: 3+0x5 0+0x94}
      - {series: 'keyferry_uninjected_pods{pod="r1"}', values: 3 3 0+0x98}
      - {series: 'keyferry_synced_secrets{pod="r1", reason="Synced"}', values: 40+0x100}
      - {series: 'keyferry_workloads{pod="r1", state="waiting"}', values: 7+0x100}
      - {series: 'keyferry_oldest_stale_seconds{pod="r1"}', values: 0+60x50 0+0x49}
    promql_expr_test:
      - {eval_time: 100m, expr: 'last_over_time(ALERTS{alertstate="firing"}[101m])', exp_samples: []}

  - name: everything is gone
    interval: 1m
    input_series:
      - {series: 'keyferry_leader{pod="r1"}', values: 1 0+0x10}
      - *expiry # A replica may have its certificate, and still wait for something else.
      - {series: 'keyferry_serving{pod="w1"}', values: 0+0x10}
    promql_expr_test:
      - eval_time: 5m
        expr: &firing count without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples:
          - {value: 1, labels: '{alertname="KeyferryNoLeader"}'}
          - {value: 1, labels: '{alertname="KeyferryWebhookDown"}'}

  - name: stuck in each of three ways
    interval: 1m
    input_series:
      - *expiry
      - *serving
      - *leader
      - {series: 'keyferry_queue_depth{pod="r1", controller="rollouts"}', values: 0 1+1x20}
      - {series: 'keyferry_source_heartbeat_overdue_seconds{pod="r2", source="vault"}', values: 0+60x20}
      - {series: 'keyferry_oldest_task_seconds{pod="w1"}', values: 0+60x20}
    promql_expr_test:
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="KeyferryStuck", pod="r1"}'}
          - {value: 1, labels: '{alertname="KeyferryStuck", pod="r2"}'}
          - {value: 1, labels: '{alertname="KeyferryStuck", pod="w1"}'}

  - name: a store is down
    interval: 1m
    input_series:
      - *expiry
      - *serving
      - *leader
      - {series: 'keyferry_source_ready{pod="r1", source="vault"}', values: 0+0x20}
      - {series: 'keyferry_source_ready{pod="r1", source="aws"}', values: 1+0x20}
      - {series: 'keyferry_actions_total{action="delivery", outcome="failed", reason="Unavailable"}', values: 1+12x20}
      - {series: 'keyferry_waiting_pods{pod="r1"}', values: 1+0x20}
      - {series: 'keyferry_synced_secrets{pod="r1", reason="Unavailable"}', values: 2+0x20}
    promql_expr_test:
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="KeyferrySourceDown", source="vault"}'}
          - {value: 1, labels: '{alertname="KeyferryDeliveriesFailing", reason="Unavailable"}'}
          - {value: 1, labels: '{alertname="KeyferryPodsWaiting"}'}
          - {value: 1, labels: '{alertname="KeyferrySyncFailing", reason="Unavailable"}'}
    alert_rule_test:
      - eval_time: 16m
        alertname: KeyferrySourceDown
        exp_alerts:
          - exp_labels: {severity: warning, source: vault}
            exp_annotations: {summary: The SecretSource vault is not ready., runbook: docs/monitoring.md#keyferrysourcedown}

  - name: pods lack their values
    interval: 1m
    input_series:
      - *expiry
      - *serving
      - *leader
      - {series: 'keyferry_workloads{pod="r1", state="held"}', values: 3+0x70}
      - {series: 'keyferry_oldest_stale_seconds{pod="r1"}', values: 0+60x70}
      - {series: 'keyferry_uninjected_pods{pod="r1"}', values: 1+0x70}
    promql_expr_test:
      - eval_time: 61m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="KeyferryRolloutHeld"}'}
          - {value: 1, labels: '{alertname="KeyferryPodsStale"}'}
          - {value: 1, labels: '{alertname="KeyferryUninjectedPods"}'}

  - name: one replica's certificate was not renewed
    interval: 1m
    input_series:
      - *expiry
      - *serving
      - *leader
      - {series: 'keyferry_certificate_validity_seconds{pod="w1", certificate="admission"}', values: 3600+0x60}
      - {series: 'keyferry_certificate_expiry_timestamp_seconds{pod="w2", certificate="admission"}', values: 3600+0x60}
      - {series: 'keyferry_certificate_validity_seconds{pod="w2", certificate="admission"}', values: 3600+0x60}
    promql_expr_test:
      - {eval_time: 45m, expr: *firing, exp_samples: []}
      - eval_time: 57m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="KeyferryCertificateExpiring", certificate="admission"}'}

  - name: issued values in trouble
    interval: 1m
    input_series:
      - *expiry
      - *serving
      - *leader
      - {series: 'keyferry_actions_total{action="issue", outcome="refused", reason="Denied"}', values: 0+1x20}
      - {series: 'keyferry_issued_values{pod="r1", source="vault", state="Live"}', values: 9+0x20}
      - {series: 'keyferry_issued_values{pod="r1", source="vault", state="NotRenewed"}', values: 1+0x20}
      - {series: 'keyferry_issued_values{pod="r1", source="vault", state="NotRevoked"}', values: 1+0x20}
      - {series: 'keyferry_issued_values{pod="r1", source="vault", state="Late"}', values: 1+0x20}
      - {series: 'keyferry_outliving_pods{pod="r1"}', values: 0+0x20}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="KeyferryIssuesFailing", reason="Denied"}'}
          - {value: 1, labels: '{alertname="KeyferryLeasesNotRenewed", source="vault"}'}
          - {value: 1, labels: '{alertname="KeyferryValuesEnding"}'}
          - {value: 1, labels: '{alertname="KeyferryValuesNotRevoked", source="vault"}'}
