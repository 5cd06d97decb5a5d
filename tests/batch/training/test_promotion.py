import numpy as np
import pytest

from batch.training import promotion
from batch.training.config import TrainingConfig
from batch.training.pipeline import train_model
from batch.training.promotion import PromotionDecision, evaluate_candidate
from emsrisk_core.domain.records.history import Histories
from schemas.settings.county import SuperUserSettings
from tests.support.histories import (
    TRAINING_DAY,
    convert_day_to_timestamp,
    make_scoring_context,
    simulate_county_histories,
    train_county_model,
)

pytestmark = pytest.mark.slow


def evaluate_candidate_on_day(day, current_model, histories=None):
    return evaluate_candidate(
        histories or simulate_county_histories(),
        convert_day_to_timestamp(day),
        make_scoring_context(),
        TrainingConfig(),
        current_model,
    )


def invert_model(model):
    """Return a copy of `model` that ranks patients in reverse order."""
    negated_weights = [-weight for weight in model.later.weights]
    long_term_model = model.later.model_copy(update={"weights": negated_weights})
    risk_model = model.risk.model_copy(update={"weights": [0.0] * len(model.risk.weights)})
    return model.model_copy(
        update={"later": long_term_model, "risk": risk_model, "reach_weight": -1}
    )


def build_corrupted_histories():
    """Return the simulated county with the calls after TRAINING_DAY assigned to random patients."""
    histories = simulate_county_histories()
    patient_indexes = histories.patient_indexes.copy()
    is_recent = histories.timestamps > convert_day_to_timestamp(TRAINING_DAY)
    rng = np.random.default_rng(0)
    patient_indexes[is_recent] = rng.integers(0, len(histories), is_recent.sum())
    return Histories.from_visits(histories.visits, patient_indexes, len(histories))


def test_first_model_is_promoted_with_holdout_metrics():
    decision = evaluate_candidate_on_day(TRAINING_DAY, None)
    assert decision.should_promote
    assert decision.candidate.version == train_county_model().version
    assert decision.candidate.metrics["held_out_days"] == 180
    assert decision.candidate.metrics["held_out_later_calls"] > 5


def test_insufficient_history_yields_no_candidate():
    assert evaluate_candidate_on_day(60, None) == PromotionDecision(
        None, False, "The history is insufficient to train a model."
    )


def test_current_model_trained_on_holdout_period_is_replaced():
    assert evaluate_candidate_on_day(TRAINING_DAY + 1, train_county_model()).should_promote
    assert evaluate_candidate_on_day(TRAINING_DAY + 170, train_county_model()).should_promote


def test_candidate_trained_on_corrupt_records_is_refused():
    decision = evaluate_candidate_on_day(
        TRAINING_DAY + 170, train_county_model(), build_corrupted_histories()
    )
    assert not decision.should_promote
    assert "worse than the current" in decision.reason


def test_model_with_different_super_user_definition_is_replaced():
    current_model = train_county_model().model_copy(
        update={"super_user": SuperUserSettings(calls_in_calendar_year=9)}
    )
    histories = build_corrupted_histories()
    assert evaluate_candidate_on_day(TRAINING_DAY + 170, current_model, histories).should_promote


def test_candidate_worse_than_call_count_baseline_is_refused(monkeypatch):
    monkeypatch.setattr(
        promotion, "train_model", lambda *arguments: invert_model(train_model(*arguments))
    )
    decision = evaluate_candidate_on_day(TRAINING_DAY, None)
    assert not decision.should_promote
    assert decision.reason.startswith("The call count baseline outperformed")
