"""The promotion check, which refuses a candidate model that is significantly worse."""

from dataclasses import dataclass

from batch.training.config import TrainingConfig
from batch.training.holdout import MIN_SELECTED_PATIENTS, HoldoutSet
from batch.training.pipeline import train_model
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.models.prediction import RiskModel
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, IntArray
from emsrisk_core.domain.records.history import Histories

MAX_HOLDOUT_DAYS = 180  # the holdout is also at most a third of the history


@dataclass(frozen=True)
class PromotionDecision:
    candidate: RiskModel | None  # trained on all data; None if the data is insufficient
    should_promote: bool
    reason: str


def evaluate_candidate(
    histories: Histories,
    as_of: int,
    context: ScoringContext,
    config: TrainingConfig,
    current_model: RiskModel | None,
    censored_at: IntArray | None = None,
) -> PromotionDecision:
    """Train a candidate and compare it with the call count baseline and with `current_model`."""
    candidate = train_model(histories, as_of, context, config, censored_at)
    if candidate is None:
        return PromotionDecision(None, False, "The history is insufficient to train a model.")
    holdout_seconds = min(MAX_HOLDOUT_DAYS * SECONDS_PER_DAY, (as_of - candidate.trained_from) // 3)
    holdout_days = holdout_seconds // SECONDS_PER_DAY
    holdout_start = as_of - holdout_seconds
    holdout_model = train_model(histories, holdout_start, context, config, censored_at)
    holdout = HoldoutSet(histories, holdout_start, as_of, context, censored_at)
    if holdout_model is None or len(holdout) < MIN_SELECTED_PATIENTS:
        reason = "The history is insufficient for holdout validation, so no model was promoted."
        return PromotionDecision(candidate, False, reason)

    candidate_metrics = holdout.evaluate_model(holdout_model)
    baseline_metrics = holdout.evaluate_model(None)
    metrics = {
        "held_out_days": holdout_days,
        "held_out_patients": len(holdout),
        "held_out_later_calls": candidate_metrics.later_call_contributions.sum(),
        "count_rule_later_calls": baseline_metrics.later_call_contributions.sum(),
    }
    metrics = candidate.metrics | {name: float(value) for name, value in metrics.items()}
    candidate = candidate.model_copy(update={"metrics": metrics})
    if candidate_metrics.has_worse_ranking(baseline_metrics):
        reason = (
            f"The call count baseline outperformed the candidate on the last {holdout_days} days."
        )
        return PromotionDecision(candidate, False, reason)
    if current_model is None or not _are_models_comparable(current_model, candidate):
        return PromotionDecision(
            candidate, True, "The candidate ranks no worse than the call count baseline."
        )

    if current_model.trained_as_of > holdout_start:
        # `current_model` was trained on the holdout period, which would bias the comparison. Use
        # the latest period in both training sets, which also detects degradation by newer records.
        end = min(current_model.trained_as_of, as_of)
        holdout = HoldoutSet(histories, end - holdout_seconds, end, context, censored_at)
        candidate_metrics = holdout.evaluate_model(candidate)
    current_metrics = holdout.evaluate_model(current_model)
    if len(holdout) and (
        candidate_metrics.has_worse_ranking(current_metrics)
        or candidate_metrics.has_worse_deviance(current_metrics)
    ):
        reason = "The candidate performed worse than the current model. Check the latest records."
        return PromotionDecision(candidate, False, reason)
    reason = "The candidate performs no worse than the call count baseline or the current model."
    return PromotionDecision(candidate, True, reason)


def _are_models_comparable(current_model: RiskModel, candidate: RiskModel) -> bool:
    """Return False if `super_user` or `configured_features` differ, so that new settings apply."""
    return (
        current_model.super_user == candidate.super_user
        and current_model.configured_features == candidate.configured_features
    )
