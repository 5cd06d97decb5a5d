"""Builds encounter and member records, with the field names of the event schema."""

from datetime import timedelta

import numpy as np
import polars as pl
from numpy.random import Generator

from batch.simulator.hospital.arrivals import convert_hours_to_duration
from batch.simulator.hospital.reference_data import (
    CODE_AND_MEDICATION_BY_CONDITION,
    PROFILE_BY_VISIT_REASON,
)
from batch.simulator.hospital.residents import (
    DEMOGRAPHIC_COLUMNS,
    SOCIAL_COLUMNS,
    convert_day_to_date,
)
from batch.simulator.period import SimulationPeriod
from batch.simulator.records import HOSPITAL_WEIGHTS
from batch.simulator.sampling import FloatArray, sample_bernoulli, sample_lognormal_multipliers

CONDITION_CODING_PROBABILITY = 0.85
# Injected target leakage: this lab result predicts a return visit but is reported after discharge.
LEAKAGE_LAB_CODE = "culture growth"
LEAKAGE_LAB_PROBABILITY_BY_RETURN = {True: 0.9, False: 0.02}
EMERGENCY_VISIT_COST_DOLLARS, INPATIENT_DAY_COST_DOLLARS = 700, 2_400
IN_HOSPITAL_DEATH_WINDOW = timedelta(days=10)
PAYER_NAME = "Pretend Medicaid"

PATIENT_COLUMNS = [*DEMOGRAPHIC_COLUMNS, "race", "homeless", "insurance", "social"]
ENCOUNTER_COLUMNS = [
    "encounter_id", "kind", "facility", "mrn", "arrived_at", "discharged_at", "disposition",
    "acuity", "cost", "diagnoses", "medications", "procedures", "orders", "labs", "vitals",
    "died_on", *PATIENT_COLUMNS,
]  # fmt: skip
_SOCIAL_STRUCT_EXPRESSION = pl.struct(pl.col(SOCIAL_COLUMNS).cast(pl.String))


def build_encounter_records(
    rng: Generator, visits: pl.DataFrame, period: SimulationPeriod
) -> pl.DataFrame:
    """Return encounters in order of arrival. Discharge fields are null if open at `period.end`."""
    visits = _add_clinical_codes(rng, _add_discharge_times(rng, visits))
    encounters = pl.concat(
        [_build_emergency_encounters(rng, visits), _build_inpatient_encounters(rng, visits)],
        how="diagonal",
    )
    period_end = pl.lit(period.end).dt.replace_time_zone(period.timezone.key)
    number_by_facility = {name: number for number, name in enumerate(HOSPITAL_WEIGHTS, 1)}
    facility_number = pl.col("facility").replace_strict(number_by_facility)
    arrival_date = pl.col("arrived_at").dt.date()
    coverage_start = convert_day_to_date(pl.col("coverage_start_day"), period)
    coverage_end = convert_day_to_date(
        pl.col("coverage_end_day").fill_null(period.day_count), period
    )
    reenrolment_date = convert_day_to_date(pl.col("reenrolment_day"), period)
    is_covered = arrival_date.is_between(coverage_start, coverage_end) | (
        arrival_date >= reenrolment_date
    )
    return (
        encounters.filter(pl.col("arrived_at") < period_end)
        .sort("arrived_at", "person_id", "kind")
        .with_columns(
            pl.when(pl.col("discharged_at") < period_end).then(
                pl.col("discharged_at", "disposition", "cost")
            ),
            pl.col("labs", "vitals")
            .list.filter(pl.element().struct["at"] < period_end)
            .fill_null(pl.lit([])),
            pl.col("orders", "procedures").fill_null(pl.lit([])),
            encounter_id="SIM-E" + pl.int_range(1, pl.len() + 1).cast(pl.String).str.zfill(8),
            mrn=pl.format("H{}-{}", facility_number, pl.col("person_id") * 7 + facility_number),
            died_on=pl.when(pl.col("disposition") == "Expired").then("died_on"),
            insurance=pl.when(is_covered).then(pl.lit("NC Medicaid")).otherwise("insurance"),
            social=_SOCIAL_STRUCT_EXPRESSION,
        )
        .select(ENCOUNTER_COLUMNS)
    )


