from dataclasses import replace

import numpy as np
import pytest

from batch.backtest.replay import SimulatedScorer
from batch.backtest.slot_assignment import ShuffledPopulation
from batch.report.input_loading import load_input_from_database
from batch.training.config import TrainingConfig
from batch.training.retraining import retrain_model
from emsrisk_core.domain.models.prediction import OnlineModelState
from emsrisk_core.domain.primitives import MAX_TIMESTAMP
from emsrisk_core.services.casework import update_case
from schemas.cases import Case, CaseStatus
from tests.support.events import make_call_events
from tests.support.histories import (
    TRAINING_DAY,
    convert_day_to_timestamp,
    make_dataset,
    simulate_county_histories,
    train_county_model,
)

pytestmark = pytest.mark.slow

AS_OF = convert_day_to_timestamp(TRAINING_DAY)


@pytest.fixture
def dataset():
    return make_dataset(simulate_county_histories())


def test_first_promotion_warm_starts_online_model(dataset):
    result = retrain_model(dataset.truncate_callers(AS_OF), TrainingConfig())
    assert result.scorer.model is result.decision.candidate
    assert result.scorer.online_state is result.initial_online_state
    assert result.initial_online_state.learned > 0


def test_refused_candidate_keeps_current_model_and_online_state(dataset):
    model, online_state = train_county_model(), OnlineModelState(learned=7)
    short_dataset = dataset.truncate_callers(convert_day_to_timestamp(60))
    result = retrain_model(short_dataset, TrainingConfig(), model, online_state)
    assert not result.decision.should_promote
    assert (result.scorer.model, result.scorer.online_state) == (model, online_state)
    assert result.initial_online_state is None


def test_replay_applies_same_censoring_as_direct_retraining(dataset):
    is_client = np.arange(dataset.caller_count) % 5 == 0
    censored_at = np.where(is_client, convert_day_to_timestamp(400), MAX_TIMESTAMP)
    dataset = replace(dataset, all_censored_at=censored_at)
    expected_scorer = retrain_model(dataset.truncate_callers(AS_OF), TrainingConfig()).scorer
    simulated_scorer = SimulatedScorer(ShuffledPopulation(dataset, seed=0), TrainingConfig())
    simulated_scorer.run_retraining(AS_OF)
    assert simulated_scorer.scorer.model.later.weights == pytest.approx(
        expected_scorer.model.later.weights
    )
    assert simulated_scorer.scorer.online_state.learned == expected_scorer.online_state.learned
    assert expected_scorer.model.later.weights != pytest.approx(train_county_model().later.weights)


def test_live_report_censors_patient_who_moved_without_enrolment(harness):
    harness.send_events(*make_call_events("P1", range(3)))
    patient = harness.get_profile().patient
    update_case(
        harness.db, "tester", patient, None, lambda _: Case(status=CaseStatus.MOVED, since=AS_OF)
    )
    report_input = load_input_from_database(harness.db, is_simulated=False)
    assert report_input.dataset.censored_at.tolist() == [AS_OF]
    assert report_input.enrolled_at.tolist() == [MAX_TIMESTAMP]
