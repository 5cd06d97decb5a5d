from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from batch.simulator.calls import sample_calls
from batch.simulator.county import simulate_county, write_table_file
from batch.simulator.population import sample_population
from schemas.errors import UserError
from schemas.events import Event

pytestmark = pytest.mark.slow

DISPATCH_YEAR_EXPRESSION = pl.col("dispatched_at").dt.year()
CALL_TEXT_EXPRESSION = pl.concat_str(
    "dispatch_reason", "chief_complaint", "impression", separator="|", ignore_nulls=True
)


@pytest.fixture(scope="module", params=[0, 1])
def county_calls(request):
    return simulate_county(seed=request.param)


@pytest.fixture(scope="module")
def small_county_calls():
    return simulate_county(scale=0.01)


def aggregate_by_patient(county_calls):
    flagged_calls = county_calls.with_columns(
        has_lift_assist=CALL_TEXT_EXPRESSION.str.contains("(?i)lift.assist"),
        has_sickle_cell=CALL_TEXT_EXPRESSION.str.contains("(?i)sickle cell"),
        has_public_insurance=pl.col("insurance").str.contains("Medica").fill_null(False),
        is_black=pl.col("race") == "Black",
        **{f"calls_in_{year}": DISPATCH_YEAR_EXPRESSION.eq(year) for year in (2023, 2024, 2025)},
    )
    return (
        flagged_calls.group_by("patient_id")
        .agg(
            pl.len(),
            pl.sum("^calls_in_.*$"),
            pl.max(
                "age",
                "has_lift_assist",
                "has_sickle_cell",
                "has_public_insurance",
                "is_black",
                "homeless",
            ),
        )
        .with_columns(
            is_super_user=(pl.col("len") >= 15) | (pl.max_horizontal("^calls_in_.*$") >= 10)
        )
    )


def compute_totals(county_calls):
    patients = aggregate_by_patient(county_calls)
    first_year_patients = patients.filter(pl.col("calls_in_2023") > 0)
    initial_super_user_count = (first_year_patients["calls_in_2023"] >= 10).sum()
    return {
        "visits": len(county_calls),
        "patients": len(patients),
        "super_users": patients["is_super_user"].sum(),
        "first_year_patients": len(first_year_patients),
        "initial_super_users": initial_super_user_count,
        "new_super_users": first_year_patients["is_super_user"].sum() - initial_super_user_count,
    }


def test_totals_are_within_15_percent_of_the_guilford_report(county_calls):
    expected_totals = {
        "visits": 218_327,
        "patients": 107_553,
        "super_users": 1_283,
        "first_year_patients": 44_369,
        "initial_super_users": 398,
        "new_super_users": 614,
    }
    assert compute_totals(county_calls) == pytest.approx(expected_totals, rel=0.15)


@pytest.mark.parametrize(
    ("is_super_user", "median_age", "common_shares_by_trait", "rare_shares_by_trait"),
    [
        (
            False,
            52,
            {"is_black": 0.433, "has_public_insurance": 0.198},
            {"homeless": 0.008, "has_lift_assist": 0.015, "has_sickle_cell": 0.001},
        ),
        (
            True,
            63,
            {"is_black": 0.543, "has_public_insurance": 0.274, "has_lift_assist": 0.218},
            {"homeless": 0.034, "has_sickle_cell": 0.008},
        ),
    ],
)
def test_patient_traits_match_guilford_report(
    county_calls, is_super_user, median_age, common_shares_by_trait, rare_shares_by_trait
):
    patients = aggregate_by_patient(county_calls).filter(is_super_user=is_super_user)
    assert patients["age"].median() == pytest.approx(median_age, abs=3)
    assert {trait: patients[trait].mean() for trait in common_shares_by_trait} == pytest.approx(
        common_shares_by_trait, rel=0.15
    )
    # Rare traits have about 10 super users, so the sampling error exceeds 15%.
    assert {trait: patients[trait].mean() for trait in rare_shares_by_trait} == pytest.approx(
        rare_shares_by_trait, rel=0.6
    )