def build_member_records(residents: pl.DataFrame, period: SimulationPeriod) -> pl.DataFrame:
    """Return one record per coverage period."""
    members = residents.filter(pl.col("coverage_start_day").is_not_null())
    reenrolled_members = members.filter(pl.col("reenrolment_day").is_not_null()).with_columns(
        coverage_start_day="reenrolment_day",
        coverage_end_day=pl.when(pl.col("departure_day") < period.day_count - 1).then(
            "departure_day"
        ),
    )
    return (
        pl.concat([members, reenrolled_members])
        .with_columns(insurance=pl.lit("NC Medicaid"), social=_SOCIAL_STRUCT_EXPRESSION)
        .select(
            *PATIENT_COLUMNS,
            "died_on",
            kind=pl.lit("coverage"),
            facility=pl.lit(PAYER_NAME),
            mrn=pl.format("M-{}", pl.col("person_id") * 7),
            covered_from=convert_day_to_date(pl.col("coverage_start_day"), period),
            covered_until=convert_day_to_date(pl.col("coverage_end_day"), period),
        )
        .sort("covered_from", "mrn")
    )


def _add_discharge_times(rng: Generator, visits: pl.DataFrame) -> pl.DataFrame:
    """Add end times, capped by the patient's next arrival or death, which are already sampled."""
    arrived_at = pl.col("arrived_at")
    next_arrived_at = arrived_at.shift(-1).over("person_id")
    timezone = visits["arrived_at"].dtype.time_zone  # type: ignore[attr-defined]
    end_of_death_day = pl.col("died_on").cast(pl.Datetime) + timedelta(seconds=86_399)
    death_time = end_of_death_day.dt.replace_time_zone(timezone)
    is_expired = (
        next_arrived_at.is_null() & (death_time - arrived_at < IN_HOSPITAL_DEATH_WINDOW)
    ).fill_null(False)
    latest_end = pl.min_horizontal(
        arrived_at + (next_arrived_at - arrived_at) * 0.9, death_time
    ).dt.truncate("1s")
    stay_duration = convert_hours_to_duration(
        12 + 84 * sample_lognormal_multipliers(rng, 0.6, len(visits))
    )
    visits = visits.with_columns(
        is_expired=is_expired,
        is_admitted=pl.col("is_admitted")
        | (is_expired & (death_time > pl.col("emergency_end_at"))),
        episode_end_at=pl.when(is_expired)
        .then(death_time)
        .otherwise(pl.min_horizontal(pl.col("emergency_end_at") + stay_duration, latest_end)),
        emergency_end_at=pl.min_horizontal("emergency_end_at", latest_end),
    )
    return visits.with_columns(
        pl.col("is_admitted") & (pl.col("episode_end_at") > pl.col("emergency_end_at"))
    )


def _add_clinical_codes(rng: Generator, visits: pl.DataFrame) -> pl.DataFrame:
    size = len(visits)
    is_coded_by_condition = {
        name: pl.col(name) & sample_bernoulli(rng, CONDITION_CODING_PROBABILITY, size)
        for name in CODE_AND_MEDICATION_BY_CONDITION
    }
    condition_entries = CODE_AND_MEDICATION_BY_CONDITION.items()
    condition_codes = [
        pl.when(is_coded_by_condition[name]).then(pl.lit(code))
        for name, (code, _) in condition_entries
    ]
    condition_medications = [
        pl.when(is_coded_by_condition[name]).then(pl.lit(medication))
        for name, (_, medication) in condition_entries
        if medication
    ]
    visit_medication = _sample_default_treatment(rng, "medication", 0.7, size)
    return visits.with_columns(
        diagnoses=_build_non_null_list(pl.col("diagnosis"), *condition_codes),
        medications=_build_non_null_list(visit_medication, *condition_medications),
    )


