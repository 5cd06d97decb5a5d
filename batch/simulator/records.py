"""Builds a dispatch record for each call, with the field names of the event schema."""

import polars as pl
from numpy.random import Generator

from batch.simulator.complaints import COMPLAINT_WEIGHTS_BY_CALLER_TYPE, PROFILE_BY_COMPLAINT
from batch.simulator.identities import add_identity_columns
from batch.simulator.period import SimulationPeriod
from batch.simulator.sampling import sample_bernoulli, sample_labels, sample_labels_by_group

CALL_COLUMNS = [
    "incident_id", "dispatched_at", "patient_id", "first_name", "last_name", "birth_date",
    "address", "phone", "dispatch_reason", "chief_complaint", "impression", "disposition",
    "destination", "age", "gender", "race", "homeless", "insurance", "zip_code",
]  # fmt: skip
TEXT_FIELDS = ["dispatch_reason", "chief_complaint", "impression"]
HOSPITAL_WEIGHTS = {
    "Pretend General Hospital": 55,
    "Imaginary Regional": 30,
    "Fictional Memorial": 15,
}
NON_TRANSPORT_DISPOSITION_WEIGHTS = {
    "Treated, No Transport": 45,
    "Refused Transport": 45,
    "Assist Only": 10,
}
NULL_PROBABILITY_BY_COLUMN = {
    "age": 0.005,
    "gender": 0.005,
    "race": 0.02,
    "homeless": 0.05,
    "zip_code": 0.02,
}


def build_call_records(
    rng: Generator, population: pl.DataFrame, calls: pl.DataFrame, period: SimulationPeriod
) -> pl.DataFrame:
    """Return one record per call within `period`, in time order."""
    calls = calls.sort("day", "person_id")
    calls = calls.with_columns(dispatched_at=period.to_local_timestamps(calls["day"])).drop_nulls()
    patients = population.filter(pl.col("person_id").is_in(calls["person_id"].implode())).sort(
        "person_id"
    )
    patients = add_identity_columns(rng, patients, period)
    patients = patients.drop("calls_per_year", "arrival_day", "departure_day", "birth_day")
    patient_row_indexes = patients["person_id"].search_sorted(calls["person_id"])
    visits = calls.hstack(patients.drop("person_id")[patient_row_indexes])
    visits = visits.with_columns(
        incident_id="SIM-" + pl.int_range(1, pl.len() + 1).cast(pl.String).str.zfill(8),
        age=_build_age_expression(),
        race=pl.col("race").cast(pl.String),
    )
    visits = _add_clinical_fields(rng, visits).select(CALL_COLUMNS)
    return visits.with_columns(
        pl.when(~sample_bernoulli(rng, probability, len(visits))).then(name).alias(name)
        for name, probability in NULL_PROBABILITY_BY_COLUMN.items()
    )


def _build_age_expression() -> pl.Expr:
    dispatched_at = pl.col("dispatched_at").dt
    birth_date = pl.col("birth_date").dt
    is_before_birthday = (dispatched_at.month() < birth_date.month()) | (
        (dispatched_at.month() == birth_date.month()) & (dispatched_at.day() < birth_date.day())
    )
    return dispatched_at.year() - birth_date.year() - is_before_birthday.cast(pl.Int32)


def _add_clinical_fields(rng: Generator, visits: pl.DataFrame) -> pl.DataFrame:
    size = len(visits)
    caller_types = visits.with_columns(is_older=pl.col("age") >= 65, is_other=True).select(
        pl.coalesce(
            pl.when(caller_type).then(pl.lit(caller_type))
            for caller_type in COMPLAINT_WEIGHTS_BY_CALLER_TYPE
        )
    )
    complaints = sample_labels_by_group(
        rng, caller_types.to_series(), COMPLAINT_WEIGHTS_BY_CALLER_TYPE
    )
    complaint_profile_pairs = PROFILE_BY_COMPLAINT.items()
    probability_by_complaint = {
        name: profile.transport_probability for name, profile in complaint_profile_pairs
    }
    probabilities = complaints.replace_strict(probability_by_complaint, return_dtype=pl.Float64)
    is_transported = sample_bernoulli(rng, probabilities.to_numpy(), size)
    text_columns_by_field = {}
    for field in TEXT_FIELDS:
        weights_by_complaint = {
            name: getattr(profile, field) for name, profile in complaint_profile_pairs
        }
        text_columns_by_field[field] = sample_labels_by_group(rng, complaints, weights_by_complaint)
    return visits.with_columns(
        **text_columns_by_field,
        disposition=pl.when("is_fatal")
        .then(pl.lit("Dead at Scene"))
        .when(is_transported)
        .then(pl.lit("Transported"))
        .otherwise(sample_labels(rng, NON_TRANSPORT_DISPOSITION_WEIGHTS, size)),
        destination=pl.when(is_transported).then(sample_labels(rng, HOSPITAL_WEIGHTS, size)),
    )
