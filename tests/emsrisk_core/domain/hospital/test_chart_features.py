from datetime import datetime

import numpy as np
import pytest

from emsrisk_core.domain.hospital.episodes import CareEpisodes
from emsrisk_core.domain.outcomes.events import compute_outcome_labels
from emsrisk_core.domain.outcomes.features import build_outcome_features
from schemas.clinical_codes import Codebook, classify_disposition
from schemas.settings.outcomes import BUILT_IN_OUTCOMES
from schemas.settings.root import Settings
from tests.support.encounters import make_encounter, make_hospital_history, make_iso_timestamp
from tests.support.histories import make_scoring_context

FIRST_PATIENT_INDEXES = np.array([0])


def make_as_of_array(day, hour=0):
    return np.array([int(datetime.fromisoformat(make_iso_timestamp(day, hour)).timestamp())])


def build_feature_getter(history, as_of, codebook=None):
    feature_table, _ = build_outcome_features(
        history,
        FIRST_PATIENT_INDEXES,
        as_of,
        make_scoring_context(),
        codebook or Codebook(),
        include_latest_encounter=True,
    )
    return lambda *names: feature_table.to_dense(names)[0].tolist()


def make_inpatient_encounter(encounter_id, day, hour, days=3, **fields):
    timestamp_fields = {
        "arrived_at": make_iso_timestamp(day, hour),
        "discharged_at": make_iso_timestamp(day + days),
    }
    return make_encounter(encounter_id, day, kind="inpatient", **timestamp_fields | fields)


@pytest.mark.parametrize(
    ("encounters", "episode_count", "admission_count", "discharge_count"),
    [
        ([make_encounter(1, 0), make_encounter(2, 1)], 2, 0, 2),
        ([make_encounter(1, 0), make_inpatient_encounter(2, 0, 4)], 1, 1, 0),
        ([make_encounter(1, 0, disposition="09")], 1, 1, 0),
        ([make_encounter(1, 0, disposition="Transferred"), make_encounter(2, 0.5)], 1, 0, 1),
        (
            [
                make_encounter(1, 0),
                make_inpatient_encounter(2, 0, 4, disposition="02"),
                make_inpatient_encounter(3, 3, 9),
            ],
            1,
            1,
            0,
        ),
        ([make_encounter(1, 0, disposition="Expired")], 1, 0, 0),
        (
            [
                make_inpatient_encounter(1, 0, 0, days=30),
                make_encounter(2, 10),
                make_inpatient_encounter(3, 20, 0),
            ],
            1,
            1,
            0,
        ),
        ([make_encounter(1, 0, discharged_at=None), make_encounter(2, 1)], 2, 0, 1),
    ],
)
def test_transfers_and_contiguous_stays_form_one_episode(
    encounters, episode_count, admission_count, discharge_count
):
    episodes = CareEpisodes(make_hospital_history(*encounters).charts)
    assert len(episodes.acute_arrivals.timestamps) == episode_count
    assert len(episodes.emergency_admissions.timestamps) == admission_count
    assert len(episodes.emergency_discharges.timestamps) == discharge_count


def test_date_only_claims_on_consecutive_days_form_one_episode():
    def make_claim(encounter_id, first_day, last_day):
        return make_inpatient_encounter(
            encounter_id,
            0,
            0,
            arrived_at=f"2025-03-{first_day}",
            discharged_at=f"2025-03-{last_day}",
        )

    history = make_hospital_history(
        make_claim(1, 10, 12), make_claim(2, 13, 15), make_claim(3, 17, 18)
    )
    assert len(CareEpisodes(history.charts).acute_arrivals.timestamps) == 2


def test_result_reported_after_discharge_is_excluded_at_discharge():
    labs = [
        {"code": "Lactate", "value": 2, "at": make_iso_timestamp(0, 1)},
        {"code": "lactate", "value": 4},
        {"code": "culture", "value": 1, "at": make_iso_timestamp(0, 5)},
    ]
    history = make_hospital_history(make_encounter(1, 0, labs=labs))
    names = "stay_lab:lactate", "stay_lab:culture", "lab:culture"
    values_at_discharge = build_feature_getter(history, make_as_of_array(0, 4))(*names)
    assert values_at_discharge == pytest.approx([3, np.nan, np.nan], nan_ok=True)
    assert build_feature_getter(history, make_as_of_array(0, 5))(*names) == [3, 1, 1]


def test_features_ignore_encounters_after_as_of():
    past_encounters = [
        make_encounter(1, 0, diagnoses=["J44.1"], cost=900),
        make_encounter(2, 40, medications=["x"]),
    ]
    later_encounters = [
        make_inpatient_encounter(3, 40, 4.5, diagnoses=["I50.9"], cost=9e4),
        make_encounter(4, 50, zip_code="27401"),
    ]
    past_table, complete_table = (
        build_outcome_features(
            make_hospital_history(*encounters),
            FIRST_PATIENT_INDEXES,
            make_as_of_array(40, 4),
            make_scoring_context(),
            Codebook(),
            include_latest_encounter=True,
        )[0]
        for encounters in (past_encounters, past_encounters + later_encounters)
    )
    names = sorted({*past_table._columns, *complete_table._columns})
    np.testing.assert_array_equal(past_table.to_dense(names), complete_table.to_dense(names))


def test_date_only_claim_is_available_at_end_of_day():
    history = make_hospital_history(
        make_encounter(1, 0, arrived_at="2025-03-01", discharged_at="2025-03-01")
    )
    assert build_feature_getter(history, make_as_of_array(0, 0))("use:acute") == [0]
    assert build_feature_getter(history, make_as_of_array(0, 10))("use:acute") == [1]


