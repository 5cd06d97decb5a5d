# promtool test rules models.yml
# For each alert: a series that fires it, then boundary cases that must not fire it.
rule_files: [../rules.yml]
evaluation_interval: 30m
tests:

  # CallsUnidentified
  - interval: 30m
    input_series:
      - {series: 'emsrisk_unidentified_share', values: 0.9+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="CallsUnidentified", alertstate="firing"})
        eval_time: 25h
        exp_samples: [{value: 1}]
  - interval: 30m
    input_series:
      - {series: 'emsrisk_unidentified_share', values: 0.2+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="CallsUnidentified", alertstate="firing"})
        eval_time: 25h
        exp_samples: []

  # ModelStale
  - interval: 30m
    input_series:
      - {series: 'emsrisk_model_age_seconds', values: 1300000+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="ModelStale", alertstate="firing"})
        eval_time: 2h
        exp_samples: [{value: 1}]
  - interval: 30m
    input_series:
      - {series: 'emsrisk_model_age_seconds', values: 86400+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="ModelStale", alertstate="firing"})
        eval_time: 2h
        exp_samples: []

  # ModelDrift
  - interval: 30m
    input_series:
      - {series: 'emsrisk_model_drift', values: 1+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="ModelDrift", alertstate="firing"})
        eval_time: 2h
        exp_samples: [{value: 1}]
  - interval: 30m
    input_series:
      - {series: 'emsrisk_model_drift', values: 0+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="ModelDrift", alertstate="firing"})
        eval_time: 2h
        exp_samples: []

  # ReferralsOverBudget
  - interval: 30m
    input_series:
      - {series: 'emsrisk_recent_referrals', values: 30+0x60}
      - {series: 'emsrisk_referral_budget', values: 7+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="ReferralsOverBudget", alertstate="firing"})
        eval_time: 2h
        exp_samples: [{value: 1}]
  - interval: 30m
    input_series:
      - {series: 'emsrisk_recent_referrals', values: 12+0x60}
      - {series: 'emsrisk_referral_budget', values: 7+0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="ReferralsOverBudget", alertstate="firing"})
        eval_time: 2h
        exp_samples: []
