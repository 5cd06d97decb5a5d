"""Adds residents' social attributes, Medicaid coverage and chronic conditions."""

import numpy as np
import polars as pl
from numpy.random import Generator

from batch.simulator.hospital.reference_data import (
    CODE_AND_MEDICATION_BY_CONDITION,
    POLLUTED_ZIP_CODES,
)
from batch.simulator.identities import add_identity_columns
from batch.simulator.period import DAYS_PER_YEAR, SimulationPeriod
from batch.simulator.sampling import sample_bernoulli, sample_labels

# Injected clusters: the prevalence of each condition in each type of high-risk patient.
CONDITION_PREVALENCE_BY_PATIENT_TYPE = {
    "cardiorenal": {
        "heart_failure": 0.9, "kidney_disease": 0.85, "diabetes": 0.85, "hypertension": 0.9,
    },
    "respiratory": {"airway_disease": 0.95, "obesity": 0.8},
    "behavioral": {"alcohol": 0.85, "psychosis": 0.8, "depression": 0.85},
    "frail": {"dementia": 0.9, "stroke": 0.8, "hypertension": 0.6},
}  # fmt: skip
BASE_PREVALENCE_BY_CONDITION = {
    "hypertension": 0.12,
    "diabetes": 0.04,
    "depression": 0.03,
    "airway_disease": 0.015,
}
MEMBER_AIRWAY_DISEASE_PREVALENCE = 0.07
BASE_MEMBERSHIP_PROBABILITY = 0.18
COVERAGE_LOSS_LOG_ODDS = -2.3
REENROLMENT_PROBABILITY = 0.3

IDENTITY_COLUMNS = ["first_name", "last_name", "birth_date"]
DEMOGRAPHIC_COLUMNS = [*IDENTITY_COLUMNS, "gender", "address", "phone", "zip_code"]
SOCIAL_COLUMNS = ["marital_status", "language", "food_insecure", "employed"]


def build_residents(
    rng: Generator, population: pl.DataFrame, calls: pl.DataFrame, period: SimulationPeriod
) -> pl.DataFrame:
    """Return one row per resident in `period`. Callers' identity fields are copied from `calls`."""
    population = population.filter(pl.col("departure_day") > 0).sort("person_id")
    caller_identities = calls.group_by("patient_id").agg(
        pl.col(DEMOGRAPHIC_COLUMNS).drop_nulls().first(), is_caller=pl.lit(True)
    )
    residents = (
        add_identity_columns(rng, population, period)
        .with_columns(is_caller=False)
        .update(caller_identities, on="patient_id")
        .filter(pl.col("is_caller") | pl.struct(IDENTITY_COLUMNS).is_unique())
        .sort("person_id")
        .with_columns(
            race=pl.col("race").cast(pl.String),
            age_years=(pl.col("arrival_day").clip(0) - pl.col("birth_day")) / DAYS_PER_YEAR,
            is_in_polluted_area=pl.col("zip_code").is_in(POLLUTED_ZIP_CODES),
            died_on=pl.when(
                pl.col("departs_by_death") & (pl.col("departure_day") < period.day_count - 1)
            ).then(convert_day_to_date(pl.col("departure_day"), period)),
        )
    )
    residents = _add_social_columns(rng, residents)
    residents = _add_coverage_columns(rng, residents, period)
    return _add_condition_columns(rng, residents)


def convert_day_to_date(day: pl.Expr, period: SimulationPeriod) -> pl.Expr:
    return pl.lit(period.start_midnight.date()) + pl.duration(days=day.floor().cast(pl.Int64))


def _add_social_columns(rng: Generator, residents: pl.DataFrame) -> pl.DataFrame:
    size = len(residents)
    is_adult = pl.col("age_years") >= 18
    return residents.with_columns(
        marital_status=pl.when(is_adult & sample_bernoulli(rng, 0.45, size))
        .then(pl.lit("married"))
        .otherwise(pl.lit("single")),
        language=sample_labels(rng, {"English": 90, "Spanish": 7, "Other": 3}, size),
        food_insecure=pl.col("homeless") | sample_bernoulli(rng, 0.14, size),
        employed=is_adult
        & (pl.col("age_years") < 65)
        & ~pl.col("is_chronic")
        & sample_bernoulli(rng, 0.6, size),
    )