def _build_emergency_encounters(rng: Generator, visits: pl.DataFrame) -> pl.DataFrame:
    size = len(visits)
    acuity_by_reason = {name: profile.acuity for name, profile in PROFILE_BY_VISIT_REASON.items()}
    base_acuity = visits["reason"].replace_strict(acuity_by_reason)
    acuity = (base_acuity + rng.choice([-1, 0, 0, 0, 1], size)).clip(1, 5)
    has_blood_panel = pl.col("has_high_lactate") | sample_bernoulli(rng, 0.4, size)
    has_culture = pl.col("has_return_visit") | sample_bernoulli(rng, 0.25, size)
    growth_probabilities = visits["has_return_visit"].replace_strict(
        LEAKAGE_LAB_PROBABILITY_BY_RETURN
    )
    has_growth = sample_bernoulli(rng, growth_probabilities.to_numpy(), size)
    pulse = rng.normal(80, 9, size) + 36 * visits["has_tachycardia"].to_numpy()
    systolic = rng.normal(126, 16, size) + 14 * visits["hypertension"].to_numpy()
    lactate = 1.1 * sample_lognormal_multipliers(rng, 0.25, size)
    lactate += 2.2 * visits["has_high_lactate"].to_numpy()
    creatinine = 0.9 * sample_lognormal_multipliers(rng, 0.2, size)
    creatinine += 1.8 * visits["kidney_disease"].to_numpy()
    oxygen = rng.normal(97.5, 1.3, size) - 4 * visits["airway_disease"].to_numpy()
    duration = pl.col("emergency_end_at") - pl.col("arrived_at")
    triage_time, lab_time, final_time = (
        (pl.col("arrived_at") + duration * fraction).dt.truncate("1s")
        for fraction in (0.05, 0.5, 0.9)
    )
    culture_time = pl.col("emergency_end_at") + convert_hours_to_duration(rng.uniform(2, 30, size))
    cost_multipliers = sample_lognormal_multipliers(rng, 0.5, size)
    return visits.with_columns(
        kind=pl.lit("emergency"),
        discharged_at="emergency_end_at",
        disposition=pl.when(pl.col("is_admitted") & pl.col("is_transferred"))
        .then(pl.lit("Transferred to another hospital"))
        .when("is_admitted")
        .then(pl.lit("Admitted"))
        .when("is_expired")
        .then(pl.lit("Expired"))
        .otherwise("planned_disposition"),
        acuity=acuity,
        cost=(EMERGENCY_VISIT_COST_DOLLARS * (6 - acuity) / 2 * cost_multipliers).round(2),
        procedures=_build_non_null_list(_sample_default_treatment(rng, "procedure", 0.8, size)),
        orders=_build_non_null_list(
            _sample_default_treatment(rng, "order", 0.65, size),
            pl.when(has_blood_panel).then(pl.lit("blood panel")),
            pl.when("has_blood_culture").then(pl.lit("blood culture")),
        ),
        labs=_build_non_null_list(
            pl.when(has_blood_panel).then(_build_measurement_struct("lactate", lactate, lab_time)),
            pl.when(has_blood_panel).then(
                _build_measurement_struct("creatinine", creatinine, lab_time)
            ),
            pl.when(has_culture).then(
                _build_measurement_struct(
                    LEAKAGE_LAB_CODE, has_growth.to_numpy() * 1.0, culture_time
                )
            ),
        ),
        vitals=_build_non_null_list(
            _build_measurement_struct("pulse", pulse.round(), triage_time),
            _build_measurement_struct("systolic", systolic.round(), triage_time),
            _build_measurement_struct("oxygen", np.minimum(oxygen, 100).round(), triage_time),
            _build_measurement_struct(
                "pulse", (pulse + rng.normal(-3, 5, size)).round(), final_time
            ),
            _build_measurement_struct(
                "systolic", (systolic + rng.normal(-3, 8, size)).round(), final_time
            ),
        ),
    )


def _build_inpatient_encounters(rng: Generator, visits: pl.DataFrame) -> pl.DataFrame:
    stays = visits.filter("is_admitted")
    facilities = list(HOSPITAL_WEIGHTS)
    transfer_destination_by_facility = dict(
        zip(facilities, np.roll(facilities, 1).tolist(), strict=True)
    )
    stay_days = (pl.col("episode_end_at") - pl.col("emergency_end_at")).dt.total_seconds() / 86_400
    needs_nursing_facility = pl.col("is_frail") & sample_bernoulli(rng, 0.4, len(stays))
    cost_multipliers = pl.Series(sample_lognormal_multipliers(rng, 0.4, len(stays)))
    return stays.with_columns(
        kind=pl.lit("inpatient"),
        facility=pl.when("is_transferred")
        .then(pl.col("facility").replace(transfer_destination_by_facility))
        .otherwise("facility"),
        arrived_at="emergency_end_at",
        discharged_at="episode_end_at",
        disposition=pl.when("is_expired")
        .then(pl.lit("Expired"))
        .when(needs_nursing_facility)
        .then(pl.lit("SNF"))
        .otherwise(pl.lit("Home")),
        cost=(INPATIENT_DAY_COST_DOLLARS * (1 + stay_days) * cost_multipliers).round(2),
    )


def _sample_default_treatment(rng: Generator, field: str, probability: float, size: int) -> pl.Expr:
    treatment_by_reason = {
        name: getattr(profile, field) for name, profile in PROFILE_BY_VISIT_REASON.items()
    }
    return pl.when(sample_bernoulli(rng, probability, size)).then(
        pl.col("reason").replace_strict(treatment_by_reason, return_dtype=pl.String)
    )


def _build_measurement_struct(code: str, values: FloatArray, timestamp: pl.Expr) -> pl.Expr:
    return pl.struct(code=pl.lit(code), value=pl.Series(values.round(1)), at=timestamp)


def _build_non_null_list(*expressions: pl.Expr) -> pl.Expr:
    return pl.concat_list(expressions).list.drop_nulls()
