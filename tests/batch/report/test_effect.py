import numpy as np
import pytest

from batch.evaluation.documents.blocks import InsufficientDataError
from batch.report.effect.estimation import estimate_enrollment_effect
from batch.report.effect.matching import match_controls, select_clients_with_follow_up
from batch.report.effect.rendering import (
    build_effect_blocks,
    build_validation_blocks,
    format_effect_headline,
)
from batch.report.effect.score_validation import validate_issued_scores
from batch.report.inputs import REPORT_SCORE_DTYPE
from emsrisk_core.domain.primitives import MAX_TIMESTAMP
from emsrisk_core.domain.records.visit import VisitFlag
from tests.support.histories import (
    convert_day_to_timestamp,
    make_histories,
    make_scoring_context,
    make_visits,
)

PRE_ENROLLMENT_CALL_DAYS = list(range(225, 400, 30))  # six calls before enrolment on day 400
POST_ENROLLMENT_CALL_DAYS = list(range(409, 580, 18))  # ten calls at equal intervals


def estimate_group_effect(*groups):
    """Each group is (visits, enrolment day or None), and is repeated for 30 patients."""
    histories = make_histories(*(visits for visits, _ in groups for _ in range(30)))
    enrollment_times = [
        convert_day_to_timestamp(day) if day else MAX_TIMESTAMP for _, day in groups
    ]
    enrolled_at = np.repeat(enrollment_times, 30)
    # Vary the early call count, so that clients do not all match the same five controls.
    visits_by_patient = [
        np.append(make_visits(np.linspace(1, 20, patient % 30)), histories.get_visits(patient))
        for patient in range(len(histories))
    ]
    histories = make_histories(*visits_by_patient)
    as_of = convert_day_to_timestamp(600)
    return estimate_enrollment_effect(histories, enrolled_at, as_of, make_scoring_context())


def test_decline_shared_by_controls_gives_zero_effect():
    effect = estimate_group_effect(
        (make_visits([*PRE_ENROLLMENT_CALL_DAYS, 450, 500, 550]), 400),
        (make_visits([*PRE_ENROLLMENT_CALL_DAYS, 440, 490, 540]), None),
    )
    assert (effect.matched.value, effect.before_and_after.value) == (0, -0.5)


def test_effect_is_relative_to_controls_when_calls_increase():
    effect = estimate_group_effect(
        (make_visits(PRE_ENROLLMENT_CALL_DAYS + POST_ENROLLMENT_CALL_DAYS[:8]), 400),
        (make_visits(PRE_ENROLLMENT_CALL_DAYS + POST_ENROLLMENT_CALL_DAYS), None),
    )
    assert (effect.matched.value, effect.before_and_after.value) == (-0.2, 0.333)
    assert format_effect_headline(effect).startswith(
        "Clients made 20% fewer calls than similar patients"
    )
    assert list(build_effect_blocks(effect))[-1].altair_chart.to_dict()


def test_death_does_not_count_as_call_reduction():
    fatal_visits = make_visits(
        [*PRE_ENROLLMENT_CALL_DAYS, 418, 436, 454, 472, 490], flags=[0] * 10 + [VisitFlag.DEATH]
    )
    control_visits = make_visits(PRE_ENROLLMENT_CALL_DAYS + POST_ENROLLMENT_CALL_DAYS)
    assert estimate_group_effect((fatal_visits, 400), (control_visits, None)).matched.value == 0


def test_controls_enrolled_later_do_not_bias_effect():
    halved_call_days = POST_ENROLLMENT_CALL_DAYS[::2]
    later_halved_call_days = [*POST_ENROLLMENT_CALL_DAYS[:6], *POST_ENROLLMENT_CALL_DAYS[6::2]]
    effect = estimate_group_effect(
        (make_visits(PRE_ENROLLMENT_CALL_DAYS + halved_call_days), 400),
        (make_visits(PRE_ENROLLMENT_CALL_DAYS + later_halved_call_days), 505),
    )
    assert (effect.clients, effect.matched.value) == (30, -0.5)