def test_date_only_discharge_is_available_at_end_of_day():
    history = make_hospital_history(
        make_encounter(1, 0, discharged_at="2025-03-01", diagnoses=["J44"])
    )
    assert build_feature_getter(history, make_as_of_array(0, 1))("diagnosis:J44") == [0]
    assert build_feature_getter(history, make_as_of_array(0, 10))("diagnosis:J44") == [1]


def test_race_and_ethnicity_are_not_features():
    social_factors = {"Race": "Black", "ethnicity": "Hispanic", "language": "Spanish"}
    history = make_hospital_history(make_encounter(1, 0, race="Black", social=social_factors))
    feature_table, _ = build_outcome_features(
        history,
        FIRST_PATIENT_INDEXES,
        make_as_of_array(1),
        make_scoring_context(),
        Codebook(),
        include_latest_encounter=True,
    )
    assert [name for name in feature_table._columns if "black" in name or "panic" in name] == []
    assert feature_table.to_dense(["social:language=spanish"]) == 1


def test_vital_sign_aliases_are_aggregated_together():
    pulses = zip(("8867-4", "HR", "Heart Rate"), (110, 130, 90), strict=True)
    measurements = [
        {"code": code, "value": value, "at": make_iso_timestamp(0, hour)}
        for hour, (code, value) in enumerate(pulses)
    ]
    history = make_hospital_history(
        make_encounter(1, 0, vitals=measurements[:2], labs=measurements[2:])
    )
    names = [
        f"vital:pulse {aggregation}" for aggregation in ("first", "last", "min", "max", "mean")
    ]
    assert build_feature_getter(history, make_as_of_array(0, 4))(*names) == [110, 90, 90, 130, 110]


@pytest.mark.parametrize(
    ("codes", "day", "charlson_score", "condition_count"),
    [
        (["I50.9", "E11.22", "E11.9"], 0, 3, 3),  # E11.22 supersedes E11.9 in the score
        (["428.0", "1970"], 0, 7, 2),
        (["E87.1"], 0, 0, 1),
        (["E871"], -5_000, 0, 0),  # in ICD-9, a surgical misadventure
        (["428251008"], 0, 0, 0),  # SNOMED, not heart failure
    ],
)
def test_comorbidity_supports_both_icd_revisions(codes, day, charlson_score, condition_count):
    history = make_hospital_history(make_encounter(1, day, diagnoses=codes))
    get_features = build_feature_getter(history, make_as_of_array(day + 1))
    assert get_features("chronic:charlson", "chronic:count") == [charlson_score, condition_count]


def test_codebook_supplies_groups_non_emergent_codes_and_areas():
    codebook = Codebook(
        groups={"J06": "colds"}, non_emergent={"J06": True}, areas={"pm25": {27401: 9}}
    )
    history = make_hospital_history(
        make_encounter(1, 0, diagnoses=["J06.9"], zip_code="27401"),
        make_encounter(2, 9, diagnoses=["I21.4", "J06.0"]),
    )
    names = "diagnosis:colds", "diagnosis:I21", "use:non_emergent", "area:pm25"
    assert build_feature_getter(history, make_as_of_array(10), codebook)(*names) == [2, 1, 1, 9]


@pytest.mark.parametrize(
    ("later_encounters", "expected"),
    [
        ([make_encounter(2, 3.1), make_inpatient_encounter(3, 3.1, 4)], True),
        # 72.8 hours after the discharge
        ([make_encounter(2, 3.2), make_inpatient_encounter(3, 3.2, 4)], False),
        ([make_encounter(2, 1)], False),
        # a direct admission, which is probably planned
        ([make_inpatient_encounter(2, 1, 0)], False),
    ],
)
def test_return_label_requires_emergency_admission_within_72_hours(later_encounters, expected):
    history = make_hospital_history(make_encounter(1, 0), *later_encounters)
    outcome = BUILT_IN_OUTCOMES["return_72h"]
    as_of = make_as_of_array(0, 4)
    labels = compute_outcome_labels(outcome, history, FIRST_PATIENT_INDEXES, as_of, Codebook())
    assert labels.has_event == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("01", "home"),
        ("Discharged/transferred to home under care of home health", "home"),
        ("Discharged/transferred to SNF", "facility"),
        ("Transferred to another hospital", "transferred"),
        ("Admitted as Inpatient", "admitted"),
        ("LEFT WITHOUT BEING SEEN", "left_unseen"),
        ("Left AMA", "against_advice"),
        ("exp", "died"),
        ("21", "other"),  # UB-04: discharged to court or law enforcement
        ("Not admitted", "home"),
        (
            "Discharged/transferred to a short-term general hospital for inpatient care",
            "transferred",
        ),
        ("82", "transferred"),
        ("IP admit", "admitted"),
        ("Hospitalized", "admitted"),
        ("30", "admitted"),
        ("DOA", "died"),
        ("Discharged home from observation", "home"),
        ("Admitted to nursing unit", "admitted"),
        ("Transferred to inpatient unit", "admitted"),
        ("Discharged to inpatient rehab", "facility"),
        (None, "other"),
    ],
)
def test_classify_disposition(text, expected):
    assert classify_disposition(text) == expected


def test_outcome_settings_accept_built_in_and_custom_definitions():
    custom_outcome = {"cohort": "everyone", "event": "admission", "days": 30}
    outcomes = Settings(
        outcomes={"return_72h": {"threshold": 0.1}, "month": custom_outcome}
    ).outcomes
    assert (outcomes["return_72h"].days, outcomes["month"].days) == (3, 30)
    for invalid_outcomes, message in (
        ({"month": {}}, "cohort"),
        ({"acute_6m": {"threshold": 5}}, "0.05"),
    ):
        with pytest.raises(ValueError, match=message):
            Settings(outcomes=invalid_outcomes)
