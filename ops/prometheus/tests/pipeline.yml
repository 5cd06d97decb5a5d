# promtool test rules pipeline.yml
# For each alert: a series that fires it, then boundary cases that must not fire it.
rule_files: [../rules.yml]
evaluation_interval: 1m
tests:

  # ScrapeDown
  - interval: 1m
    input_series:
      - {series: 'up{job="web"}', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="ScrapeDown", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'up{job="web"}', values: 1 1 1 1 1 0}
    promql_expr_test:
      - expr: count(ALERTS{alertname="ScrapeDown", alertstate="firing"})
        eval_time: 5m
        exp_samples: []

  # FeedSilent
  - interval: 1m
    input_series:
      - {series: 'emsrisk_feed_silence_seconds', values: 21700+60x60}
      - {series: 'emsrisk_feed_silence_limit_seconds', values: 21600+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="FeedSilent", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'emsrisk_feed_silence_seconds', values: 3600+60x60}
      - {series: 'emsrisk_feed_silence_limit_seconds', values: 21600+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="FeedSilent", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  # BrokerDown
  - interval: 1m
    input_series:
      - {series: 'emsrisk_broker_up', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BrokerDown", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'emsrisk_broker_up', values: 1+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BrokerDown", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  # NoWorker
  - interval: 1m
    input_series:
      - {series: 'emsrisk_workers', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NoWorker", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'emsrisk_workers', values: 2+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NoWorker", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  # WorkerDown
  - interval: 1m
    input_series:
      - {series: 'up{job="worker"}', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="WorkerDown", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'up{job="worker"}', values: 1+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="WorkerDown", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  # WorkerStuck
  - interval: 1m
    input_series:
      - {series: 'emsrisk_worker_stalled_seconds', values: 90+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="WorkerStuck", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'emsrisk_worker_stalled_seconds', values: 1+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="WorkerStuck", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  # LagRising
  - interval: 1m
    input_series:
      - {series: 'emsrisk_lag_events', values: 3+0x60}
      - {series: 'emsrisk_events_total{result="visit"}', values: 9+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="LagRising", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'emsrisk_lag_events', values: 90000-1000x60}
      - {series: 'emsrisk_events_total{result="visit"}', values: 0+1000x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="LagRising", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'emsrisk_lag_events', values: 100+1x60}
      - {series: 'emsrisk_events_total{result="visit"}', values: 0+60000x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="LagRising", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  # RejectsHigh
  - interval: 1m
    input_series:
      - {series: 'emsrisk_events_total{result="rejected"}', values: 0+1x60}
      - {series: 'emsrisk_events_total{result="visit"}', values: 0+5x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="RejectsHigh", alertstate="firing"})
        eval_time: 50m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'emsrisk_events_total{result="rejected"}', values: 0+1x60}
      - {series: 'emsrisk_events_total{result="visit"}', values: 0+100x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="RejectsHigh", alertstate="firing"})
        eval_time: 50m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'emsrisk_events_total{result="rejected"}', values: 0 1+0x60}
      - {series: 'emsrisk_events_total{result="visit"}', values: 0 2+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="RejectsHigh", alertstate="firing"})
        eval_time: 50m
        exp_samples: []

  # IdentitiesUnmatched
  - interval: 1m
    input_series:
      - {series: 'emsrisk_matched_share', values: 0.02+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="IdentitiesUnmatched", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'emsrisk_matched_share', values: 0.3+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="IdentitiesUnmatched", alertstate="firing"})
        eval_time: 40m
        exp_samples: []

  # OutboxStuck
  - interval: 1m
    input_series:
      - {series: 'emsrisk_outbox_age_seconds', values: 200+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutboxStuck", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'emsrisk_outbox_age_seconds', values: 1+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="OutboxStuck", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  # AlertsUndelivered
  - interval: 1m
    input_series:
      - {series: 'emsrisk_undelivered_age_seconds', values: 1000+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="AlertsUndelivered", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'emsrisk_undelivered_age_seconds', values: 60+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="AlertsUndelivered", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  # AlertsRefused
  - interval: 1m
    input_series:
      - {series: 'emsrisk_refused_alerts', values: 1+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="AlertsRefused", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'emsrisk_refused_alerts', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="AlertsRefused", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  # DataLost
  - interval: 1m
    input_series:
      - {series: 'emsrisk_data_losses', values: 1+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="DataLost", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 1}]
  - interval: 1m
    input_series:
      - {series: 'emsrisk_data_losses', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="DataLost", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
