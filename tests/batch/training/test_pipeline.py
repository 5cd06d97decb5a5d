from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from batch.training import examples
from batch.training.config import TrainingConfig
from batch.training.examples import build_training_examples
from batch.training.holdout import HoldoutSet
from batch.training.pipeline import train_model, warm_start_online_model
from emsrisk_core.domain.features.labels import compute_super_user_labels
from emsrisk_core.domain.models.prediction import CallRates, RiskModel, compute_threshold_log_odds
from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.domain.primitives import MAX_TIMESTAMP, SECONDS_PER_DAY
from emsrisk_core.domain.records.history import Histories
from tests.support.histories import (
    TRAINING_DAY,
    convert_day_to_timestamp,
    make_call_queries,
    make_histories,
    make_scoring_context,
    make_visits,
    simulate_county_histories,
    train_county_model,
)

pytestmark = pytest.mark.slow

AS_OF = convert_day_to_timestamp(TRAINING_DAY)


@pytest.fixture
def histories():
    return simulate_county_histories()


def train_default_model(histories, as_of=AS_OF, censored_at=None):
    return train_model(histories, as_of, make_scoring_context(), TrainingConfig(), censored_at)


def compute_risks_and_labels(model, histories, start_day):
    """Return the risk and label of each rising-lane call in the 60 days after `start_day`."""
    context = make_scoring_context()
    patients, timestamps = make_call_queries(histories, start_day, start_day + 60)
    assessment = RiskScorer(context, model, None).assess_patients(histories, patients, timestamps)
    follow_up_ends = timestamps + 395 * SECONDS_PER_DAY
    labels = compute_super_user_labels(histories, patients, follow_up_ends, context)
    is_rising = ~assessment.is_established
    return assessment.risk[is_rising], labels[is_rising]


def shuffle_patients(histories, seed):
    order = np.random.default_rng(seed).permutation(len(histories))
    return Histories.from_visits(histories.visits, order[histories.patient_indexes], len(histories))


def test_training_returns_none_for_insufficient_history(histories):
    assert train_default_model(make_histories()) is None
    assert train_default_model(make_histories(make_visits(range(500)))) is None
    assert train_default_model(histories, convert_day_to_timestamp(60)) is None


def test_model_is_independent_of_future_visits(histories):
    context = make_scoring_context(covered_days=range(-1, TRAINING_DAY + 1))
    model = train_model(histories.truncate_to_timestamp(AS_OF), AS_OF, context, TrainingConfig())
    assert model == train_county_model()


def test_model_is_independent_of_patient_order(histories):
    assert train_default_model(shuffle_patients(histories, seed=1)) == train_county_model()


def test_sampling_and_holdout_are_bitwise_independent_of_patient_order(histories, monkeypatch):
    monkeypatch.setattr(examples, "MAX_EXAMPLES", 500)  # the default would sample every call
    context = make_scoring_context()

    def serialize_results(histories):
        training_examples = build_training_examples(
            histories.truncate_to_timestamp(AS_OF), AS_OF, context, TrainingConfig(), None
        )
        holdout = HoldoutSet(histories, convert_day_to_timestamp(400), AS_OF, context, None)
        baseline_metrics = holdout.evaluate_model(None)
        return [
            training_examples.sampling_weights.tobytes(),
            baseline_metrics.later_call_contributions.tobytes(),
            baseline_metrics.deviance_contributions.tobytes(),
        ]

    expected = serialize_results(histories)
    for seed in range(12):
        assert serialize_results(shuffle_patients(histories, seed)) == expected


def test_model_round_trips_through_json():
    model = train_county_model()
    assert RiskModel.model_validate_json(model.model_dump_json()) == model


def test_risk_is_calibrated_out_of_sample(histories):
    risks, labels = compute_risks_and_labels(train_county_model(), histories, TRAINING_DAY)
    for mask in (risks > 0.5, risks <= 0.5):
        assert risks[mask].mean() == pytest.approx(labels[mask].mean(), rel=0.2)


def test_ten_months_of_ids_and_timestamps_train_discriminative_model(histories):
    days = (histories.timestamps - convert_day_to_timestamp(0)) / SECONDS_PER_DAY
    minimal_histories = Histories(make_visits(days), histories.row_offsets)
    model = train_default_model(minimal_histories, convert_day_to_timestamp(300))
    risks, labels = compute_risks_and_labels(model, minimal_histories, 300)
    assert labels[risks > 0.5].mean() > 4 * labels[risks <= 0.5].mean()