def _add_coverage_columns(
    rng: Generator, residents: pl.DataFrame, period: SimulationPeriod
) -> pl.DataFrame:
    """Add `coverage_start_day`, `coverage_end_day` and `reenrolment_day`, which may be null."""
    size = len(residents)
    age = pl.col("age_years")
    age_factor = 1 + 0.6 * (age < 18) - 0.7 * (age >= 65)
    eligibility_factor = age_factor * (1 + pl.col("is_chronic") + pl.col("homeless"))
    start_day = pl.col("arrival_day").clip(0)
    end_day = pl.col("departure_day").clip(None, period.day_count - 1)
    probability = (
        BASE_MEMBERSHIP_PROBABILITY * eligibility_factor * (end_day - start_day) / period.day_count
    )
    log_odds = (
        COVERAGE_LOSS_LOG_ODDS
        + 1.3 * pl.col("employed")
        + 0.9 * age.is_between(18, 35)
        + 0.8 * (pl.col("language") != "English")
        + 0.3 * (pl.col("gender") == "Male")
        - 0.8 * (age < 18)
        - 1.2 * pl.col("is_chronic")
    )
    coverage_start_day = pl.when(probability > pl.Series(rng.random(size))).then(
        (start_day + (end_day - start_day) * pl.Series(rng.random(size))).floor()
    )
    loses_coverage = log_odds > pl.Series(rng.logistic(size=size))
    coverage_days = (
        pl.when(loses_coverage)
        .then(pl.Series(rng.uniform(150, DAYS_PER_YEAR, size)))
        .otherwise(pl.Series(DAYS_PER_YEAR + rng.exponential(5 * DAYS_PER_YEAR, size)))
    )
    coverage_end_day = pl.min_horizontal(coverage_start_day + coverage_days, "departure_day")
    reenrolment_day = coverage_end_day + pl.Series(rng.uniform(60, DAYS_PER_YEAR, size))
    is_member = coverage_start_day.is_not_null()
    is_reenrolled = sample_bernoulli(rng, REENROLMENT_PROBABILITY, size)
    return residents.with_columns(
        coverage_start_day=coverage_start_day,
        coverage_end_day=pl.when(is_member & (coverage_end_day < period.day_count - 1)).then(
            coverage_end_day
        ),
        reenrolment_day=pl.when(is_member & (reenrolment_day < end_day) & is_reenrolled).then(
            reenrolment_day
        ),
    )


def _add_condition_columns(rng: Generator, residents: pl.DataFrame) -> pl.DataFrame:
    size = len(residents)
    age = pl.col("age_years")
    uniform_draw = pl.lit(pl.Series(rng.random(size)))
    residents = residents.with_columns(
        patient_type=pl.when(~pl.col("is_chronic") | pl.col("has_sickle_cell"))
        .then(None)
        .when(pl.col("is_frail") & (age >= 65))
        .then(pl.lit("frail"))
        .when(pl.col("homeless") | ((age >= 18) & (age < 55) & (uniform_draw < 0.7)))
        .then(pl.lit("behavioral"))
        .when((age >= 55) & (uniform_draw < 0.7))
        .then(pl.lit("cardiorenal"))
        .otherwise(pl.lit("respiratory"))
    )
    base_prevalence_by_condition = {
        condition: BASE_PREVALENCE_BY_CONDITION.get(condition, 0.005) * age / 40
        for condition in CODE_AND_MEDICATION_BY_CONDITION
    }
    base_prevalence_by_condition["airway_disease"] = (
        pl.when(pl.col("coverage_start_day").is_null())
        .then(BASE_PREVALENCE_BY_CONDITION["airway_disease"])
        .otherwise(MEMBER_AIRWAY_DISEASE_PREVALENCE)
    )

    def sample_condition(condition: str) -> pl.Expr:
        prevalence_by_type = {
            patient_type: prevalences[condition]
            for patient_type, prevalences in CONDITION_PREVALENCE_BY_PATIENT_TYPE.items()
            if condition in prevalences
        }
        probability = pl.col("patient_type").replace_strict(
            prevalence_by_type, default=base_prevalence_by_condition[condition]
        )
        return (probability > pl.Series(rng.random(size, np.float32))).alias(condition)

    return residents.with_columns(map(sample_condition, CODE_AND_MEDICATION_BY_CONDITION))
