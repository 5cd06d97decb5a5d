"""Samples emergency department arrivals: ambulance transports, walk-ins and return visits."""

import numpy as np
import polars as pl
from numpy.random import Generator

from batch.simulator.hospital.reference_data import (
    IMPRESSION_PATTERN_BY_VISIT_REASON,
    PROFILE_BY_VISIT_REASON,
    WALK_IN_REASON_WEIGHTS,
)
from batch.simulator.period import DAYS_PER_YEAR, SimulationPeriod
from batch.simulator.records import HOSPITAL_WEIGHTS
from batch.simulator.sampling import (
    FloatArray,
    sample_bernoulli,
    sample_labels,
    sample_labels_by_group,
    sample_lognormal_multipliers,
    sample_poisson_indexes,
)

BASE_WALK_INS_PER_YEAR = 0.004
WALK_INS_PER_CALL = 0.05
MEMBER_WALK_INS_PER_YEAR = 0.03
FOOD_INSECURITY_RATE_RATIO = 3

# Injected interaction: air pollution raises the visit rate only with asthma or COPD.
WHEEZING_VISITS_PER_YEAR = 0.15
POLLUTED_WHEEZING_VISITS_PER_YEAR = 1.6

# Injected trajectories: two groups of new members with equal visit counts in their first 6 months.
TRAJECTORY_GROUP_FRACTION = 0.03
# Expected visit count, and the (start, peak, end) of the visits in days from the coverage start.
RISING_TRAJECTORY = 4.5, (0, 200, 300)
FALLING_TRAJECTORY = 2.5, (0, 0, 180)

# Injected cluster: the return probability rises only when all three signs are present.
SEPSIS_SIGN_COLUMNS = ["has_tachycardia", "has_high_lactate", "has_blood_culture"]
LATENT_SEPSIS_PROBABILITY = 0.035
ISOLATED_SIGN_PROBABILITY = 0.12
ALL_SIGNS_RETURN_PROBABILITY = 0.22
BASE_RETURN_PROBABILITY = 0.002

DISPOSITION_WEIGHTS = {
    "Home": 94,
    "Left against medical advice": 2,
    "Left without being seen": 2.5,
    "SNF": 1.5,
}
TRANSFER_PROBABILITY = 0.07
PLANNED_RETURN_PROBABILITY = 0.5
ARRIVAL_COLUMNS = ["person_id", "arrived_at", "facility", "reason"]


def sample_arrivals(
    rng: Generator, residents: pl.DataFrame, calls: pl.DataFrame, period: SimulationPeriod
) -> pl.DataFrame:
    """Return one row per emergency visit, in time order, with its planned disposition."""
    walk_ins = pl.concat(
        [
            _sample_baseline_walk_ins(rng, residents, period),
            _sample_trajectory_walk_ins(rng, residents),
        ]
    )
    walk_ins = walk_ins.with_columns(
        arrived_at=period.to_local_timestamps(walk_ins["day"]),
        facility=sample_labels(rng, HOSPITAL_WEIGHTS, len(walk_ins)),
    ).drop_nulls()
    ambulance_arrivals = _sample_ambulance_arrivals(rng, calls)
    initial_visits = pl.concat([ambulance_arrivals, walk_ins.select(ARRIVAL_COLUMNS)])
    initial_visits = _add_triage_columns(rng, initial_visits)
    initial_visits = initial_visits.with_columns(
        has_return_visit=~pl.col("is_admitted")
        & (pl.col("planned_disposition") != "Left without being seen")
        & pl.when(pl.all_horizontal(SEPSIS_SIGN_COLUMNS))
        .then(sample_bernoulli(rng, ALL_SIGNS_RETURN_PROBABILITY, len(initial_visits)))
        .otherwise(sample_bernoulli(rng, BASE_RETURN_PROBABILITY, len(initial_visits)))
    )
    return_visits = _add_triage_columns(
        rng, _sample_return_visits(rng, initial_visits)
    ).with_columns(has_return_visit=False)
    local_time = pl.col("arrived_at").dt.replace_time_zone(None)
    return (
        pl.concat([initial_visits, return_visits])
        .join(residents, on="person_id")
        .filter(
            local_time < period.end,
            pl.col("died_on").is_null() | (local_time.dt.date() <= pl.col("died_on")),
        )
        .sort("arrived_at", "person_id", "reason")
        .unique(["person_id", "arrived_at"], keep="first", maintain_order=True)
    )


def _sample_ambulance_arrivals(rng: Generator, calls: pl.DataFrame) -> pl.DataFrame:
    transports = calls.filter(pl.col("destination").is_not_null())
    reason_matches = (
        pl.when(pl.col("impression").str.contains(pattern)).then(pl.lit(reason))
        for reason, pattern in IMPRESSION_PATTERN_BY_VISIT_REASON.items()
    )
    return transports.select(
        person_id=pl.col("patient_id").str.slice(3).cast(pl.UInt32),
        arrived_at=pl.col("dispatched_at")
        + convert_hours_to_duration(rng.uniform(0.4, 0.9, len(transports))),
        facility="destination",
        reason=pl.coalesce(*reason_matches, pl.lit("unwell")),
    )