def test_controls_are_similar_alive_and_not_enrolled():
    deceased_visits = make_visits(PRE_ENROLLMENT_CALL_DAYS, flags=[0] * 5 + [VisitFlag.DEATH])
    infrequent_visits = make_visits([390])
    frequent_visits = make_visits(range(100, 400, 3))
    histories = make_histories(
        *[make_visits(PRE_ENROLLMENT_CALL_DAYS)] * 4,
        deceased_visits,
        infrequent_visits,
        frequent_visits,
    )
    enrolled_at = np.full(7, MAX_TIMESTAMP)
    enrolled_at[[0, 1, 2, 6]] = [convert_day_to_timestamp(day) for day in (400, 399, 401, 400)]
    sample = match_controls(histories, np.array([0, 6]), enrolled_at, make_scoring_context())
    assert (sample.patients.tolist(), sample.weights.tolist()) == ([0, 2, 3], [1, 0.5, 0.5])
    assert sample.unmatched_count == 1


def test_client_requires_coverage_before_and_after_enrollment():
    enrolled_at = np.array([*map(convert_day_to_timestamp, (100, 200, 450, 900)), MAX_TIMESTAMP])
    context = make_scoring_context([*range(500), *range(600, 1000)])
    clients = select_clients_with_follow_up(enrolled_at, convert_day_to_timestamp(1000), context)
    assert clients.tolist() == [1]


def test_no_clients_raises_insufficient_data():
    with pytest.raises(InsufficientDataError, match="20 clients"):
        estimate_group_effect((make_visits(PRE_ENROLLMENT_CALL_DAYS), None))


def validate_sample_scores(as_of, enrollment_day=2000, risks=(0.7, 0.01)):
    """Validate scores from day 10 for 40 patients who became super users and 60 who did not."""
    histories = make_histories(*[make_visits([10, *range(20, 30)])] * 40, *[make_visits([10])] * 60)
    risk = np.repeat(risks, [55, 45])
    rows = [
        (patient, convert_day_to_timestamp(10), 100 - patient, risk[patient])
        for patient in range(100)
    ]
    rows.append((0, convert_day_to_timestamp(35), 0, np.nan))
    enrolled_at = np.where(
        np.arange(100) < 3, convert_day_to_timestamp(enrollment_day), MAX_TIMESTAMP
    )
    return validate_issued_scores(
        np.array(rows, REPORT_SCORE_DTYPE),
        histories,
        enrolled_at,
        convert_day_to_timestamp(as_of),
        make_scoring_context(),
        0,
    )


def test_risk_bands_report_predicted_and_observed_rates():
    validation = validate_sample_scores(500)
    low_band, high_band = validation.bands
    assert (validation.scores, validation.roc_auc, low_band.observed.value) == (100, 1, 0)
    assert (high_band.patients, high_band.predicted, high_band.observed.value) == (
        55,
        0.7,
        round(40 / 55, 4),
    )
    assert list(build_validation_blocks(validation))[-1].altair_chart.to_dict()


def test_scores_are_excluded_until_follow_up_elapses():
    with pytest.raises(InsufficientDataError, match="395 days"):
        validate_sample_scores(404)


def test_client_scores_are_excluded_and_small_enrolled_count_is_suppressed():
    assert validate_sample_scores(500, enrollment_day=5).patients == 97
    validation = validate_sample_scores(500, enrollment_day=15)
    assert (validation.patients, validation.later_enrolled) == (100, None)


def test_call_count_scores_have_roc_auc_but_no_risk_bands():
    validation = validate_sample_scores(500, risks=(np.nan, np.nan))
    assert (validation.roc_auc, validation.bands) == (1, [])


def test_missing_issued_scores_raise_insufficient_data():
    with pytest.raises(InsufficientDataError, match="A file holds none"):
        validate_issued_scores(
            None,
            make_histories(make_visits([1])),
            np.array([MAX_TIMESTAMP]),
            convert_day_to_timestamp(9),
            make_scoring_context(),
            0,
        )
