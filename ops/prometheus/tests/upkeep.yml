# promtool test rules upkeep.yml
# For each alert: a series that fires it, then boundary cases that must not fire it.
rule_files: [../rules.yml]
evaluation_interval: 30m
tests:

  # NightlyFailed
  - interval: 30m
    input_series:
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="start"}', values: 20+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="success"}', values: 10+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="failure"}', values: 30+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NightlyFailed", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{value: 1}]
  - interval: 30m
    input_series:
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="start"}', values: 20+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="success"}', values: 30+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="failure"}', values: 10+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NightlyFailed", alertstate="firing"})
        eval_time: 1h
        exp_samples: []

  # NightlyUnfinished
  - interval: 30m
    input_series:
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="start"}', values: 20+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="success"}', values: 10+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="failure"}', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NightlyUnfinished", alertstate="firing"})
        eval_time: 4h
        exp_samples: [{value: 1}]
  - interval: 30m
    input_series:
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="start"}', values: 20+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="success"}', values: 30+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="failure"}', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NightlyUnfinished", alertstate="firing"})
        eval_time: 4h
        exp_samples: []
  - interval: 30m
    input_series:
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="start"}', values: 20+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="success"}', values: 10+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="failure"}', values: 30+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NightlyUnfinished", alertstate="firing"})
        eval_time: 4h
        exp_samples: []
  - interval: 30m
    input_series:
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="start"}', values: 0+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="success"}', values: 0+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="failure"}', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NightlyUnfinished", alertstate="firing"})
        eval_time: 4h
        exp_samples: []
  - interval: 30m
    input_series:
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="start"}', values: 9000+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="success"}', values: 10+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="failure"}', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NightlyUnfinished", alertstate="firing"})
        eval_time: 4h
        exp_samples: []

  # NightlyOverdue
  - interval: 30m
    input_series:
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="start"}', values: 20+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="success"}', values: 30+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="failure"}', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NightlyOverdue", alertstate="firing"})
        eval_time: 27h
        exp_samples: [{value: 1}]
  - interval: 30m
    input_series:
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="start"}', values: 86400+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="success"}', values: 86500+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="failure"}', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NightlyOverdue", alertstate="firing"})
        eval_time: 27h
        exp_samples: []
  - interval: 30m
    input_series:
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="start"}', values: 0+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="success"}', values: 0+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="failure"}', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NightlyOverdue", alertstate="firing"})
        eval_time: 27h
        exp_samples: []

  # NightlyNeverRan
  - interval: 30m
    input_series:
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="start"}', values: 0+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="success"}', values: 0+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="failure"}', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NightlyNeverRan", alertstate="firing"})
        eval_time: 27h
        exp_samples: [{value: 1}]
  - interval: 30m
    input_series:
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="start"}', values: 20+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="success"}', values: 30+0x60}
      - {series: 'emsrisk_nightly_timestamp_seconds{moment="failure"}', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="NightlyNeverRan", alertstate="firing"})
        eval_time: 27h
        exp_samples: []

  # BackupOld
  - interval: 30m
    input_series:
      - {series: 'emsrisk_backup_timestamp_seconds', values: 20+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BackupOld", alertstate="firing"})
        eval_time: 27h
        exp_samples: [{value: 1}]
  - interval: 30m
    input_series:
      - {series: 'emsrisk_backup_timestamp_seconds', values: 86400+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BackupOld", alertstate="firing"})
        eval_time: 27h
        exp_samples: []
  - interval: 30m
    input_series:
      - {series: 'emsrisk_backup_timestamp_seconds', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BackupOld", alertstate="firing"})
        eval_time: 27h
        exp_samples: []

  # BackupNeverMade
  - interval: 30m
    input_series:
      - {series: 'emsrisk_backup_timestamp_seconds', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BackupNeverMade", alertstate="firing"})
        eval_time: 27h
        exp_samples: [{value: 1}]
  - interval: 30m
    input_series:
      - {series: 'emsrisk_backup_timestamp_seconds', values: 20+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BackupNeverMade", alertstate="firing"})
        eval_time: 27h
        exp_samples: []
