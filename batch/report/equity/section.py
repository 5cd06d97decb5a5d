"""Builds the equity section, with and without the features that are proxies for race."""

from dataclasses import replace

from batch.backtest.replay import BacktestReplay
from batch.evaluation.documents.blocks import InsufficientDataError, SectionContent
from batch.evaluation.equity.audit import audit_equity
from batch.report.equity.cohort import ScoredCalls, build_equity_cohort
from batch.report.equity.rendering import build_audit_section
from batch.report.inputs import ReportInput
from batch.training.pipeline import train_model
from emsrisk_core.domain.features.demographic_groups import assign_demographic_groups
from emsrisk_core.domain.models.scoring import RiskScorer

# Substrings of the names of features that can be proxies for race.
RACE_PROXY_FEATURE_SUBSTRINGS = ("zip_code", "area:", "sickle")


def build_equity_section(report_input: ReportInput) -> SectionContent:
    config = report_input.training_config
    group_labels_by_attribute = assign_demographic_groups(
        report_input.dataset.histories,
        report_input.dataset.as_of,
        report_input.dataset.load_records,
        config.areas,
    )
    if not group_labels_by_attribute:
        raise InsufficientDataError(
            "Comparing groups needs each patient's race, gender or age, or a ZIP code and a census "
            "table with poverty rates (the census_table setting). These records have too few."
        )
    _, replay = report_input.backtest
    group_labels_by_attribute = {
        name: labels[replay.population.original_indexes]
        for name, labels in group_labels_by_attribute.items()
    }
    calls = _get_holdout_calls(replay)
    scorer = replay.simulated_scorer.scorer
    histories = replay.population.histories
    audit = audit_equity(build_equity_cohort(calls, histories, scorer), group_labels_by_attribute)
    censored_at = replay.population.dataset.censored_at
    audit_by_variant = {}
    for name, exclusions in {"with": (), "without": RACE_PROXY_FEATURE_SUBSTRINGS}.items():
        variant_config = replace(config, excluded_feature_substrings=exclusions)
        model = scorer.model and train_model(
            histories, calls.start, replay.context, variant_config, censored_at
        )
        if model:
            variant_scorer = RiskScorer(report_input.dataset.context, model, None)
            rescored_calls = calls.rescore_calls(variant_scorer, histories)
            cohort = build_equity_cohort(rescored_calls, histories, variant_scorer)
            audit_by_variant[name] = audit_equity(cohort, group_labels_by_attribute)
    return build_audit_section(audit, audit_by_variant, report_input.dataset.context.super_user)


def _get_holdout_calls(replay: BacktestReplay) -> ScoredCalls:
    """Return the calls after the first model promotion, or all if `promotion_times` is empty.

    Earlier scores are call counts, which cannot share a threshold with model scores.
    """
    holdout = replay.holdout_scores
    end_timestamp = replay.plan.until
    start_timestamp = min(replay.simulated_scorer.promotion_times, default=replay.plan.start)
    rows = holdout.timestamps > start_timestamp
    scores = holdout.is_established[rows], holdout.score[rows], holdout.risk[rows]
    return ScoredCalls(
        start_timestamp, end_timestamp, holdout.patients[rows], holdout.timestamps[rows], *scores
    )
