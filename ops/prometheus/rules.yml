# Each alert has an entry in docs/operations/runbook.md, and cases in tests/.
groups:
  - name: pipeline
    rules:
      - alert: ScrapeDown
        expr: up{job="web"} == 0 or absent(up{job="web"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The web process or Redis is unreachable, so the other rules have no data.
          runbook: docs/operations/runbook.md#scrapedown

      - alert: FeedSilent
        expr: emsrisk_feed_silence_seconds > emsrisk_feed_silence_limit_seconds
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: No new live event has arrived for longer than feed_silent_hours.
          runbook: docs/operations/runbook.md#feedsilent

      - alert: BrokerDown
        expr: emsrisk_broker_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Kafka is unreachable.
          runbook: docs/operations/runbook.md#brokerdown

      - alert: NoWorker
        expr: emsrisk_workers == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, so no event is applied.
          runbook: docs/operations/runbook.md#noworker

      - alert: WorkerDown
        expr: up{job="worker"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker is unreachable.
          runbook: docs/operations/runbook.md#workerdown

      - alert: WorkerStuck
        expr: emsrisk_worker_stalled_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A worker has consumer lag, and its offsets are not advancing.
          runbook: docs/operations/runbook.md#workerstuck

      - alert: LagRising
        expr: |-
          emsrisk_lag_events > 60 * sum without (result) (rate(emsrisk_events_total[5m]))
          and emsrisk_lag_events >= emsrisk_lag_events offset 5m
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Consumer lag exceeds one minute of work and is not decreasing.
          runbook: docs/operations/runbook.md#lagrising

      - alert: RejectsHigh
        expr: |-
          sum without (result) (increase(emsrisk_events_total{result="rejected"}[6h])) > 5
          > 0.05 * sum without (result) (increase(emsrisk_events_total[6h]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of recent events were rejected as dead letters.
          runbook: docs/operations/runbook.md#rejectshigh

      - alert: IdentitiesUnmatched
        expr: emsrisk_matched_share < 0.1
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: Live calls are not matching the patients in the history.
          runbook: docs/operations/runbook.md#identitiesunmatched

      - alert: OutboxStuck
        expr: emsrisk_outbox_age_seconds > 120
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Alerts are not reaching Kafka.
          runbook: docs/operations/runbook.md#outboxstuck

      - alert: AlertsUndelivered
        expr: emsrisk_undelivered_age_seconds > 900
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An alert has been undelivered to a receiver for over 15 minutes.
          runbook: docs/operations/runbook.md#alertsundelivered

      - alert: AlertsRefused
        expr: emsrisk_refused_alerts > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A webhook refused alerts, which await a manual retry.
          runbook: docs/operations/runbook.md#alertsrefused

      - alert: DataLost
        expr: emsrisk_data_losses > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted events before they were applied.
          runbook: docs/operations/runbook.md#datalost

  - name: upkeep
    rules:
      - alert: NightlyFailed
        expr: |-
          emsrisk_nightly_timestamp_seconds{moment="failure"}
          > ignoring (moment) emsrisk_nightly_timestamp_seconds{moment="success"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last nightly run, or its backup, failed.
          runbook: docs/operations/runbook.md#nightlyfailed

      - alert: NightlyUnfinished
        expr: |-
          time() - (emsrisk_nightly_timestamp_seconds{moment="start"} > 0) > 3 * 3600
          and ignoring (moment) emsrisk_nightly_timestamp_seconds{moment="start"}
          >= ignoring (moment) max without (moment) (emsrisk_nightly_timestamp_seconds)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A nightly run started over three hours ago and has not finished.
          runbook: docs/operations/runbook.md#nightlyunfinished

      - alert: NightlyOverdue
        expr: time() - (emsrisk_nightly_timestamp_seconds{moment="start"} > 0) > 26 * 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The nightly job has not started for over a day.
          runbook: docs/operations/runbook.md#nightlyoverdue

      - alert: NightlyNeverRan
        expr: emsrisk_nightly_timestamp_seconds{moment="start"} == 0
        for: 26h
        labels: {severity: warning}
        annotations:
          summary: The nightly job has never run.
          runbook: docs/operations/runbook.md#nightlyneverran

      - alert: BackupOld
        expr: time() - (emsrisk_backup_timestamp_seconds > 0) > 26 * 3600
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: The last backup is over a day old.
          runbook: docs/operations/runbook.md#backupold

      - alert: BackupNeverMade
        expr: emsrisk_backup_timestamp_seconds == 0
        for: 26h
        labels: {severity: critical}
        annotations:
          summary: There is no backup.
          runbook: docs/operations/runbook.md#backupnevermade

  - name: models
    rules:
      - alert: CallsUnidentified
        expr: emsrisk_unidentified_share > 0.5
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: Most of this week's calls have no patient identity.
          runbook: docs/operations/runbook.md#callsunidentified

      - alert: ModelStale
        expr: emsrisk_model_age_seconds > 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No model has been promoted for two weeks.
          runbook: docs/operations/runbook.md#modelstale

      - alert: ModelDrift
        expr: emsrisk_model_drift == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Drift was detected in the model's errors.
          runbook: docs/operations/runbook.md#modeldrift

      - alert: ReferralsOverBudget
        expr: emsrisk_recent_referrals > 2 * emsrisk_referral_budget + 5
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A lane's recent referral count exceeds twice its budget.
          runbook: docs/operations/runbook.md#referralsoverbudget
