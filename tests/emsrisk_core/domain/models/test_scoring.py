import subprocess
import sys

import numpy as np
import pytest

from emsrisk_core.domain.models.prediction import OnlineModelState
from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.domain.records.visit import UNKNOWN_AGE, VisitFlag
from emsrisk_core.domain.referrals.policy import CLOSED_LANE_THRESHOLD, compute_default_thresholds
from schemas.alerts import Lane
from tests.support.histories import (
    make_call_queries,
    make_histories,
    make_patient_queries,
    make_scoring_context,
    make_visits,
    simulate_county_histories,
    train_county_model,
)

pytestmark = pytest.mark.slow


def assess_patients_on_day(scorer, day, *patient_visits):
    histories = make_histories(*patient_visits)
    return scorer.assess_patients(histories, *make_patient_queries(histories, day))


@pytest.fixture
def scorer():
    return RiskScorer(
        make_scoring_context(),
        train_county_model(),
        OnlineModelState(weights={"zip_code=27401": 0.4}),
    )


@pytest.fixture
def call_count_scorer():
    return RiskScorer(make_scoring_context(), None, None)


def test_call_counts_rank_without_model(call_count_scorer):
    visits = make_visits([100, *range(390, 396)], flags=[0, 0, 0, 1, 1, 1, 1])
    assessment = assess_patients_on_day(call_count_scorer, 400, visits)
    assert call_count_scorer.model_version == "call counts"
    assert assessment.score == pytest.approx([7.06])
    assert np.isnan([assessment.risk, assessment.batch_risk, assessment.online_risk]).all()
    assert call_count_scorer.explain_score(assessment, 0) == [
        "6 calls in 30 days, 4 of them lift assists; 7 in 365 days",
        "Call counts rank the list, as no trained model is in use yet",
    ]


def test_eligibility_requires_living_adult_with_recent_call(call_count_scorer):
    eligible_patients = [make_visits([99], age=18), make_visits([70], age=UNKNOWN_AGE)]
    ineligible_patients = [
        make_visits([99], age=17),
        make_visits([69]),
        make_visits([99], flags=VisitFlag.DEATH),
        make_visits([]),
    ]
    assessment = assess_patients_on_day(
        call_count_scorer, 100, *eligible_patients, *ineligible_patients
    )
    assert assessment.is_eligible.tolist() == [True] * 2 + [False] * 4


def test_single_patient_score_equals_batch_score(scorer):
    patients, timestamps = make_call_queries(simulate_county_histories(), 700, 703)
    batch_assessment = scorer.assess_patients(simulate_county_histories(), patients, timestamps)
    for row, patient in enumerate(patients):
        history = make_histories(simulate_county_histories().get_visits(patient))
        single_assessment = scorer.assess_patients(history, np.array([0]), timestamps[[row]])
        np.testing.assert_array_equal(
            [single_assessment.score[0], single_assessment.risk[0]],
            [batch_assessment.score[row], batch_assessment.risk[row]],
        )


def test_empty_batch_returns_no_scores(scorer):
    assert len(assess_patients_on_day(scorer, 700).score) == 0


def test_super_user_has_score_and_nan_risk(scorer):
    assessment = assess_patients_on_day(
        scorer, 700, make_visits(range(400, 701, 30)), make_visits(range(400, 701, 10))
    )
    assert assessment.is_established.all()
    assert np.isnan(assessment.risk).all()
    assert 2 < assessment.score[0] < assessment.score[1]


def test_risk_blends_batch_and_online_models(scorer):
    days = range(500, 701, 40)
    assessment = assess_patients_on_day(
        scorer, 700, make_visits(days, zip_code=27401), make_visits(days, zip_code=27402)
    )
    assert assessment.batch_risk[0] < assessment.risk[0] < assessment.online_risk[0]
    assert assessment.batch_risk[1] == assessment.risk[1] == assessment.online_risk[1]


def test_risk_decreases_without_calls(scorer):
    risks = [
        assess_patients_on_day(scorer, day, make_visits(range(600, 701, 20))).risk
        for day in (700, 800, 1000)
    ]
    assert risks[0] > risks[1] > risks[2]


def test_two_calls_score_below_min_threshold():
    boosted_scorer = RiskScorer(
        make_scoring_context(), train_county_model(), OnlineModelState(weights={"lifted=1": 2})
    )
    assessment = assess_patients_on_day(
        boosted_scorer, 700, make_visits([699, 700], flags=VisitFlag.LIFT_ASSIST)
    )
    assert 0 < assessment.score[0] < min(boosted_scorer.get_min_threshold(lane) for lane in Lane)


def test_reason_requires_positive_effect():
    model = train_county_model()
    visits = make_visits(range(400, 701, 50), flags=VisitFlag.FALL)

    def get_reasons(falls_weight):
        weights = [falls_weight * (name == "falls") for name in model.features]
        predictor = model.later.model_copy(update={"weights": weights, "intercept": -5})
        scorer = RiskScorer(
            make_scoring_context(), model.model_copy(update={"later": predictor}), None
        )
        return scorer.explain_score(assess_patients_on_day(scorer, 700, visits), 0)

    assert get_reasons(2)[:3] == [
        "7 calls in 365 days",
        "3 calls short of the 10 this year that make a super user",
        "All 7 calls on record followed a fall",
    ]
    assert "fall" not in " ".join(get_reasons(0) + get_reasons(-2))


def test_reasons_are_bounded_and_omit_zip_code(scorer):
    assessment = scorer.assess_patients(
        simulate_county_histories(), *make_patient_queries(simulate_county_histories(), 700)
    )
    for row in range(150):
        reasons = scorer.explain_score(assessment, row)
        assert 1 <= len(reasons) <= 4
        assert "2740" not in " ".join(reasons)


def test_default_thresholds_follow_settings():
    assert compute_default_thresholds(make_scoring_context()) == {
        Lane.RISING: 5,
        Lane.ESTABLISHED: 10,
    }
    context = make_scoring_context(rising_share=1, thresholds={Lane.RISING: 7})
    assert compute_default_thresholds(context) == {
        Lane.RISING: 7,
        Lane.ESTABLISHED: CLOSED_LANE_THRESHOLD,
    }


@pytest.mark.integration
def test_scoring_imports_no_training_library():
    code = (
        "import sys, emsrisk_core.domain.models.scoring; "
        "assert not {'river', 'sklearn', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
