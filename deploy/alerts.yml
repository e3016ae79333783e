# Each alert has an entry of the same name in docs/runbook.md. Critical: products are stopping, or have stopped.
groups:
  - name: opsd-daemon
    rules:
      # Every other alert goes quiet when its series vanishes, so this one also fires when the job does.
      - alert: OpsdDown
        expr: up{job="opsd"} == 0 or absent(up{job="opsd"})
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "The daemon does not answer."}
      - alert: OpsdNotPolling
        expr: time() - opsd_last_poll_timestamp_seconds > 2 * opsd_poll_interval_seconds + 300
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "The daemon answers, but has stopped polling its sources."}
      - alert: OpsdStateUnwritable
        expr: opsd_state_writable == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The state folder cannot be written."}
      - alert: OpsdDiskLow
        expr: opsd_free_disk_bytes < 5e9
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The state folder has {{ $value | humanize }}B free."}
      - alert: OpsdStoreDown
        expr: opsd_store_up == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The store cannot be written. Products wait."}
      - alert: OpsdWebhookFailing
        expr: opsd_unsent_notifications > 0 and increase(opsd_webhook_errors_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} notifications wait for the webhook."}
      - alert: OpsdConfigurationRefused
        expr: opsd_configuration_refused == 1
        labels: {severity: warning}
        annotations: {summary: "A reload was refused. The old configuration is still in use."}
      - alert: OpsdWorkersDying
        expr: increase(opsd_worker_restarts_total[1h]) > 2.5
        labels: {severity: warning}
        annotations: {summary: "Three or more workers died or hung within an hour."}

  - name: opsd-products
    rules:
      # The next hour's product is a quarter of an hour past its deadline. A pause and a missing model have
      # alerts of their own, and a season's first product gets the time to arrive.
      - alert: OpsdProductStale
        expr: |
          time() - opsd_newest_product_timestamp_seconds > 3600 + opsd_deadline_seconds + 900
          and min_over_time(opsd_in_season[2h]) == 1
          unless opsd_paused == 1
          unless ignoring (required) opsd_model_missing{required="true"} == 1
        labels: {severity: critical}
        annotations: {summary: "The next {{ $labels.pipeline }} product is overdue."}
      - alert: OpsdModelMissing
        expr: opsd_model_missing{required="true"} == 1 and ignoring (required) opsd_in_season == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No model is valid for the {{ $labels.pipeline }} input, so nothing is published."}
      - alert: OpsdPublishingWithoutModel
        expr: opsd_model_missing{required="false"} == 1 unless ignoring (required) opsd_in_season == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.pipeline }} products are made without a model."}
      - alert: OpsdPaused
        expr: opsd_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.pipeline }} has been paused for over an hour."}
      - alert: OpsdRunsFailing
        expr: sum without (result) (increase(opsd_runs_total{result=~"failed|crashed"}[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: "A {{ $labels.pipeline }} run failed within the last hour."}
      - alert: OpsdBacklog
        expr: opsd_backlog_slots > 0 and delta(opsd_backlog_slots[30m]) >= 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} {{ $labels.pipeline }} slots are due, and the number is not falling."}
      - alert: OpsdCoverageDropped
        expr: opsd_coverage_ratio{pipeline!="stations"} < 0.5 * quantile_over_time(0.5, opsd_coverage_ratio[7d])
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The newest {{ $labels.pipeline }} product covers under half of what is usual."}

  - name: opsd-inputs
    rules:
      - alert: OpsdSourceDown
        expr: opsd_source_up == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The source {{ $labels.url }} cannot be listed."}
      - alert: OpsdSourceSilent
        expr: |
          time() - opsd_source_last_input_timestamp_seconds > 5400
          and ignoring (source, url) min_over_time(opsd_in_season[2h]) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The source {{ $labels.url }} has offered no new file for 90 minutes."}
      - alert: OpsdStationSilent
        expr: time() - opsd_station_last_observation_timestamp_seconds > 3 * 3600
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.station }} has sent no observation for three hours."}
      - alert: OpsdInputsRefused
        expr: increase(opsd_inputs_refused_total[3h]) > 2.5
        labels: {severity: warning}
        annotations: {summary: "Three or more {{ $labels.pipeline }} files were refused as {{ $labels.reason }}."}

  - name: opsd-models
    rules:
      - alert: OpsdInputDrift
        expr: opsd_drift_ratio > 0.2
        for: 3h
        labels: {severity: warning}
        annotations: {summary: "Much of the {{ $labels.pipeline }} input is unlike the model's training data."}
      - alert: OpsdSkillLost
        expr: opsd_model_skill_ratio > 1 and ignoring (variable) opsd_model_skill_samples >= 24
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.pipeline }} model does worse than its baseline for {{ $labels.variable }}."}
      - alert: OpsdTrainingTrouble
        expr: opsd_training_trouble == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Training or verification of {{ $labels.pipeline }} has failed, or the gate refused its model."}
      - alert: OpsdCandidateWaiting
        expr: opsd_model_candidate_waiting == 1
        labels: {severity: info}
        annotations: {summary: "A new {{ $labels.pipeline }} model has passed the gate, and waits to be activated."}
