# The daemon judges its own health, and gives each problem its severity and labels. These rules add how long
# a problem must last before somebody is told. docs/metrics.md says how to point the links at your runbook.
groups:
  - name: opsd-daemon
    rules:
      # Every other alert goes quiet when its series vanishes, so this one also fires when the job does.
      - alert: OpsdDown
        expr: up{job="opsd"} == 0 or absent(up{job="opsd"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The daemon does not answer."
          runbook_url: docs/runbook.md#opsddown
      - alert: OpsdNotPolling
        expr: opsd_problem{alertname="OpsdNotPolling"}
        for: 3m
        annotations:
          summary: "The daemon answers, but has stopped polling its sources."
          runbook_url: docs/runbook.md#opsdnotpolling
      - alert: OpsdStateUnwritable
        expr: opsd_problem{alertname="OpsdStateUnwritable"}
        for: 2m
        annotations:
          summary: "The state folder cannot be written."
          runbook_url: docs/runbook.md#opsdstateunwritable
      - alert: OpsdDiskLow
        expr: opsd_problem{alertname="OpsdDiskLow"}
        for: 10m
        annotations:
          summary: "The state folder's disk is nearly full."
          runbook_url: docs/runbook.md#opsddisklow
      - alert: OpsdStoreDown
        expr: opsd_problem{alertname="OpsdStoreDown"}
        for: 5m
        annotations:
          summary: "The store cannot be written. Products wait."
          runbook_url: docs/runbook.md#opsdstoredown
      - alert: OpsdObjectsUnsent
        expr: opsd_problem{alertname="OpsdObjectsUnsent"}
        annotations:
          summary: "An object has waited too long for the store."
          runbook_url: docs/runbook.md#opsdobjectsunsent
      - alert: OpsdWebhookFailing
        expr: opsd_problem{alertname="OpsdWebhookFailing"}
        for: 15m
        annotations:
          summary: "Notifications wait for the webhook."
          runbook_url: docs/runbook.md#opsdwebhookfailing
      - alert: OpsdNoticesSetAside
        expr: opsd_problem{alertname="OpsdNoticesSetAside"}
        annotations:
          summary: "The webhook has refused notices, so its consumer has not been told."
          runbook_url: docs/runbook.md#opsdnoticessetaside
      - alert: OpsdConfigurationRefused
        expr: opsd_problem{alertname="OpsdConfigurationRefused"}
        annotations:
          summary: "A reload was refused. The old configuration is still in use."
          runbook_url: docs/runbook.md#opsdconfigurationrefused
      - alert: OpsdWorkersDying
        expr: opsd_problem{alertname="OpsdWorkersDying"}
        annotations:
          summary: "Workers keep dying or hanging."
          runbook_url: docs/runbook.md#opsdworkersdying

  - name: opsd-products
    rules:
      - alert: OpsdProductStale
        expr: opsd_problem{alertname="OpsdProductStale"}
        annotations:
          summary: "The next {{ or $labels.station $labels.pipeline }} product is overdue."
          runbook_url: docs/runbook.md#opsdproductstale
      - alert: OpsdPaused
        expr: opsd_problem{alertname="OpsdPaused"}
        for: 1h
        annotations:
          summary: "{{ $labels.pipeline }} has been paused for over an hour."
          runbook_url: docs/runbook.md#opsdpaused
      - alert: OpsdRunsFailing
        expr: opsd_problem{alertname="OpsdRunsFailing"}
        annotations:
          summary: "A {{ $labels.pipeline }} run has failed."
          runbook_url: docs/runbook.md#opsdrunsfailing
      - alert: OpsdBacklog
        expr: opsd_problem{alertname="OpsdBacklog"}
        annotations:
          summary: "{{ $labels.pipeline }} slots are due, and their number is not falling."
          runbook_url: docs/runbook.md#opsdbacklog
      - alert: OpsdCoverageDropped
        expr: opsd_problem{alertname="OpsdCoverageDropped"}
        for: 30m
        annotations:
          summary: "The newest {{ $labels.pipeline }} product covers much less than is usual."
          runbook_url: docs/runbook.md#opsdcoveragedropped
      - alert: OpsdImageSuspect
        expr: opsd_problem{alertname="OpsdImageSuspect"}
        annotations:
          summary: "The newest {{ $labels.pipeline }} product is from an image that is frozen or has jumped."
          runbook_url: docs/runbook.md#opsdimagesuspect
      - alert: OpsdForecastAlone
        expr: opsd_problem{alertname="OpsdForecastAlone"}
        annotations:
          summary: "The newest {{ $labels.pipeline }} products rest on the forecast, for want of usable granules."
          runbook_url: docs/runbook.md#opsdforecastalone
      - alert: OpsdProductDegraded
        expr: opsd_problem{alertname="OpsdProductDegraded"}
        for: 3h
        annotations:
          summary: "The {{ $labels.pipeline }} products are made from incomplete input."
          runbook_url: docs/runbook.md#opsdproductdegraded

  - name: opsd-inputs
    rules:
      - alert: OpsdSourceDown
        expr: opsd_problem{alertname="OpsdSourceDown"}
        for: 10m
        annotations:
          summary: "The source {{ $labels.url }} cannot be listed."
          runbook_url: docs/runbook.md#opsdsourcedown
      - alert: OpsdSourceSilent
        expr: opsd_problem{alertname="OpsdSourceSilent"}
        for: 10m
        annotations:
          summary: "The source {{ $labels.url }} has stopped offering files."
          runbook_url: docs/runbook.md#opsdsourcesilent
      - alert: OpsdStationSilent
        expr: opsd_problem{alertname="OpsdStationSilent"}
        for: 10m
        annotations:
          summary: "{{ $labels.station }} has stopped giving accepted values."
          runbook_url: docs/runbook.md#opsdstationsilent
      - alert: OpsdStationGaps
        expr: opsd_problem{alertname="OpsdStationGaps"}
        for: 10m
        annotations:
          summary: "{{ $labels.station }} reports, but most of its last day has no accepted value."
          runbook_url: docs/runbook.md#opsdstationgaps
      - alert: OpsdInputsRefused
        expr: opsd_problem{alertname="OpsdInputsRefused"}
        annotations:
          summary: "{{ $labels.pipeline }} files keep being refused as {{ $labels.reason }}."
          runbook_url: docs/runbook.md#opsdinputsrefused

  - name: opsd-models
    rules:
      - alert: OpsdModelMissing
        expr: opsd_problem{alertname="OpsdModelMissing"}
        for: 5m
        annotations:
          summary: "No model is valid for the {{ $labels.pipeline }} input, so nothing is published."
          runbook_url: docs/runbook.md#opsdmodelmissing
      - alert: OpsdModelMissingNextMonth
        expr: opsd_problem{alertname="OpsdModelMissingNextMonth"}
        for: 5m
        annotations:
          summary: "No model serves {{ $labels.pipeline }} next month, so its products will stop."
          runbook_url: docs/runbook.md#opsdmodelmissingnextmonth
      - alert: OpsdPublishingWithoutModel
        expr: opsd_problem{alertname="OpsdPublishingWithoutModel"}
        for: 5m
        annotations:
          summary: "The {{ $labels.pipeline }} products are made without a model."
          runbook_url: docs/runbook.md#opsdpublishingwithoutmodel
      - alert: OpsdInputDrift
        expr: opsd_problem{alertname="OpsdInputDrift"}
        for: 3h
        annotations:
          summary: "Much of the {{ $labels.pipeline }} input is unlike the model's training data."
          runbook_url: docs/runbook.md#opsdinputdrift
      - alert: OpsdSkillLost
        expr: opsd_problem{alertname="OpsdSkillLost"}
        for: 1h
        annotations:
          summary: "The {{ $labels.pipeline }} model does worse than its baseline for {{ $labels.variable }}."
          runbook_url: docs/runbook.md#opsdskilllost
      - alert: OpsdReferencesStopped
        expr: opsd_problem{alertname="OpsdReferencesStopped"}
        for: 1h
        annotations:
          summary: "The references of {{ $labels.pipeline }} have stopped, so its products are no longer scored."
          runbook_url: docs/runbook.md#opsdreferencesstopped
      - alert: OpsdTrainingTrouble
        expr: opsd_problem{alertname="OpsdTrainingTrouble"}
        for: 1h
        annotations:
          summary: "Training or verification of {{ $labels.pipeline }} has failed, or the gate refused its model."
          runbook_url: docs/runbook.md#opsdtrainingtrouble
      - alert: OpsdCandidateWaiting
        expr: opsd_problem{alertname="OpsdCandidateWaiting"}
        annotations:
          summary: "A new {{ $labels.pipeline }} model has passed the gate, and waits to be activated."
          runbook_url: docs/runbook.md#opsdcandidatewaiting
