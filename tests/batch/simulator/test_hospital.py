import gzip
from datetime import timedelta

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from batch.simulator.county import simulate_county
from batch.simulator.hospital.dataset import simulate_hospitals, validate_output_path
from batch.simulator.hospital.records import LEAKAGE_LAB_CODE
from batch.simulator.hospital.reference_data import (
    CODE_AND_MEDICATION_BY_CONDITION,
    POLLUTED_ZIP_CODES,
)
from batch.simulator.hospital.residents import (
    CONDITION_PREVALENCE_BY_PATIENT_TYPE,
    IDENTITY_COLUMNS,
)
from schemas.errors import UserError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def dataset():
    return simulate_hospitals(0, 0.1, 3)


@pytest.fixture(scope="module")
def visits(dataset):
    return dataset.encounters.filter(kind="emergency")


def select_measurement(column, code):
    return pl.col(column).list.filter(pl.element().struct["code"] == code).list.first().struct


def test_calls_equal_county_simulation_with_same_seed(dataset):
    assert dataset.calls.equals(simulate_county(0, 0.1, 3))


def test_written_events_equal_events_of_same_seed(tmp_path):
    simulate_hospitals(1, 0.005, 1).write_events(tmp_path / "h.jsonl.gz")
    lines = gzip.decompress((tmp_path / "h.jsonl.gz").read_bytes()).splitlines()
    events = list(simulate_hospitals(1, 0.005, 1).iter_events())
    assert {event.kind for event in events} == {"coverage", "emergency", "inpatient"}
    event_line_pairs = zip(events, lines, strict=True)
    assert [type(event).model_validate_json(line) for event, line in event_line_pairs] == events


@pytest.mark.parametrize("file_name", ["hospital.csv", "calls.jsonl"])
def test_unsupported_suffix_and_calls_path_are_rejected(tmp_path, file_name):
    with pytest.raises(UserError, match=file_name):
        validate_output_path(tmp_path / file_name, tmp_path / "calls.jsonl")


def test_transports_match_visits_by_identity_and_facility(dataset, visits):
    transports = dataset.calls.filter(disposition="Transported")
    matched_visits = transports.join(
        visits, left_on=[*IDENTITY_COLUMNS, "destination"], right_on=[*IDENTITY_COLUMNS, "facility"]
    ).filter((pl.col("arrived_at") - pl.col("dispatched_at")).dt.total_minutes().is_between(0, 60))
    assert matched_visits["incident_id"].n_unique() > 0.999 * len(transports)
    assert len(visits.join(dataset.calls, on=IDENTITY_COLUMNS, how="anti")) > 0.1 * len(visits)


def test_stays_start_at_emergency_discharge_without_overlap(dataset):
    gaps = dataset.encounters.select(
        "kind", gap=pl.col("arrived_at") - pl.col("discharged_at").shift().over(IDENTITY_COLUMNS)
    )
    assert (gaps.filter(kind="inpatient")["gap"] == timedelta(0)).all()
    assert gaps.filter(kind="emergency")["gap"].min() > timedelta(0)


def test_annual_coverage_loss_is_near_25_percent_and_depends_on_employment(dataset):
    first_periods = dataset.members.unique("mrn", keep="first").filter(
        pl.col("covered_from").dt.year() < 2025
    )
    has_lost_coverage = (
        (first_periods["covered_until"] - first_periods["covered_from"]).dt.total_days() < 365
    ).fill_null(False)
    assert 0.2 < has_lost_coverage.mean() < 0.3
    assert (
        roc_auc_score(has_lost_coverage, first_periods["social"].struct["employed"] == "true") > 0.6
    )


def test_pollution_raises_visit_rate_only_with_airway_disease(dataset, visits):
    visit_counts = dataset.residents.filter(~pl.col("is_chronic")).join(
        visits.group_by(IDENTITY_COLUMNS).len(), on=IDENTITY_COLUMNS, how="left"
    )
    group_means = visit_counts.group_by(
        "airway_disease", is_polluted=pl.col("zip_code").is_in(POLLUTED_ZIP_CODES)
    ).agg(pl.col("len").fill_null(0).mean())
    mean_visits_by_group = {
        (has_disease, is_polluted): mean
        for has_disease, is_polluted, mean in group_means.iter_rows()
    }
    assert mean_visits_by_group[True, True] > 4 * mean_visits_by_group[True, False]
    assert mean_visits_by_group[False, True] == pytest.approx(
        mean_visits_by_group[False, False], rel=0.15
    )


def test_rising_trajectory_predicts_more_visits_at_equal_count(dataset, visits):
    coverage_day = (pl.col("arrived_at").dt.date() - pl.col("covered_from")).dt.total_days()
    members = (
        dataset.members.unique("mrn", keep="first")
        .join(visits, on=IDENTITY_COLUMNS)
        .group_by(IDENTITY_COLUMNS)
        .agg(
            first_quarter_count=coverage_day.is_between(0, 90).sum(),
            second_quarter_count=coverage_day.is_between(91, 181).sum(),
            follow_up_count=coverage_day.is_between(182, 364).sum(),
        )
    )
    rising_members, falling_members = (
        members.filter(first_quarter_count=0, second_quarter_count=2),
        members.filter(first_quarter_count=2, second_quarter_count=0),
    )
    assert rising_members["follow_up_count"].mean() > 2 * falling_members["follow_up_count"].mean()


def test_diagnoses_depend_on_patient_type(dataset, visits):
    visits_with_patient_type = visits.join(dataset.residents, on=IDENTITY_COLUMNS)
    for patient_type, prevalence_by_condition in CONDITION_PREVALENCE_BY_PATIENT_TYPE.items():
        code, _ = CODE_AND_MEDICATION_BY_CONDITION[next(iter(prevalence_by_condition))]
        coded_share = pl.col("diagnoses").list.contains(code).mean()
        has_type = pl.col("patient_type").eq_missing(patient_type)
        assert visits_with_patient_type.filter(has_type).select(coded_share).item() > 0.6
        assert visits_with_patient_type.filter(~has_type).select(coded_share).item() < 0.25


def test_sepsis_signs_and_leakage_lab_predict_return_visit(visits):
    is_within_72_hours = pl.col("arrived_at").shift(-1) - pl.col("discharged_at") < timedelta(
        hours=72
    )
    is_next_admitted = pl.col("disposition").shift(-1).str.contains("Admitted|Transferred")
    home_discharges = visits.with_columns(
        has_returned=(is_within_72_hours & is_next_admitted)
        .over(IDENTITY_COLUMNS)
        .fill_null(False),
        sign_count=pl.sum_horizontal(
            select_measurement("vitals", "pulse")["value"] > 100,
            select_measurement("labs", "lactate")["value"] > 2.2,
            pl.col("orders").list.contains("blood culture"),
        ),
        is_reported_after_discharge=select_measurement("labs", LEAKAGE_LAB_CODE).field("at")
        > pl.col("discharged_at"),
        has_growth=select_measurement("labs", LEAKAGE_LAB_CODE)["value"] == 1,
    ).filter(disposition="Home")
    assert 0.01 < home_discharges["has_returned"].mean() < 0.02
    assert home_discharges.filter(sign_count=3)["has_returned"].mean() > 0.15
    assert home_discharges.filter(sign_count=2)["has_returned"].mean() < 0.04
    assert home_discharges["is_reported_after_discharge"].all()
    assert home_discharges.filter("has_growth")["has_returned"].mean() > 0.5