def _sample_baseline_walk_ins(
    rng: Generator, residents: pl.DataFrame, period: SimulationPeriod
) -> pl.DataFrame:
    base_rate = BASE_WALK_INS_PER_YEAR + WALK_INS_PER_CALL * pl.col("calls_per_year")
    base_rate += MEMBER_WALK_INS_PER_YEAR * pl.col("coverage_start_day").is_not_null()
    base_rate *= pl.when("food_insecure").then(FOOD_INSECURITY_RATE_RATIO).otherwise(1)
    wheezing_rate = (
        pl.when("is_in_polluted_area")
        .then(POLLUTED_WHEEZING_VISITS_PER_YEAR)
        .otherwise(WHEEZING_VISITS_PER_YEAR)
    )
    start_days = residents["arrival_day"].clip(0).to_numpy()
    residence_days = residents["departure_day"].clip(None, period.day_count).to_numpy() - start_days
    visit_frames = []
    for rate, reason_weights in [
        (base_rate, WALK_IN_REASON_WEIGHTS),
        (wheezing_rate * pl.col("airway_disease"), {"wheezing": 1}),
    ]:
        rates = residents.select(rate).to_series().to_numpy()
        row_indexes = sample_poisson_indexes(rng, rates * residence_days / DAYS_PER_YEAR)
        day = start_days[row_indexes] + residence_days[row_indexes] * rng.random(len(row_indexes))
        reason = sample_labels(rng, reason_weights, len(day))
        visit_frames.append(
            residents.select("person_id")[row_indexes].with_columns(day=day, reason=reason)
        )
    return pl.concat(visit_frames)


def _sample_trajectory_walk_ins(rng: Generator, residents: pl.DataFrame) -> pl.DataFrame:
    members = residents.select("person_id", "coverage_start_day", "departure_day").drop_nulls()
    group_indexes = rng.random(len(members)) // TRAJECTORY_GROUP_FRACTION
    visit_frames = []
    for group_index, (expected_count, day_range) in enumerate(
        [RISING_TRAJECTORY, FALLING_TRAJECTORY]
    ):
        sampled_members = members[
            sample_poisson_indexes(rng, expected_count * (group_indexes == group_index))
        ]
        visit_frames.append(
            sampled_members.with_columns(
                day=sampled_members["coverage_start_day"]
                + rng.triangular(*day_range, len(sampled_members)),
                reason=sample_labels(rng, WALK_IN_REASON_WEIGHTS, len(sampled_members)),
            )
        )
    resident_visits = pl.concat(visit_frames).filter(pl.col("day") < pl.col("departure_day"))
    return resident_visits.select("person_id", "day", "reason")


def _add_triage_columns(rng: Generator, visits: pl.DataFrame) -> pl.DataFrame:
    size = len(visits)
    reason_profile_pairs = PROFILE_BY_VISIT_REASON.items()
    admission_probability_by_reason = {
        name: float(profile.admission_probability) for name, profile in reason_profile_pairs
    }
    diagnosis_weights_by_reason = {
        name: profile.diagnosis_weights for name, profile in reason_profile_pairs
    }
    is_admitted = sample_bernoulli(
        rng, visits["reason"].replace_strict(admission_probability_by_reason).to_numpy(), size
    )
    has_sepsis = sample_bernoulli(rng, LATENT_SEPSIS_PROBABILITY, size) | (
        visits["reason"] == "sepsis"
    )
    return visits.with_columns(
        *(
            (has_sepsis | sample_bernoulli(rng, ISOLATED_SIGN_PROBABILITY, size)).alias(sign)
            for sign in SEPSIS_SIGN_COLUMNS
        ),
        is_admitted=is_admitted,
        is_transferred=is_admitted & sample_bernoulli(rng, TRANSFER_PROBABILITY, size),
        planned_disposition=sample_labels(rng, DISPOSITION_WEIGHTS, size),
        emergency_end_at=pl.col("arrived_at")
        + convert_hours_to_duration(0.5 + 3.5 * sample_lognormal_multipliers(rng, 0.5, size)),
        diagnosis=sample_labels_by_group(rng, visits["reason"], diagnosis_weights_by_reason),
    )


def _sample_return_visits(rng: Generator, visits: pl.DataFrame) -> pl.DataFrame:
    unplanned_returns = visits.filter("has_return_visit")
    planned_returns = visits.filter(
        pl.col("reason") == "cut", sample_bernoulli(rng, PLANNED_RETURN_PROBABILITY, len(visits))
    )
    unplanned_reason = (
        pl.when(pl.all_horizontal(SEPSIS_SIGN_COLUMNS))
        .then(pl.lit("sepsis"))
        .otherwise(pl.lit("deterioration"))
    )
    unplanned_delay = convert_hours_to_duration(rng.uniform(6, 70, len(unplanned_returns)))
    planned_delay = convert_hours_to_duration(rng.uniform(40, 240, len(planned_returns)))
    discharged_at = pl.col("emergency_end_at")
    unplanned_returns = unplanned_returns.with_columns(
        arrived_at=discharged_at + unplanned_delay, reason=unplanned_reason
    )
    planned_returns = planned_returns.with_columns(
        arrived_at=discharged_at + planned_delay, reason=pl.lit("planned")
    )
    return pl.concat([unplanned_returns, planned_returns]).select(ARRIVAL_COLUMNS)


def convert_hours_to_duration(hours: FloatArray) -> pl.Expr:
    return pl.duration(seconds=pl.lit(pl.Series((hours * 3600).astype(np.int64))))
