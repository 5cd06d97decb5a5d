"""Builders of visit histories. A `day` is an offset from 2022-01-01 00:00 UTC."""

from datetime import UTC, datetime
from functools import cache

import numpy as np

from batch.datasets.dataset import Dataset
from batch.training.config import TrainingConfig
from batch.training.pipeline import train_model
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.primitives import MAX_TIMESTAMP, SECONDS_PER_DAY
from emsrisk_core.domain.records.history import FeedCoverage, Histories
from emsrisk_core.domain.records.visit import UNKNOWN_AGE, VISIT_DTYPE, VisitFlag
from schemas.settings.county import SuperUserSettings, TeamSettings

START_TIMESTAMP = int(datetime(2022, 1, 1, tzinfo=UTC).timestamp())
COUNTY_DURATION_DAYS = 1095
TRAINING_DAY = 600


def convert_day_to_timestamp(day):
    return START_TIMESTAMP + round(day * SECONDS_PER_DAY)


def make_visits(days, **fields):
    """Return one patient's visits. Each of `fields` is a scalar or one value per visit."""
    visits = np.zeros(len(days), VISIT_DTYPE)
    visits["at"] = [convert_day_to_timestamp(day) for day in days]
    visits["age"] = UNKNOWN_AGE
    for name, value in fields.items():
        visits[name] = value
    return visits


def make_histories(*visit_arrays):
    return Histories.from_packed([visits.tobytes() for visits in visit_arrays])


def make_scoring_context(covered_days=range(-1, 2000), timezone=UTC, **team_settings):
    coverage = FeedCoverage(
        convert_day_to_timestamp(day) // SECONDS_PER_DAY for day in covered_days
    )
    return ScoringContext(timezone, coverage, SuperUserSettings(), TeamSettings(**team_settings))


def make_dataset(histories, context=None, as_of=None, record_lookup=list):
    """Return an uncensored dataset whose patient i is "id:i". `as_of` defaults to the last call."""
    patient_count = len(histories)
    return Dataset(
        all_patients=[f"id:{index}" for index in range(patient_count)],
        all_histories=histories,
        all_censored_at=np.full(patient_count, MAX_TIMESTAMP),
        caller_count=patient_count,
        context=context or make_scoring_context(),
        as_of=as_of or int(histories.timestamps.max(initial=0)),
        record_lookup=record_lookup,
    )


def make_patient_queries(histories, day):
    """Return (patient indexes, timestamps) with one query per patient on `day`."""
    return np.arange(len(histories)), np.full(len(histories), convert_day_to_timestamp(day))


def make_call_queries(histories, start_day, end_day):
    """Return (patient indexes, timestamps) of the calls in (`start_day`, `end_day`]."""
    timestamps = histories.timestamps
    mask = (timestamps > convert_day_to_timestamp(start_day)) & (
        timestamps <= convert_day_to_timestamp(end_day)
    )
    return histories.patient_indexes[mask], timestamps[mask]


@cache
def simulate_county_histories(patient_count=4000):
    """Simulate constant per-patient call rates, tripled for the 10% with lift-assist calls."""
    rng = np.random.default_rng(0)
    is_frail = rng.random(patient_count) < 0.1
    rates = rng.lognormal(0, 0.9, patient_count) * np.where(is_frail, 3, 1)
    patients = np.repeat(np.arange(patient_count), rng.poisson(rates * COUNTY_DURATION_DAYS / 365))
    visits = make_visits(rng.uniform(0, COUNTY_DURATION_DAYS, len(patients)))
    visits["flags"] = is_frail[patients] * VisitFlag.LIFT_ASSIST
    visits["age"] = rng.integers(20, 90, patient_count)[patients]
    visits["zip_code"] = rng.integers(27401, 27405, patient_count)[patients]
    return Histories.from_visits(visits, patients, patient_count)


@cache
def train_county_model():
    return train_model(
        simulate_county_histories(),
        convert_day_to_timestamp(TRAINING_DAY),
        make_scoring_context(),
        TrainingConfig(),
    )
