# promtool test rules deploy/alerts_test.yml
# One sample a minute, from time 0. A check without exp_alerts expects silence.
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
        exp_alerts:
          - exp_labels: {job: opsd, severity: critical}
            exp_annotations: {summary: "The daemon does not answer."}

  - name: the job has been dropped from Prometheus
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - alertname: OpsdDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: opsd, severity: critical}
            exp_annotations: {summary: "The daemon does not answer."}

  - name: polling stops
    interval: 1m
    input_series:
      - {series: 'opsd_last_poll_timestamp_seconds', values: 0+60x10 600x20}
      - {series: 'opsd_poll_interval_seconds', values: 30x30}
    alert_rule_test:
      - {alertname: OpsdNotPolling, eval_time: 15m}
      - alertname: OpsdNotPolling
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The daemon answers, but has stopped polling its sources."}

  - name: the disk fills
    interval: 1m
    input_series:
      - {series: 'opsd_free_disk_bytes', values: 9000000000x20 2000000000x20}
      - {series: 'opsd_state_writable', values: 1x30 0x10}
    alert_rule_test:
      - {alertname: OpsdDiskLow, eval_time: 20m}
      - {alertname: OpsdStateUnwritable, eval_time: 30m}
      - alertname: OpsdDiskLow
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The state folder has 2GB free."}
      - alertname: OpsdStateUnwritable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The state folder cannot be written."}

  - name: the store blinks, then fails
    interval: 1m
    input_series:
      - {series: 'opsd_store_up', values: 1 0 0 1 0x10}
    alert_rule_test:
      - {alertname: OpsdStoreDown, eval_time: 2m}
      - alertname: OpsdStoreDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The store cannot be written. Products wait."}

  - name: the webhook is busy, then fails
    interval: 1m
    input_series:
      - {series: 'opsd_unsent_notifications', values: 4x60}
      - {series: 'opsd_webhook_errors_total', values: 0x30 1+1x30}
    alert_rule_test:
      - {alertname: OpsdWebhookFailing, eval_time: 30m}
      - alertname: OpsdWebhookFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "4 notifications wait for the webhook."}

  - name: a reload is refused, then mended
    interval: 1m
    input_series:
      - {series: 'opsd_configuration_refused', values: 1 1 0}
    alert_rule_test:
      - alertname: OpsdConfigurationRefused
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A reload was refused. The old configuration is still in use."}
      - {alertname: OpsdConfigurationRefused, eval_time: 2m}

  - name: one worker dies, then more
    interval: 1m
    input_series:
      - {series: 'opsd_worker_restarts_total', values: 0x60 1x20 3x20}
    alert_rule_test:
      - {alertname: OpsdWorkersDying, eval_time: 70m}
      - alertname: OpsdWorkersDying
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Three or more workers died or hung within an hour."}

  - name: products come at 20 past, until the feed stops after 02:00
    interval: 1m
    input_series:
      - {series: 'opsd_newest_product_timestamp_seconds{pipeline="tropopause"}', values: 0x79 3600x59 7200x260}
      - {series: 'opsd_deadline_seconds{pipeline="tropopause"}', values: 1800x400}
      - {series: 'opsd_in_season{pipeline="tropopause"}', values: 1x400}
      - {series: 'opsd_paused{pipeline="tropopause"}', values: 0x400}
      - {series: 'opsd_model_missing{pipeline="tropopause",required="true"}', values: 0x400}
    alert_rule_test:
      - {alertname: OpsdProductStale, eval_time: 79m}
      - {alertname: OpsdProductStale, eval_time: 139m}
      - {alertname: OpsdProductStale, eval_time: 225m}
      - alertname: OpsdProductStale
        eval_time: 226m
        exp_alerts:
          - exp_labels: {pipeline: tropopause, severity: critical}
            exp_annotations: {summary: "The next tropopause product is overdue."}
      - {alertname: OpsdModelMissing, eval_time: 226m}

  - name: a pause has its own alert
    interval: 1m
    input_series:
      - {series: 'opsd_newest_product_timestamp_seconds{pipeline="tropopause"}', values: 0x400}
      - {series: 'opsd_deadline_seconds{pipeline="tropopause"}', values: 1800x400}
      - {series: 'opsd_in_season{pipeline="tropopause"}', values: 1x400}
      - {series: 'opsd_paused{pipeline="tropopause"}', values: 1x400}
      - {series: 'opsd_model_missing{pipeline="tropopause",required="true"}', values: 0x400}
    alert_rule_test:
      - {alertname: OpsdPaused, eval_time: 30m}
      - alertname: OpsdPaused
        eval_time: 200m
        exp_alerts:
          - exp_labels: {pipeline: tropopause, severity: warning}
            exp_annotations: {summary: "tropopause has been paused for over an hour."}
      - {alertname: OpsdProductStale, eval_time: 200m}

  - name: a missing model has its own alert
    interval: 1m
    input_series:
      - {series: 'opsd_newest_product_timestamp_seconds{pipeline="tropopause"}', values: 0x400}
      - {series: 'opsd_deadline_seconds{pipeline="tropopause"}', values: 1800x400}
      - {series: 'opsd_in_season{pipeline="tropopause"}', values: 1x400}
      - {series: 'opsd_paused{pipeline="tropopause"}', values: 0x400}
      - {series: 'opsd_model_missing{pipeline="tropopause",required="true"}', values: 1x400}
    alert_rule_test:
      - alertname: OpsdModelMissing
        eval_time: 200m
        exp_alerts:
          - exp_labels: {pipeline: tropopause, required: "true", severity: critical}
            exp_annotations: {summary: "No model is valid for the tropopause input, so nothing is published."}
      - {alertname: OpsdProductStale, eval_time: 200m}
      - {alertname: OpsdPublishingWithoutModel, eval_time: 200m}

  - name: out of season nobody is told, and a new season gets two hours
    interval: 1m
    input_series:
      - {series: 'opsd_newest_product_timestamp_seconds{pipeline="tropopause"}', values: 0x400}
      - {series: 'opsd_deadline_seconds{pipeline="tropopause"}', values: 1800x400}
      - {series: 'opsd_in_season{pipeline="tropopause"}', values: 0x200 1x200}
      - {series: 'opsd_paused{pipeline="tropopause"}', values: 0x400}
      - {series: 'opsd_model_missing{pipeline="tropopause",required="true"}', values: 1x200 0x200}
      - {series: 'opsd_source_last_input_timestamp_seconds{pipeline="tropopause",source="0",url="/data/fy4a"}', values: 0x400}
    alert_rule_test:
      - {alertname: OpsdProductStale, eval_time: 200m}
      - {alertname: OpsdModelMissing, eval_time: 200m}
      - {alertname: OpsdSourceSilent, eval_time: 200m}
      - {alertname: OpsdProductStale, eval_time: 300m}
      - {alertname: OpsdSourceSilent, eval_time: 300m}
      - alertname: OpsdProductStale
        eval_time: 330m
        exp_alerts:
          - exp_labels: {pipeline: tropopause, severity: critical}
            exp_annotations: {summary: "The next tropopause product is overdue."}

  - name: profiles without a model still go stale
    interval: 1m
    input_series:
      - {series: 'opsd_newest_product_timestamp_seconds{pipeline="profiles"}', values: 0x200}
      - {series: 'opsd_deadline_seconds{pipeline="profiles"}', values: 2400x200}
      - {series: 'opsd_in_season{pipeline="profiles"}', values: 1x200}
      - {series: 'opsd_model_missing{pipeline="profiles",required="false"}', values: 1x200}
    alert_rule_test:
      - alertname: OpsdPublishingWithoutModel
        eval_time: 10m
        exp_alerts:
          - exp_labels: {pipeline: profiles, required: "false", severity: warning}
            exp_annotations: {summary: "The profiles products are made without a model."}
      - {alertname: OpsdModelMissing, eval_time: 10m}
      - {alertname: OpsdProductStale, eval_time: 115m}
      - alertname: OpsdProductStale
        eval_time: 116m
        exp_alerts:
          - exp_labels: {pipeline: profiles, severity: critical}
            exp_annotations: {summary: "The next profiles product is overdue."}

  - name: a run fails
    interval: 1m
    input_series:
      - {series: 'opsd_runs_total{pipeline="tropopause",result="product"}', values: 0+1x120}
      - {series: 'opsd_runs_total{pipeline="tropopause",result="failed"}', values: 0x30 1x90}
    alert_rule_test:
      - {alertname: OpsdRunsFailing, eval_time: 30m}
      - alertname: OpsdRunsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {pipeline: tropopause, severity: warning}
            exp_annotations: {summary: "A tropopause run failed within the last hour."}
      - {alertname: OpsdRunsFailing, eval_time: 100m}

  - name: a backlog shrinks, then sticks
    interval: 1m
    input_series:
      - {series: 'opsd_backlog_slots{pipeline="tropopause"}', values: 100-1x60 40x90}
    alert_rule_test:
      - {alertname: OpsdBacklog, eval_time: 60m}
      - alertname: OpsdBacklog
        eval_time: 130m
        exp_alerts:
          - exp_labels: {pipeline: tropopause, severity: warning}
            exp_annotations: {summary: "40 tropopause slots are due, and the number is not falling."}

  - name: coverage that is always low is quiet, and a drop is not
    interval: 1m
    input_series:
      - {series: 'opsd_coverage_ratio{pipeline="profiles"}', values: 0.2x200 0.05x60}
    alert_rule_test:
      - {alertname: OpsdCoverageDropped, eval_time: 200m}
      - alertname: OpsdCoverageDropped
        eval_time: 240m
        exp_alerts:
          - exp_labels: {pipeline: profiles, severity: warning}
            exp_annotations: {summary: "The newest profiles product covers under half of what is usual."}

  - name: a source cannot be listed
    interval: 1m
    input_series:
      - {series: 'opsd_source_up{pipeline="tropopause",source="0",url="/data/fy4a"}', values: 1x10 0x20}
    alert_rule_test:
      - {alertname: OpsdSourceDown, eval_time: 15m}
      - alertname: OpsdSourceDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {pipeline: tropopause, source: "0", url: /data/fy4a, severity: warning}
            exp_annotations: {summary: "The source /data/fy4a cannot be listed."}

  - name: one of two sources falls silent
    interval: 1m
    input_series:
      - {series: 'opsd_in_season{pipeline="tropopause"}', values: 1x200}
      - {series: 'opsd_source_last_input_timestamp_seconds{pipeline="tropopause",source="0",url="/data/fy4a"}', values: 0x200}
      - {series: 'opsd_source_last_input_timestamp_seconds{pipeline="tropopause",source="1",url="/data/fy4b"}', values: 0+60x200}
    alert_rule_test:
      - {alertname: OpsdSourceSilent, eval_time: 90m}
      - alertname: OpsdSourceSilent
        eval_time: 105m
        exp_alerts:
          - exp_labels: {pipeline: tropopause, source: "0", url: /data/fy4a, severity: warning}
            exp_annotations: {summary: "The source /data/fy4a has offered no new file for 90 minutes."}

  - name: one of two stations falls silent
    interval: 1m
    input_series:
      - {series: 'opsd_station_last_observation_timestamp_seconds{station="QOMS"}', values: 0x200}
      - {series: 'opsd_station_last_observation_timestamp_seconds{station="NAMORS"}', values: 0+60x200}
    alert_rule_test:
      - {alertname: OpsdStationSilent, eval_time: 180m}
      - alertname: OpsdStationSilent
        eval_time: 195m
        exp_alerts:
          - exp_labels: {station: QOMS, severity: warning}
            exp_annotations: {summary: "QOMS has sent no observation for three hours."}

  - name: one file is refused, then more
    interval: 1m
    input_series:
      - {series: 'opsd_inputs_refused_total{pipeline="tropopause",reason="damaged"}', values: 0x180 1x30 3x30}
    alert_rule_test:
      - {alertname: OpsdInputsRefused, eval_time: 200m}
      - alertname: OpsdInputsRefused
        eval_time: 220m
        exp_alerts:
          - exp_labels: {pipeline: tropopause, reason: damaged, severity: warning}
            exp_annotations: {summary: "Three or more tropopause files were refused as damaged."}

  - name: the input drifts
    interval: 1m
    input_series:
      - {series: 'opsd_drift_ratio{pipeline="tropopause"}', values: 0.05x200 0.6x200}
    alert_rule_test:
      - {alertname: OpsdInputDrift, eval_time: 300m}
      - alertname: OpsdInputDrift
        eval_time: 390m
        exp_alerts:
          - exp_labels: {pipeline: tropopause, severity: warning}
            exp_annotations: {summary: "Much of the tropopause input is unlike the model's training data."}

  - name: skill counts once there are enough samples
    interval: 1m
    input_series:
      - {series: 'opsd_model_skill_ratio{pipeline="profiles",variable="air_temperature"}', values: 1.2x200}
      - {series: 'opsd_model_skill_samples{pipeline="profiles"}', values: 5x100 50x100}
    alert_rule_test:
      - {alertname: OpsdSkillLost, eval_time: 100m}
      - alertname: OpsdSkillLost
        eval_time: 170m
        exp_alerts:
          - exp_labels: {pipeline: profiles, variable: air_temperature, severity: warning}
            exp_annotations: {summary: "The profiles model does worse than its baseline for air_temperature."}

  - name: training fails, then gives a candidate
    interval: 1m
    input_series:
      - {series: 'opsd_training_trouble{pipeline="tropopause"}', values: 1x90 0x10}
      - {series: 'opsd_model_candidate_waiting{pipeline="tropopause"}', values: 0x90 1x10}
    alert_rule_test:
      - {alertname: OpsdTrainingTrouble, eval_time: 30m}
      - alertname: OpsdTrainingTrouble
        eval_time: 70m
        exp_alerts:
          - exp_labels: {pipeline: tropopause, severity: warning}
            exp_annotations: {summary: "Training or verification of tropopause has failed, or the gate refused its model."}
      - {alertname: OpsdCandidateWaiting, eval_time: 70m}
      - alertname: OpsdCandidateWaiting
        eval_time: 95m
        exp_alerts:
          - exp_labels: {pipeline: tropopause, severity: info}
            exp_annotations: {summary: "A new tropopause model has passed the gate, and waits to be activated."}