def test_call_volume_is_stationary_with_daily_cycle(county_calls):
    yearly_counts = county_calls.group_by(DISPATCH_YEAR_EXPRESSION).len()["len"]
    assert yearly_counts.max() < 1.05 * yearly_counts.min()
    hours = county_calls["dispatched_at"].dt.hour()
    assert (hours == 12).sum() > 2 * (hours == 4).sum()


def test_recorded_death_is_last_call(county_calls):
    calls = county_calls.with_columns(is_last_call=pl.col("patient_id").is_last_distinct())
    deaths = calls.filter(disposition="Dead at Scene")
    assert len(deaths) > 1000
    assert deaths["is_last_call"].all()


def test_calls_are_within_residence_period():
    rng = np.random.default_rng(0)
    population = sample_population(rng, 0.1, 1000)
    calls = sample_calls(rng, population, 1000).join(population, on="person_id")
    assert (calls["departure_day"] < 1000).sum() > 100
    assert calls.select(pl.col("day").is_between("arrival_day", "departure_day").all()).item()


def test_name_and_birth_date_identify_a_patient(county_calls):
    identities = county_calls.select("patient_id", "first_name", "last_name", "birth_date").unique()
    assert identities["patient_id"].is_unique().all()
    assert identities.drop("patient_id").is_unique().all()
    surname_shares = identities["last_name"].value_counts(normalize=True)["proportion"]
    assert len(surname_shares) > 10_000
    assert 0.005 < surname_shares.max() < 0.02


def test_seed_determines_output(small_county_calls):
    assert small_county_calls.equals(simulate_county(scale=0.01))
    assert not small_county_calls.equals(simulate_county(seed=1, scale=0.01))


def test_rows_are_valid_events_with_simulated_ids(small_county_calls):
    assert set(small_county_calls.columns) <= set(Event.model_fields)
    events = [Event.model_validate(row) for row in small_county_calls.iter_rows(named=True)]
    assert len({event.incident_id for event in events}) == len(small_county_calls) > 1000
    assert all(event.patient_id.startswith("SIM") for event in events)


def test_calls_are_sorted_and_precede_requested_end():
    end = datetime(2026, 11, 1, 15, 30, tzinfo=UTC)
    calls = simulate_county(scale=0.2, years=1, end=end, timezone=ZoneInfo("America/Denver"))
    timestamps = calls["dispatched_at"]
    assert timestamps.dtype.time_zone == "America/Denver"
    assert timestamps.is_sorted()
    assert end - timedelta(hours=12) < timestamps[-1] < end
    assert (end - timestamps[0]).days in (364, 365)


@pytest.mark.parametrize(
    ("file_name", "read_table"),
    [
        ("c.csv", pl.read_csv),
        ("c.csv.gz", pl.read_csv),
        ("c.parquet", pl.read_parquet),
        ("c.jsonl", pl.read_ndjson),
    ],
)
def test_written_file_round_trips(small_county_calls, tmp_path, file_name, read_table):
    write_table_file(small_county_calls, tmp_path / file_name)
    written_events = [
        Event.model_validate(row) for row in read_table(tmp_path / file_name).iter_rows(named=True)
    ]
    assert written_events == [
        Event.model_validate(row) for row in small_county_calls.iter_rows(named=True)
    ]


@pytest.mark.parametrize("file_name", ["county.xlsx", "county.gz", "missing/county.csv"])
def test_invalid_output_path_raises_user_error(small_county_calls, tmp_path, file_name):
    with pytest.raises(UserError, match="county"):
        write_table_file(small_county_calls, tmp_path / file_name)


@pytest.mark.parametrize(
    "arguments",
    [
        {"seed": -1},
        {"scale": 0},
        {"scale": float("nan")},
        {"years": 21},
        {"scale": 20, "years": 20},
    ],
)
def test_out_of_range_parameters_are_rejected(arguments):
    with pytest.raises(UserError):
        simulate_county(**arguments)
