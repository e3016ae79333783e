# promtool test rules deploy/alerts_test.yml
# One sample a minute, from time 0. A check without exp_alerts expects silence.
# These are the cases of timing. tests/monitoring/test_health.py fires each alert from a site's own metrics.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a restart is quiet, a longer outage is not
    interval: 1m
    input_series:
      - {series: 'up{job="opsd"}', values: 1 0 0 1 1 0x10}
    alert_rule_test:
      - {alertname: OpsdDown, eval_time: 2m}
      - alertname: OpsdDown
        eval_time: 9m
        exp_alerts: &down
          - exp_labels: {job: opsd, severity: critical}
            exp_annotations:
              summary: "The daemon does not answer."
              runbook_url: docs/runbook.md#opsddown

  - name: the job has been dropped from Prometheus
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - {alertname: OpsdDown, eval_time: 4m, exp_alerts: *down}

  - name: the store blinks, then fails, then recovers
    interval: 1m
    input_series:
      - {series: 'opsd_problem{alertname="OpsdStoreDown",severity="critical"}', values: _ 1 1 stale 1x10 stale}
    alert_rule_test:
      - {alertname: OpsdStoreDown, eval_time: 2m}
      - {alertname: OpsdStoreDown, eval_time: 8m}
      - alertname: OpsdStoreDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The store cannot be written. Products wait."
              runbook_url: docs/runbook.md#opsdstoredown
      - {alertname: OpsdStoreDown, eval_time: 15m}

  - name: a late product is told at once, by its station if it has one
    interval: 1m
    input_series:
      - {series: 'opsd_problem{alertname="OpsdProductStale",severity="critical",pipeline="profiles"}', values: 1}
      - {series: 'opsd_problem{alertname="OpsdProductStale",severity="critical",pipeline="stations",station="QOMS"}', values: 1}
    alert_rule_test:
      - alertname: OpsdProductStale
        eval_time: 0m
        exp_alerts:
          - exp_labels: {pipeline: profiles, severity: critical}
            exp_annotations:
              summary: "The next profiles product is overdue."
              runbook_url: docs/runbook.md#opsdproductstale
          - exp_labels: {pipeline: stations, station: QOMS, severity: critical}
            exp_annotations:
              summary: "The next QOMS product is overdue."
              runbook_url: docs/runbook.md#opsdproductstale
