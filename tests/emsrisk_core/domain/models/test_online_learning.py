import numpy as np
import pytest
from river import linear_model, optim

from emsrisk_core.domain.features.extraction import compute_aggregates
from emsrisk_core.domain.models.online_learning import update_online_model
from emsrisk_core.domain.models.prediction import (
    OnlineModelState,
    get_online_feature_names,
    shrink_weights,
)
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.records.history import Histories
from tests.support.histories import (
    convert_day_to_timestamp,
    make_call_queries,
    make_scoring_context,
    simulate_county_histories,
    train_county_model,
)

pytestmark = pytest.mark.slow


def train_online_model(histories, start_day, end_day, state=None):
    query = make_call_queries(histories, start_day, end_day)
    return update_online_model(
        state or OnlineModelState(), train_county_model(), histories, *query, make_scoring_context()
    )


def make_histories_with_call_spike(zip_codes):
    """Return the simulated county with two extra calls per call in `zip_codes` after day 700."""
    histories = simulate_county_histories()
    visits, patients = histories.visits, histories.patient_indexes
    is_affected = np.isin(visits["zip_code"], zip_codes) & (
        visits["at"] > convert_day_to_timestamp(700)
    )
    rows = np.flatnonzero(is_affected).repeat(2)
    extra_visits = visits[rows]
    rng = np.random.default_rng(0)
    extra_visits["at"] += rng.integers(1, 30 * SECONDS_PER_DAY, len(rows), np.uint32)
    return Histories.from_visits(
        np.append(visits, extra_visits), np.append(patients, patients[rows]), len(histories)
    )


def test_incremental_learning_through_json_equals_batch_learning():
    state = OnlineModelState()
    for start_day, end_day in [(600, 610), (605, 625), (625, 640)]:
        state = train_online_model(simulate_county_histories(), start_day, end_day, state)
        state = OnlineModelState.model_validate_json(state.model_dump_json())
    assert state == train_online_model(simulate_county_histories(), 600, 640)
    assert state.learned == len(make_call_queries(simulate_county_histories(), 600, 640)[0])


def test_repeated_calls_are_ignored():
    state = train_online_model(simulate_county_histories(), 600, 610)
    assert train_online_model(simulate_county_histories(), 600, 610, state) == state


def test_feed_gap_yields_no_training_examples():
    query = make_call_queries(simulate_county_histories(), 600, 610)
    state = update_online_model(
        OnlineModelState(),
        train_county_model(),
        simulate_county_histories(),
        *query,
        make_scoring_context(covered_days=range(590)),
    )
    assert (state.learned, state.weights, state.cursor) == (0, {}, query[1].max())


def test_multipliers_equal_river_predictions():
    state = train_online_model(simulate_county_histories(), 600, 640)
    learner = linear_model.LinearRegression(loss=optim.losses.Poisson())
    learner._weights.update(shrink_weights(tuple(state.weights.items())))
    aggregates = compute_aggregates(
        simulate_county_histories(),
        *make_call_queries(simulate_county_histories(), 700, 705),
        make_scoring_context(),
    )
    expected = [
        learner.predict_one(dict.fromkeys(names, 1.0))
        for names in get_online_feature_names(aggregates)
    ]
    assert state.compute_multipliers(aggregates) == pytest.approx(expected, rel=1e-12)


def test_call_spike_raises_weight_of_affected_group():
    weights = train_online_model(make_histories_with_call_spike([27401]), 700, 800).weights
    assert weights["zip_code=27401"] > max(weights["zip_code=27402"], 0) + 0.1


def test_drift_is_detected_only_after_call_spike():
    assert train_online_model(make_histories_with_call_spike([27401, 27402]), 630, 740).drifting
    assert not train_online_model(simulate_county_histories(), 630, 740).drifting
