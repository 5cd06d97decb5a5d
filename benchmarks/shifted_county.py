"""A simulated county under each type of distribution shift."""

import numpy as np
import polars as pl

from batch.simulator.calls import sample_calls
from batch.simulator.county import DEFAULT_END_TIME, GUILFORD_TIMEZONE
from batch.simulator.period import SimulationPeriod
from batch.simulator.population import sample_population
from batch.simulator.records import build_call_records
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, IntArray
from emsrisk_core.domain.records.coding import VisitEncoder
from emsrisk_core.domain.records.history import FeedCoverage, Histories, hash_category
from emsrisk_core.domain.records.record import LIVE_ORIGIN, RECORD_FIELDS, Record
from emsrisk_core.domain.records.visit import VISIT_DTYPE, VisitArray
from schemas.settings.county import CodingSettings, SuperUserSettings, TeamSettings

COUNTY_SCALE = 1.0
SIMULATION_PERIOD = SimulationPeriod.from_end_time(DEFAULT_END_TIME, 4.6, GUILFORD_TIMEZONE)
SHIFT_DAY = 730
SHIFT_TYPES = ("none", "code", "surge", "area")


class ShiftedCounty:
    """The histories of one county under each of SHIFT_TYPES, applied from SHIFT_DAY.

    `code`: the traffic accident code is reassigned to half of chronically ill patients' calls.
    `surge`: frail patients' call rates double.
    `area`: call rates double in the ZIP code with the most calls.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed
        rng = np.random.default_rng(seed)
        population = sample_population(rng, COUNTY_SCALE, SIMULATION_PERIOD.day_count)
        calls = sample_calls(rng, population, SIMULATION_PERIOD.day_count)
        calls = build_call_records(rng, population, calls, SIMULATION_PERIOD)
        extra_calls = sample_calls(rng, population, SIMULATION_PERIOD.day_count)
        extra_calls = extra_calls.filter(pl.col("day") >= SHIFT_DAY, ~pl.col("is_fatal"))
        visits, patients = _encode_visits(calls)
        extra_visits, extra_patients = _encode_visits(
            build_call_records(rng, population, extra_calls, SIMULATION_PERIOD)
        )
        is_frail = np.isin(extra_patients, population.filter("is_frail")["person_id"].to_numpy())
        is_in_top_zip = extra_visits["zip_code"] == np.bincount(visits["zip_code"])[1:].argmax() + 1

        def build_surge_histories(mask: BoolArray) -> Histories:
            patient_indexes = np.append(patients, extra_patients[mask])
            return Histories.from_visits(
                np.append(visits, extra_visits[mask]), patient_indexes, len(population)
            )

        recoded_visits = visits.copy()
        accident_code = hash_category("Traffic Accident")
        is_after_shift = visits["at"] > self.convert_day_to_timestamp(SHIFT_DAY)
        reasons = recoded_visits["dispatch_reason"]
        is_chronic = np.isin(patients, population.filter("is_chronic")["person_id"].to_numpy())
        reasons[is_after_shift & (reasons == accident_code)] = hash_category("Traumatic Injury")
        reasons[is_after_shift & is_chronic & (rng.random(len(visits)) < 0.5)] = accident_code
        self.histories_by_shift = {
            "none": Histories.from_visits(visits, patients, len(population)),
            "code": Histories.from_visits(recoded_visits, patients, len(population)),
            "surge": build_surge_histories(is_frail),
            "area": build_surge_histories(is_in_top_zip),
        }
        coverage = FeedCoverage.from_timestamps(self.histories_by_shift["none"].timestamps)
        self.context = ScoringContext(
            GUILFORD_TIMEZONE, coverage, SuperUserSettings(), TeamSettings()
        )

    @staticmethod
    def convert_day_to_timestamp(day: int) -> int:
        start = SIMULATION_PERIOD.start_midnight.replace(tzinfo=GUILFORD_TIMEZONE)
        return int(start.timestamp()) + day * SECONDS_PER_DAY


def _encode_visits(calls: pl.DataFrame) -> tuple[VisitArray, IntArray]:
    """Return the visits and the patient index of each."""
    fields = [name for name in calls.columns if name in RECORD_FIELDS and name != "birth_date"]
    timestamp = pl.col("dispatched_at").dt.epoch("s")
    rows = calls.select(*fields, timestamp=timestamp).iter_rows(named=True)
    encoder = VisitEncoder(CodingSettings())
    packed_visits = b"".join(
        encoder.encode_visit(index, Record(LIVE_ORIGIN, 0, **row)) for index, row in enumerate(rows)
    )
    patient_indexes = calls["patient_id"].str.strip_prefix("SIM").cast(pl.Int64).to_numpy()
    return np.frombuffer(packed_visits, VISIT_DTYPE), patient_indexes