def test_rare_category_levels_are_pooled(histories):
    visits = histories.visits.copy()
    visits["zip_code"][histories.patient_indexes < 20] = 99999
    model = train_default_model(Histories(visits, histories.row_offsets))
    assert {code for name, code in model.levels if name == "zip_code"} == {*range(27401, 27405)}


def test_live_scores_match_scikit_learn_predictions(histories):
    model = train_county_model()
    context = make_scoring_context()
    queries = make_call_queries(histories, 700, 710)
    assessment = RiskScorer(context, model, None).assess_patients(histories, *queries)
    extractor = model.create_feature_extractor(context)
    matrix = extractor.build_matrix(assessment.aggregates, model.features)
    rates = CallRates.from_predictors(model.soon, model.later, matrix)
    log_odds = compute_threshold_log_odds(
        assessment.aggregates, rates, 395, model.shape, context.super_user
    )

    logistic_model = LogisticRegression()
    logistic_model.classes_ = np.array([False, True])
    logistic_model.coef_ = np.array([[*model.risk.weights, model.reach_weight]])
    logistic_model.intercept_ = np.array([model.risk.intercept])
    expected_risks = logistic_model.predict_proba(np.column_stack((matrix, log_odds)))[:, 1]
    poisson_model = PoissonRegressor().fit(matrix, rates.long_term_rate)
    poisson_model.coef_ = np.array(model.later.weights)
    poisson_model.intercept_ = model.later.intercept
    expected_scores = poisson_model.predict(matrix) * 365

    is_rising = ~assessment.is_established
    assert assessment.batch_risk[is_rising] == pytest.approx(expected_risks[is_rising], rel=1e-12)
    assert assessment.score[~is_rising] == pytest.approx(expected_scores[~is_rising])


def test_warm_start_uses_only_available_labels(histories):
    model = train_county_model()
    context = make_scoring_context()
    state = warm_start_online_model(model, histories, AS_OF, context)
    truncated_histories = histories.truncate_to_timestamp(AS_OF)
    assert state == warm_start_online_model(model, truncated_histories, AS_OF, context)
    assert state.cursor == convert_day_to_timestamp(TRAINING_DAY - 33)
    patients, _ = make_call_queries(histories, TRAINING_DAY - 123, TRAINING_DAY - 33)
    assert state.learned == len(patients)


def test_censoring_at_enrolment_removes_treatment_bias(histories):
    censored_at = np.where(
        np.arange(len(histories)) % 2, MAX_TIMESTAMP, convert_day_to_timestamp(500)
    )
    is_before_enrolment = histories.timestamps <= censored_at[histories.patient_indexes]
    treated_histories = Histories.from_visits(
        histories.visits[is_before_enrolment],
        histories.patient_indexes[is_before_enrolment],
        len(histories),
    )

    def predict_mean_calls(model):
        scorer = RiskScorer(make_scoring_context(), model, None)
        queries = make_call_queries(histories, 600, 630)
        return scorer.assess_patients(histories, *queries).expected_calls.mean()

    censored_model = train_default_model(treated_histories, censored_at=censored_at)
    uncensored_model = train_default_model(treated_histories)
    expected_mean = predict_mean_calls(train_county_model())
    assert predict_mean_calls(uncensored_model) < 0.9 * expected_mean
    assert predict_mean_calls(censored_model) == pytest.approx(expected_mean, rel=0.05)


def test_model_stores_census_statistics_of_local_zip_codes_only(histories):
    config = TrainingConfig(areas={"poverty": {27401: 30, 27402: 10, 90210: 5}})
    model = train_model(histories, AS_OF, make_scoring_context(), config)
    assert model.areas == {"poverty": {27401: 0.1, 27402: -0.1}}
    assert "area:poverty" in model.features


def test_phrase_weight_is_independent_of_phrase_index(histories):
    def build_phrase_inputs(bit_index, *phrases):
        visits = histories.visits.copy()
        visits["phrases"] = (visits["flags"] > 0) << bit_index
        context = replace(make_scoring_context(), phrases=phrases)
        return Histories(visits, histories.row_offsets), context

    def compute_scores(histories, context):
        queries = make_call_queries(histories, 600, 605)
        return RiskScorer(context, model, None).assess_patients(histories, *queries).score

    training_histories, training_context = build_phrase_inputs(0, "on floor")
    model = train_model(training_histories, AS_OF, training_context, TrainingConfig())
    expected_scores = compute_scores(training_histories, training_context)
    assert (compute_scores(*build_phrase_inputs(1, "no ride", "on floor")) == expected_scores).all()
    assert (compute_scores(*build_phrase_inputs(0, "no ride")) != expected_scores).any()
